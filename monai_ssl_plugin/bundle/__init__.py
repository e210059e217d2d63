"""What the bundles' configs call."""

from monai_ssl_plugin.bundle.calling_config import config_root
from monai_ssl_plugin.bundle.evaluation import evaluate
from monai_ssl_plugin.bundle.inference import NewCases
from monai_ssl_plugin.bundle.trained import load_weights, trained, trained_task
from monai_ssl_plugin.bundle.training import TrainingRun

__all__ = ["NewCases", "TrainingRun", "config_root", "evaluate", "load_weights", "trained", "trained_task"]
