"""Augmented views. A view is a few numbers drawn from the image's hash and the view's number, and nothing else.

So a teacher's outputs for a view hold for every student, seed and input size. No view loses a defect: each keeps the
whole frame or, of a large one with annotations, a crop that holds the defect.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from kdedge.distill.device import Device
from kdedge.edge.images.pixels import Preprocess
from kdedge.edge.parts import Sample
from kdedge.runs.settings import ResolvedSettings

MAX_REPEATS = 20
STILL_SHARE = 0.5  # of a map head's views are not moved: its places must learn the rim as the line will show it
CROP = 256  # pixels a side, where an input has more than twice that many in all
GPU_PIXELS, CPU_PIXELS = 2**23, 2**19
GPU_SHARE = 0.25  # of its free memory, that one set of images may take


class Images:
    """Decoded images. On a GPU they stay there if they fit; otherwise each batch is read from the mapped file."""

    def __init__(self, pixels: np.ndarray, device: Device) -> None:
        self.pixels, self.device = pixels, device
        # For a pass without gradients: enough to fill a GPU, or few enough for a CPU's cache.
        room, most = (GPU_PIXELS, 512) if device.cuda else (CPU_PIXELS, 64)
        self.batch = int(np.clip(room // (pixels.shape[2] * pixels.shape[3]), 1, most))
        fits = device.cuda and pixels.nbytes < GPU_SHARE * torch.cuda.mem_get_info(device.torch)[0]
        self._resident = torch.tensor(pixels, device=device.torch) if fits else None

    def __len__(self) -> int:
        return len(self.pixels)

    def __getitem__(self, index: np.ndarray) -> Tensor:
        if self._resident is None:
            return self.device.put(self.pixels[index]).float()
        return self._resident[self.device.put(index)].float()


class Augmentation(NamedTuple):
    image: np.ndarray
    partner: np.ndarray
    blend: np.ndarray  # the partner's weight
    mirror: np.ndarray  # N x 2: across, down
    warp: np.ndarray  # N x 5, each from 0 to 1: shrink across and down, shift across and down, turn
    still: np.ndarray  # whether it is left where it is
    exposure: np.ndarray  # N x 2: gain, contrast
    shade: np.ndarray  # N x 3: the light's slope across, its slope down, and its fall towards the corners


def crop_share(preprocess: Preprocess) -> tuple[float, float]:
    """How much of the input's width and height a crop shows."""
    if preprocess.width * preprocess.height <= 2 * CROP**2:
        return 1, 1
    return min(1, CROP / preprocess.width), min(1, CROP / preprocess.height)


class Crops(NamedTuple):
    share: tuple[float, float]
    masks: np.ndarray  # N x 1 x H x W
    unknown: np.ndarray  # for each image, whether it has a defect and no annotation says where


def repeats(labels: np.ndarray, balance: float) -> np.ndarray:
    """How often each image appears in an epoch. An unlabelled one, -1, appears once."""
    counts = np.bincount(labels[labels >= 0]).clip(1)
    by_class = np.round((counts.max() / counts) ** balance).clip(1, MAX_REPEATS).astype(np.int64)
    return np.where(labels >= 0, by_class[labels], 1)


