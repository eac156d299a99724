"""A cut network that weighs the evidence for each kind of defect at every place, and says how odd each place is."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from kdedge.models.shallow import Shallow, trunk

STRIDE = 16
WIDTH = 96
PRIOR = -5.0  # a place begins with next to no evidence, as there are hundreds of them


class MapHead(Shallow):
    def __init__(self, body: nn.Module, depth: int, defective: Sequence[bool]) -> None:
        """`defective` says which classes are defects. Only those have evidence at a place."""
        super().__init__(body, depth, len(defective), WIDTH)
        self.places = nn.Conv2d(self.classifier.in_features, len(defective) + 1, 1)  # the last is the oddness
        nn.init.normal_(self.places.weight, std=0.01)
        nn.init.constant_(self.places.bias[:-1], PRIOR)
        nn.init.zeros_(self.classifier.weight)
        nn.init.zeros_(self.classifier.bias)
        self.register_buffer("defective", torch.tensor([defective], dtype=torch.float32))
        # The weights of the evidence and of the oddness in a defect's logit, and its offset. Training sets them last.
        self.register_buffer("blend", torch.tensor([1.0, 0.0, 0.0]))

    def forward_head(self, features: Tensor) -> Tensor:
        return self.logits(features, self.places(features))

    def logits(self, features: Tensor, places: Tensor) -> Tensor:
        """Evidence is summed as odds, so one small spot decides, and so do many faint ones."""
        evidence, oddness = self.scores(features, places)
        return self.blend[0] * evidence + (self.blend[1] * oddness + self.blend[2]) * self.defective

    def scores(self, features: Tensor, places: Tensor) -> tuple[Tensor, Tensor]:
        """B x classes of logits from the evidence alone, and B x 1 of the oddest place."""
        places = places.float().flatten(2)
        peaks = places.amax(2, keepdim=True)
        pooled = peaks[:, :-1, 0] + (places - peaks).exp().sum(2).log()[:, :-1]
        return pooled * self.defective + super().forward_head(features), peaks[:, -1]

    def evidence(self, places: Tensor) -> Tensor:
        """B x 1 x H x W: the logit of the likeliest kind of defect at each place."""
        return (places[:, :-1] - 1e3 * (1 - self.defective[..., None, None])).amax(1, keepdim=True)

    def defect_map(self, places: Tensor) -> Tensor:
        """B x H x W, from 0 to 1."""
        return (self.blend[0] * self.evidence(places) + self.blend[1] * places[:, -1:] + self.blend[2]).sigmoid()[:, 0]


def map_depth(body: nn.Module, channels: int) -> int:
    """How many stages keep a map of `STRIDE` or finer; 0 for a family that cannot be cut."""
    features, depth = torch.zeros(2, channels, 4 * STRIDE, 4 * STRIDE), 0
    with torch.no_grad():
        for number, stage in enumerate(trunk(body.eval())):
            features = stage(features)
            depth = number if features.shape[2] >= 4 else depth
    body.train()
    return depth
