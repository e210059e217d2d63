"""What the bundles' configs call. Stored configs do too, so these names and their arguments stay."""

from monai_ssl_plugin.bundle.config import config_root
from monai_ssl_plugin.bundle.trained_run import trained, trained_task
from monai_ssl_plugin.bundle.training import TrainingRun
from monai_ssl_plugin.run.evaluation import evaluate
from monai_ssl_plugin.run.inference import NewCases
from monai_ssl_plugin.run.trained import load_weights

__all__ = ["NewCases", "TrainingRun", "config_root", "evaluate", "load_weights", "trained", "trained_task"]
