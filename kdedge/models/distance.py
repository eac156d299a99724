"""A network that also says how far a frame's features lie from those of training: their Mahalanobis distance."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from kdedge.models.network import Network

STRIDES = (8, 16)  # earlier maps say little of what is shown, and later ones keep only what tells the classes apart
MOST_FEATURES = 320  # more are first reduced to this many by random sums
RIDGE = 0.01  # added to the diagonal of the correlation
LIGHT = 0.25  # the fit also sees each image with its brightness changed by up to this share
LARGEST = 100.0  # deviations; the square of more would overflow half precision


class WithDistance(nn.Module):
    """Gives the logits, a distance that is about 1 for the images that it was fitted to, and any defect map."""

    @torch.no_grad()
    def __init__(self, network: Network, pixels: np.ndarray) -> None:
        super().__init__()
        self.network, self.architecture, self.preprocess = (
            network.cpu().eval(),
            network.architecture,
            network.preprocess,
        )
        maps = network.stage_maps(torch.tensor(pixels[:1]).float())[1]
        strides = np.log2([self.preprocess.height / each.shape[2] for each in maps])
        self._stages = sorted({len(maps) - 1 - int(np.abs(strides - np.log2(each))[::-1].argmin()) for each in STRIDES})
        self._windows = [_halves(*maps[stage].shape[2:]) for stage in self._stages]

        random = torch.Generator().manual_seed(0)
        batches = (torch.tensor(pixels[at : at + 16]).float() for at in range(0, len(pixels), 16))
        views = (view for batch in batches for view in (batch, _relit(batch, random)))
        features = torch.cat([self._pooled(network.stage_maps(view)[1]) for view in views]).double()
        deviation = features.std(0)
        scale = 1 / deviation.clamp_min(max(float(deviation.mean()) / 10, 1e-3))  # a dead channel must not dominate
        basis = torch.eye(len(scale), dtype=torch.float64)
        if len(scale) > MOST_FEATURES:
            basis = torch.linalg.qr(torch.randn(len(scale), MOST_FEATURES, generator=random, dtype=torch.float64))[0]
        variances, axes = torch.linalg.eigh(torch.cov((features * scale @ basis).T))
        self.register_buffer("centre", features.mean(0, keepdim=True).float())
        self.register_buffer("whitening", (scale[:, None] * basis @ axes / (variances + RIDGE).sqrt()).float())

    def forward(self, pixels: Tensor) -> tuple[Tensor, ...]:
        (final, maps), head = self.network.stage_maps(pixels), self.network.body
        whitened = ((self._pooled(maps) - self.centre) @ self.whitening).clamp(-LARGEST, LARGEST)
        distance = (whitened * whitened).mean(1, keepdim=True).sqrt()
        if not self.network.has_map:
            return head.forward_head(final), distance
        places = head.places(final)
        return head.logits(final, places), distance, head.defect_map(places)

    def _pooled(self, maps: list[Tensor]) -> Tensor:
        pooled = [F.avg_pool2d(maps[stage], *window) for stage, window in zip(self._stages, self._windows)]
        return torch.cat([each.flatten(1) for each in pooled], 1)


def _halves(height: int, width: int) -> tuple[list[int], list[int]]:
    """The kernel and stride that pool a map to 2 x 2. Adaptive pooling does not export for an odd side."""
    return [(side + 1) // 2 for side in (height, width)], [max(1, side // 2) for side in (height, width)]


def _relit(pixels: Tensor, random: torch.Generator) -> Tensor:
    return (pixels * (1 + LIGHT * (2 * torch.rand(len(pixels), 1, 1, 1, generator=random) - 1))).clamp(0, 255)
