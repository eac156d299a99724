"""A network without its late stages, which hold most of the weights and which a job of few classes rarely needs."""

from itertools import accumulate
from typing import Any

import timm
from torch import Tensor, nn

HEAD_WIDTH = 128


def trunk(body: nn.Module) -> list[nn.Module]:
    """The stem and stages in order; empty for a family that cannot be cut."""
    if isinstance(body, Shallow):
        return list(body.trunk)
    if isinstance(body, (timm.models.MobileNetV3, timm.models.EfficientNet)):
        return [nn.Sequential(body.conv_stem, body.bn1), *body.blocks]
    if isinstance(body, timm.models.ResNet):
        stem = nn.Sequential(body.conv1, body.bn1, body.act1, body.maxpool)
        return [stem, body.layer1, body.layer2, body.layer3, body.layer4]
    return []


class Shallow(nn.Module):
    def __init__(self, body: nn.Module, depth: int, classes: int, width: int = HEAD_WIDTH) -> None:
        """Shares the stem and first `depth` stages of `body`, and adds a new head."""
        super().__init__()
        self.depth = depth
        self.trunk = nn.Sequential(*trunk(body)[: depth + 1])
        channels = [module for module in self.trunk.modules() if isinstance(module, nn.Conv2d)][-1].out_channels
        width = max(width, 16 * -(-classes // 4))
        self.expand = nn.Sequential(nn.Conv2d(channels, width, 1, bias=False), nn.BatchNorm2d(width), nn.ReLU())
        self.pool = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten())
        self.classifier = nn.Linear(width, classes)

    def forward_intermediates(
        self, pixels: Tensor, indices: int = 0, norm: bool = False
    ) -> tuple[Tensor, list[Tensor]]:
        """As in timm: what the head takes, and the maps of the last `indices` stages, or of all."""
        maps = list(accumulate(self.trunk, lambda features, stage: stage(features), initial=pixels))[1:]
        return self.expand(maps[-1]), maps[-indices:]

    def forward_head(self, features: Tensor) -> Tensor:
        return self.classifier(self.pool(features))

    def forward(self, pixels: Tensor) -> Tensor:
        return self.forward_head(self.expand(self.trunk(pixels)))

    def get_classifier(self) -> nn.Linear:
        return self.classifier

    def group_matcher(self, coarse: bool = False) -> dict[str, Any]:
        return {"blocks": r"^trunk\.(\d+)"}
