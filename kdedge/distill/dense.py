"""The map teacher: a frozen network's features at every place, and how far each place lies from all good ones.

It sees each image once. Its maps are warped with each view, so every view is fresh at no cost to it.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from kdedge.data import cache
from kdedge.data.progress import progress
from kdedge.distill.device import Device
from kdedge.distill.marks import marked
from kdedge.distill.views import Images, Views
from kdedge.edge.images.pixels import Preprocess
from kdedge.edge.parts import Sample
from kdedge.files import fingerprint
from kdedge.models.network import build

COMPONENTS = 256  # principal components in which distances are taken
LEARNT = 64  # the first of them, which the student learns
BANK = 5000  # good places that stand for all of them
FITTED_PLACES = 80_000  # from which the components and the bank are made
PLACES = 256  # of one image; a larger input is shrunk for the teacher, whose time grows faster than its places
COARSEST, MOST_PLACES = 32, 640  # but one place spans no more input pixels a side than this, up to that many places
MARKED_PIXELS = 24_000_000  # of all the marked images together
MOST_MARKED = 4  # for each good photo


class Dense(NamedTuple):
    """What a map head learns from besides the labels. Each map is LEARNT features, then the oddness."""

    masks: Images | None = None
    maps: Images | None = None
    marked: Images | None = None  # good photos with marks drawn on them
    marked_maps: Images | None = None
    marked_views: Views | None = None
    marked_share: float = 1 / 3  # marked images for each photo in a batch


class MapTeacher:
    def __init__(self, name: str, weights: str | None, preprocess: Preprocess, device: Device) -> None:
        patch = 14 if name == "dinov2" or "patch14" in name else 16
        area = preprocess.width * preprocess.height
        scale = min(1.0, (np.clip(area / COARSEST**2, PLACES, MOST_PLACES) * patch**2 / area) ** 0.5)
        self._size = [patch * max(2, round(scale * side / patch)) for side in (preprocess.height, preprocess.width)]
        self.grid = [side // patch for side in self._size]
        size = preprocess._replace(width=self._size[1], height=self._size[0])
        network = build(name, 0, size, True, weights, channels=3)
        self._device, self._dtype = device, device.dtype(network)
        self._network = device.place(network).eval().to(self._dtype)

    @torch.no_grad()
    def features(self, pixels: np.ndarray) -> Tensor:
        """B x places x channels, from several depths, each at unit length."""
        network = self._network
        pixels = F.interpolate(self._device.put(pixels).float(), self._size, mode="bilinear", antialias=True)
        maps = network.body.forward_intermediates(
            ((pixels - network.offset) * network.scale).to(self._dtype), norm=True
        )[1]
        if maps[0].shape == maps[-1].shape:  # a transformer: its blocks halfway, three quarters of the way, and last
            maps = [maps[max(0, len(maps) * quarters // 4 - 1)] for quarters in (2, 3, 4)]
        else:  # the stages of strides 8 and 16
            maps = maps[-3:-1]
        maps = [F.normalize(F.adaptive_avg_pool2d(each.float(), self.grid), dim=1) for each in maps]
        return torch.cat(maps, 1).flatten(2).mT


def stored_maps(
    name: str, weights: str | None, preprocess: Preprocess, images: Images, samples: Sequence[Sample], good: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The maps of the images, and marked images with theirs. `good` says which of the images are good."""
    key = fingerprint(name, PLACES, preprocess, [(each.file_hash, each.part) for each in samples], good.tolist())
    paths = cache.entry("maps", key), cache.entry("marks", key), cache.entry("maps", key, "marks")
    if images.device.leads and not all(path.exists() for path in paths):
        random, goods = np.random.default_rng(0), np.flatnonzero(good)
        count = int(np.clip(MARKED_PIXELS // (preprocess.width * preprocess.height), 64, None))
        sources = random.choice(goods, min(count, MOST_MARKED * len(goods)))
        with cache.writing(paths[1], (len(sources), *images.pixels.shape[1:]), images.pixels.dtype) as append:
            for source in sources:
                append(marked(images.pixels[source], images.pixels[random.choice(goods)], random))
        teacher, parts = MapTeacher(name, weights, preprocess, images.device), _parts(samples, good)
        shape = (LEARNT + 1, *teacher.grid)
        needed = 2 * int(np.prod(shape)) * (len(samples) + len(sources))
        cache.require_space(cache.cache_folder(), needed, "Free some, or set KDEDGE_CACHE to another disk.")
        with progress("map teacher", len(samples) + len(sources)) as bar:
            mapper = _Mapper(teacher, images.pixels, good, parts, bar.update)
            for path, pixels, own in (
                (paths[0], images.pixels, parts),
                (paths[2], cache.open_entry(paths[1]), parts[sources]),
            ):
                with cache.writing(path, (len(pixels), *shape), np.dtype(np.float16)) as append:
                    for maps in mapper.maps(pixels, own):
                        append(maps)
    images.device.agree()
    own, marks, theirs = map(cache.open_entry, paths)
    return own, marks, theirs


def _parts(samples: Sequence[Sample], good: np.ndarray) -> np.ndarray:
    """A number for each image's part. An image is held against the other parts, as a new one would be."""
    parts = np.unique([each.part for each in samples], return_inverse=True)[1]
    return parts if len(set(parts[good])) > 1 else np.arange(len(samples))


class _Mapper:
    """Fitted to a sample of the images, whose features it then keeps until their maps are asked for."""

    def __init__(
        self,
        teacher: MapTeacher,
        pixels: np.ndarray,
        good: np.ndarray,
        parts: np.ndarray,
        advance: Callable[[int], object],
    ) -> None:
        self._teacher, self._advance, random = teacher, advance, torch.Generator().manual_seed(0)
        room, order = FITTED_PLACES // int(np.prod(teacher.grid)), np.random.default_rng(0).permutation(len(pixels))
        goods = order[good[order]][: 4 * room // 5]
        chosen = np.concatenate([goods, order[~good[order]][: room // 5]])
        features = torch.cat([self._features(pixels[chosen[at : at + 8]]).half() for at in range(0, len(chosen), 8)])
        some = _sampled(features.flatten(0, 1), 12_000, random).float()
        self._centre = some.mean(0)
        variances, axes = torch.linalg.eigh(torch.cov(some.T))
        self._axes = F.pad(axes.flip(1)[:, :COMPONENTS], (0, max(0, LEARNT - len(axes))))
        self._known = dict(zip(chosen.tolist(), map(self._projected, features)))
        self._usual = sum(each[:, :LEARNT] for each in self._known.values()) / len(chosen)  # at each position
        # Half whitened: the first components would otherwise be all that the student learns.
        self._scale = (
            F.pad(variances.flip(0), (0, LEARNT))[:LEARNT].clamp_min(1e-3 * variances[-1].item() + 1e-9) ** -0.25
        )
        self._scale /= torch.stack([self._learnt(each) for each in self._known.values()]).std().clamp_min(1e-6)
        places = torch.stack([self._known[index] for index in goods])
        kept = _coreset(places.flatten(0, 1), random)
        self._bank, self._owners = (
            places.flatten(0, 1)[kept],
            torch.tensor(parts[goods]).to(kept)[kept // places.shape[1]],
        )
        self._squares = self._bank.square().sum(1)
        held = torch.cat([self._distances(self._known[index], parts[index]) for index in goods[:48]])
        self._mean, self._deviation = held.mean(), held.std().clamp_min(1e-3)

    def maps(self, pixels: np.ndarray, parts: np.ndarray) -> Iterator[np.ndarray]:
        """Call it for the images that it was fitted on first. The oddness is in deviations of the good places'."""
        known, self._known = self._known, {}
        for start in range(0, len(pixels), 16):
            batch = range(start, min(start + 16, len(pixels)))
            if fresh := [index for index in batch if index not in known]:
                known |= zip(fresh, self._projected(self._features(pixels[fresh])))
            for index in batch:
                places = known.pop(index)
                oddness = (self._distances(places, parts[index]) - self._mean) / self._deviation
                yield torch.cat([self._learnt(places), oddness[:, None]], 1).T.clamp(-99, 99).cpu().numpy()

    def _features(self, pixels: np.ndarray) -> Tensor:
        self._advance(len(pixels))
        return self._teacher.features(pixels)

    def _projected(self, features: Tensor) -> Tensor:
        return (features.float() - self._centre) @ self._axes

    def _learnt(self, places: Tensor) -> Tensor:
        return (places[:, :LEARNT] - self._usual) * self._scale

    def _distances(self, places: Tensor, part: int) -> Tensor:
        own = self._owners == part
        squares = self._squares.masked_fill(own & ~own.all(), torch.inf)
        nearest = torch.addmm(squares, places, self._bank.T, alpha=-2).amin(1)
        return (nearest + places.square().sum(1)).clamp_min(0).sqrt()


def _sampled(rows: Tensor, count: int, random: torch.Generator) -> Tensor:
    return rows[torch.randperm(len(rows), generator=random)[:count]]


def _coreset(places: Tensor, random: torch.Generator) -> Tensor:
    """Indices. Each is the place furthest from those before it, so that rare good looks are kept too."""
    sketch = places @ torch.randn(places.shape[1], 32, generator=random).to(places)
    squares, chosen = sketch.square().sum(1), [torch.zeros((), dtype=torch.long, device=places.device)]
    nearest = torch.full_like(squares, torch.inf)
    for _ in range(min(BANK, len(places)) - 1):
        nearest = nearest.minimum(squares - 2 * (sketch @ sketch[chosen[-1]]) + squares[chosen[-1]])
        chosen.append(nearest.argmax())
    return torch.stack(chosen)