class Views:
    """One epoch is every row once. A row is one appearance of an image, with views of its own."""

    def __init__(
        self, samples: Sequence[Sample], classes: int, settings: ResolvedSettings, crops: Crops | None = None
    ) -> None:
        """Unlabelled samples come after the others."""
        self._classes, self._settings, self._crops = classes, settings, crops
        self.labels = np.array([sample.label for sample in samples])
        times = repeats(self.labels, settings.balance)
        self._images = np.repeat(np.arange(len(samples)), times)
        appearance = np.arange(len(self._images)) - np.repeat(np.cumsum(times) - times, times)
        hashes = np.array([int(sample.pixel_hash[:16], 16) for sample in samples], np.uint64)
        self._seeds = _scramble(hashes[self._images] + appearance.astype(np.uint64))
        self.labelled = int(times[self.labels >= 0].sum())
        own: tuple[object, ...] = (
            settings.flips,
            settings.jitter,
            settings.light,
            settings.shading,
            settings.mixup,
            settings.balance,
        )
        own += (STILL_SHARE,) * settings.has_map
        self.key: tuple[object, ...] = ([(sample.file_hash, sample.label) for sample in samples], own)
        if crops:
            self.key = (*self.key, crops.share, [sample.annotation_hash for sample in samples])

    def __len__(self) -> int:
        return len(self._images)

    def draw(self, rows: np.ndarray, number: int) -> Augmentation:
        settings, seeds = self._settings, self._seeds[rows]
        slots = np.arange(16 * number, 16 * number + 14, dtype=np.uint64)
        uniform = ((_scramble(seeds[:, None] ^ _scramble(slots)) >> np.uint64(40)) / 2**24).astype(np.float32)
        # Mirrors come in turn, not by chance, so that a few stored views hold all of them.
        turn = (seeds % np.uint64(4)).astype(np.int64) + number
        bits = {"both": (1, 2), "horizontal": (1, 0), "vertical": (0, 1), "none": (0, 0)}[settings.flips]
        return Augmentation(
            image=self._images[rows],
            partner=self._images[(uniform[:, 0].astype(np.float64) * self.labelled).astype(np.int64)],
            blend=(uniform[:, 1] < settings.mixup) * uniform[:, 2] / 2,
            mirror=(turn[:, None] & np.array(bits)) > 0,
            warp=uniform[:, 3:8],
            still=uniform[:, 13] < STILL_SHARE * settings.has_map,
            exposure=1 + settings.light * (2 * uniform[:, 8:10] - 1),
            shade=settings.shading * (2 * uniform[:, 10:13] - 1),
        )

    def targets(self, augmentation: Augmentation) -> np.ndarray:
        """N x classes of label weights; all zero for an unlabelled image."""
        rows, own = np.arange(len(augmentation.image)), self.labels[augmentation.image]
        targets = np.zeros((len(rows), self._classes), np.float32)
        targets[rows, own] = 1 - augmentation.blend
        targets[rows, self.labels[augmentation.partner]] += augmentation.blend
        known = own >= 0
        if self._crops:  # a crop may have missed a defect that is not annotated
            known &= ~self._crops.unknown[augmentation.image]
        return targets * known[:, None]

    def warp(self, images: Images, augmentation: Augmentation, finer: int = 1) -> Tensor:
        """The views' geometry alone, for anything that lies over the frame: pixels, masks or a teacher's maps.

        A coarse map loses its peaks when it is moved, unless it is sampled `finer` times as densely.
        """
        put = images.device.put
        pixels = images[augmentation.image]
        if self._settings.mixup:
            pixels = pixels.lerp(images[augmentation.partner], put(augmentation.blend).view(-1, 1, 1, 1))
        if not (self._settings.jitter or self._crops or finer > 1):
            for side, mirrored in zip((3, 2), put(augmentation.mirror.T).view(2, -1, 1, 1, 1)):
                pixels = torch.where(mirrored, pixels.flip(side), pixels)
            return pixels
        share = self._crops.share if self._crops else (1, 1)
        across, down = (
            _places(math.ceil(finer * side * part - 1e-6)) for side, part in zip(pixels.shape[:1:-1], share)
        )
        if self._crops:
            warps = self._cropped(augmentation, self._crops)[..., None, None]
        else:
            warps = _warps(augmentation.warp, self._settings.jitter)[..., None, None]
            warps[augmentation.still] = np.eye(2, 3)[..., None, None]
            warps[augmentation.mirror] *= -1
        # The sum of a row and a column, which on a CPU halves the time that affine_grid's product would cost.
        grid = put(warps[:, :, 0] * across + warps[:, :, 2]) + put(warps[:, :, 1] * down[:, None])
        beyond = "reflection" if self._settings.has_map else "border"  # whose streaks a map head would take for odd
        return F.grid_sample(pixels, grid.permute(0, 2, 3, 1), padding_mode=beyond, align_corners=False)

    def _cropped(self, augmentation: Augmentation, crops: Crops) -> np.ndarray:
        """Affine maps from the view to a part of the image: around an annotated defect, or else anywhere."""
        half, uniform = np.array(crops.share), augmentation.warp
        centres = (2 * uniform[:, 2:4] - 1) * (1 + half / 2)  # past the edge at times, so that the rim gets its share
        for row, image in enumerate(augmentation.image):
            cells = np.argwhere(crops.masks[image, 0])[:, ::-1]
            if len(cells):
                defect = (2 * cells[int(uniform[row, 4] * len(cells))] + 1) / crops.masks.shape[:1:-1] - 1
                centres[row] = defect + 0.8 * half * (2 * uniform[row, 2:4] - 1)
        warps = np.zeros((len(centres), 2, 3), np.float32)
        warps[:, [0, 1], [0, 1]], warps[:, :, 2] = (
            np.where(augmentation.mirror, -half, half),
            centres.clip(half - 1, 1 - half),
        )
        return warps

    def render(self, images: Images, augmentation: Augmentation) -> Tensor:
        """The views at the scale of `images`, as float N x C x H x W from 0 to 255."""
        put, pixels = images.device.put, self.warp(images, augmentation)
        down, across = map(_places, pixels.shape[2:])
        gain, contrast = put(augmentation.exposure.T).view(2, -1, 1, 1, 1)
        level = pixels.mean((1, 2, 3), keepdim=True)
        pixels.mul_(gain * contrast).add_(level * gain * (1 - contrast))
        if self._settings.shading:
            pixels.mul_(put(_shades(augmentation.shade[:, 1], augmentation.shade[:, 2], down))[:, None, :, None])
            pixels.mul_(put(_shades(augmentation.shade[:, 0], augmentation.shade[:, 2], across))[:, None, None, :])
        return pixels


def _places(length: int) -> np.ndarray:
    """The pixels' centres along a side that runs from -1 to 1."""
    return (2 * np.arange(length, dtype=np.float32) + 1) / length - 1


def _shades(slope: np.ndarray, bow: np.ndarray, places: np.ndarray) -> np.ndarray:
    """Each view's gains along one side, with a mean of 1."""
    return 1 + slope[:, None] * places + bow[:, None] * (places**2 - 1 / 3)


def _warps(uniform: np.ndarray, jitter: float) -> np.ndarray:
    """Affine maps from the view to the image, under which all four corners of the image stay inside the view."""
    angle = (uniform[:, 4] - 0.5) * jitter
    cos, sin = np.cos(angle), np.sin(angle)
    reach = (cos + np.abs(sin))[:, None]  # half the side of the turned image's bounding box
    scale = (1 - jitter * uniform[:, 0:2]) / reach
    shift = (2 * uniform[:, 2:4] - 1) * (1 - scale * reach)
    inverse = np.stack([cos, sin, -sin, cos], axis=1).reshape(-1, 2, 2) / scale[:, None, :]
    return np.concatenate([inverse, -inverse @ shift[:, :, None]], axis=2).astype(np.float32)


def _scramble(values: np.ndarray) -> np.ndarray:
    """The SplitMix64 mixing function: a random number for each key, with no state to carry."""
    values = values + np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        values = (values ^ (values >> np.uint64(shift))) * np.uint64(factor)
    return values ^ (values >> np.uint64(31))
