"""The cube symmetries and object-level MixUp in an ordinary MONAI detection pipeline."""

import torch
from monai.apps.detection.networks.retinanet_detector import retinanet_resnet50_fpn_detector
from monai.apps.detection.utils.anchor_utils import AnchorGeneratorWithAnchorShape
from monai.data import DataLoader, Dataset
from monai.transforms import Compose, RandGaussianNoised

from monai_ssl_plugin import ObjectMixUp, RandCubeSymmetryd


def scan(size: int) -> dict[str, torch.Tensor]:
    image = torch.zeros(1, 32, 32, 32)
    image[:, 4 : 4 + size, 10 : 10 + size, 18 : 18 + size] = 1
    box = torch.tensor([[4.0, 10, 18, 4 + size, 10 + size, 18 + size]])
    return {"image": image, "box": box, "label": torch.tensor([0])}


transforms = Compose([RandCubeSymmetryd("image", box_keys="box"), RandGaussianNoised("image")])
loader = DataLoader(Dataset([scan(size) for size in (6, 8, 10, 12)], transforms), batch_size=2, collate_fn=list)
mixup = ObjectMixUp()

anchors = AnchorGeneratorWithAnchorShape(feature_map_scales=(1, 2), base_anchor_shapes=((8, 8, 8),))
detector = retinanet_resnet50_fpn_detector(
    1, anchors, returned_layers=[1], spatial_dims=3, n_input_channels=1, conv1_t_stride=2
)
detector.set_atss_matcher()
detector.set_target_keys(box_key="box", label_key="label")
optimizer = torch.optim.Adam(detector.parameters(), 1e-4)

for batch in loader:
    images = mixup(torch.stack([item["image"] for item in batch]), [item["box"] for item in batch])
    loss = sum(detector(images, batch).values())
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print(f"loss {loss.item():.3f}")
