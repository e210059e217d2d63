"""A supervised MONAI segmentation workflow made semi-supervised. The lines marked `# +` are all that changed."""

import numpy as np
import torch
from monai.data import DataLoader, Dataset, create_test_image_2d
from monai.engines import SupervisedTrainer
from monai.losses import DiceCELoss
from monai.metrics import compute_dice
from monai.networks.nets import UNet
from monai.transforms import RandGaussianNoised
from monai.utils import set_determinism

from monai_ssl_plugin import EMATeacher, PredictionConsistencyLoss, TwoStreamSampler, TwoViewsd, WeightRamp  # +

set_determinism(0)
pairs = [create_test_image_2d(32, 32, 3, 8, 3, 0.3, 1, 0, np.random.RandomState(k)) for k in range(40)]
cases = [{"image": image, "label": label} for image, label in pairs]
labeled, test = cases[:4], cases[32:]
unlabeled = [{"image": case["image"], "label": np.zeros_like(case["label"])} for case in cases[4:32]]  # +

augment = RandGaussianNoised("image", prob=1)
augment_twice = TwoViewsd("image", augment)  # +
sampler = TwoStreamSampler(range(4), range(4, 32), labeled_per_batch=2, unlabeled_per_batch=4)  # +
loader = DataLoader(Dataset(labeled + unlabeled, augment_twice), batch_sampler=sampler)  # +

network, dice = UNet(2, 1, 1, (8, 16), (2,), num_res_units=1), DiceCELoss(sigmoid=True)
teacher, ramp, consistency = EMATeacher(network), WeightRamp(), PredictionConsistencyLoss()  # +


def loss(logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    guess = teacher(trainer.state.batch["image_teacher"].to(logits.device))  # +
    return dice(logits[:2], labels[:2]) + ramp.value * consistency(logits, guess)  # +


trainer = SupervisedTrainer(
    device="cpu",
    max_epochs=15,
    train_data_loader=loader,
    network=network,
    optimizer=torch.optim.Adam(network.parameters(), 0.01),
    loss_function=loss,
    train_handlers=[teacher, ramp],  # +
    decollate=False,
)
trainer.run()

batch = next(iter(DataLoader(test, batch_size=8)))
print(f"Dice {compute_dice(teacher(batch['image']) > 0, batch['label']).mean():.3f}")
