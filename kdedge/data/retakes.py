"""Find several photos of one part, taken in place under different light, where no group says so.

Light changes a photo broadly and leaves the part's own fine texture. So each thumbnail is reduced to that texture,
less what its whole class shares. Parts that merely look alike can match in it too, but not in the pattern of a camera
station, where most photos have a few close matches and no others.
"""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from kdedge.data.copies import BITS, CROWD, SIDE, Signature, likely_pairs, link, thumbnail
from kdedge.data.scan import ImageInfo
from kdedge.edge.images.items import Item

DIFFERING = 0.4 * (SIDE - 1) ** 2  # of the texture's bits, at most; unrelated photos differ in half
TEXTURED = BITS // 3  # set bits, at least; a flat picture has no texture to be known by
TYPICAL = 0.5  # the share of a class's photos that must have a retake
FEWEST_PARTS = 3  # one for each split


def with_retakes(items: Sequence[Item], infos: Sequence[ImageInfo], labels: Sequence[int]) -> list[Item]:
    """The items, with a group for each part's photos, in whichever splits they lie. The user's own groups stand."""
    classes: dict[int, dict[str, Signature]] = defaultdict(dict)
    for item, each, label in zip(items, infos, labels):
        if not item.group:
            classes[label][each.pixel_hash] = each.signature
    groups: dict[str, str] = {}
    for pictures in classes.values():
        hashes = sorted(pictures)  # so that the files' names and order do not matter
        for part in retakes([pictures[name] for name in hashes]):
            groups |= {hashes[index]: f"Retakes {hashes[part[0]][:16]}" for index in part}
    return [item._replace(group=item.group or groups.get(each.pixel_hash)) for item, each in zip(items, infos)]


def retakes(signatures: Sequence[Signature]) -> list[np.ndarray]:
    """Among these distinct pictures of one class, the indices of each part that has several."""
    if len(signatures) < 2 * FEWEST_PARTS:
        return []
    textures = np.fromiter(map(_texture, signatures), (np.float16, BITS), len(signatures))
    usual = np.median(textures[:: 1 + len(textures) // 500].astype(np.float32), axis=0)
    own, whole = (np.packbits(textures > level, axis=1).view(np.uint64) for level in (usual, 0))
    pairs, _ = likely_pairs(own, np.where(np.bitwise_count(own).sum(axis=1) >= TEXTURED, DIFFERING, 0))
    # Among few parts, the usual texture is largely one part's, and the others are alike in lacking it.
    differing = np.bitwise_count(whole[pairs[:, 0]] ^ whole[pairs[:, 1]]).sum(axis=1)
    sets = link(len(own), pairs[differing < DIFFERING])
    sizes = np.bincount(sets)
    parts = (sizes > 1) & (sizes <= CROWD)
    if parts[sets].mean() < TYPICAL or len(sizes) < FEWEST_PARTS:
        return []
    members = np.split(np.argsort(sets, kind="stable"), np.cumsum(sizes)[:-1])
    return [members[number] for number in np.flatnonzero(parts)]


def _texture(signature: Signature) -> np.ndarray:
    """The mixed second derivative, which stripes and slopes of light do not change."""
    cells = thumbnail(signature)
    texture = np.zeros_like(cells)
    texture[1:, 1:] = cells[1:, 1:] - cells[1:, :-1] - cells[:-1, 1:] + cells[:-1, :-1]
    return texture.ravel()
