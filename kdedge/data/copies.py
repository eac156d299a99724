"""Find photos that are the same picture saved again: recompressed, resized or brightened.

Parts on a line look alike by design, so two tests must both hold: the thumbnails are all but equal once brightness
and contrast are matched, and their finest detail, where look-alikes differ by texture and noise, has the same sign.
"""

from collections.abc import Sequence

import cv2
import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from kdedge.edge.images.pixels import resize

SIDE = 32
BITS = SIDE * SIDE
NEAR = BITS // 10  # differing bits, at most; unrelated photos differ in about half
EQUAL = 0.03  # the thumbnails' RMS difference, at most, over their contrast; JPEG at quality 70 leaves about 0.01
CROWD = 12  # more mutual near copies than this are taken for look-alike parts
SIGNATURE_BYTES = BITS // 8 + 2 * BITS
Signature = bytes | np.ndarray
_ORDERINGS, _NEIGHBOURS = 32, 3


def signature(frame: np.ndarray) -> bytes:
    height, width = frame.shape[:2]
    if min(height, width) > 16 * SIDE:
        frame = resize(frame, 8 * SIDE, 8 * SIDE)
    grey = frame.astype(np.float32) if frame.ndim == 2 else cv2.cvtColor(frame.astype(np.float32), cv2.COLOR_BGR2GRAY)
    small = cv2.resize(grey, (SIDE, SIDE), interpolation=cv2.INTER_AREA)
    mean, contrast = (value.item() for value in cv2.meanStdDev(small))
    shape = (small - mean) / max(contrast, mean / 8, 1)  # a plain picture's noise is not blown up
    return np.packbits(cv2.Laplacian(small, cv2.CV_32F) > 1e-3).tobytes() + shape.astype(np.float16).tobytes()


def near_copies(signatures: Sequence[Signature]) -> np.ndarray:
    """A set number for each of these distinct pictures; near copies share one. Time grows as n log n."""
    words = np.fromiter((np.frombuffer(each, np.uint64, BITS // 64) for each in signatures), (np.uint64, BITS // 64))
    # A mostly flat picture sets few bits, so it must agree on a like share of those that it does set.
    ones = np.bitwise_count(words).sum(axis=1, dtype=np.int64)
    pairs, distances = likely_pairs(words, np.minimum(NEAR, ones * 2 * NEAR // BITS))
    equal = np.array([_equal(signatures[first], signatures[second]) for first, second in pairs.tolist()], bool)
    pairs, distances = pairs[equal], distances[equal]
    limit = np.full(len(words), NEAR)
    while True:
        sets = link(len(words), pairs[distances <= limit[pairs[:, 0]]])
        crowded = np.bincount(sets)[sets] > CROWD
        if not crowded.any():
            return sets
        limit[crowded] = (limit[crowded] + 1) // 2 - 1  # ask for more likeness there, down to none being enough


def _equal(first: Signature, second: Signature) -> bool:
    return cv2.norm(thumbnail(first), thumbnail(second)) < EQUAL * SIDE


def thumbnail(signature: Signature) -> np.ndarray:
    """With its brightness and contrast taken out."""
    return np.frombuffer(signature, np.float16, offset=BITS // 8).astype(np.float32).reshape(SIDE, SIDE)


def link(count: int, pairs: np.ndarray) -> np.ndarray:
    """Number the sets that `count` things fall into when each pair is tied together."""
    ties = coo_array((np.ones(len(pairs), bool), (pairs[:, 0], pairs[:, 1])), shape=(count, count))
    return connected_components(ties, directed=False)[1]


def likely_pairs(words: np.ndarray, limits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Pairs of rows that differ in fewer bits than a row's limit, and in how many.

    It sorts by one sample of the bits after another: under some of those orders, two such rows land side by side.
    """
    octets, random = words.view(np.uint8), np.random.default_rng(0)
    pairs, distances = [], []
    for _ in range(_ORDERINGS):
        bits = random.choice(BITS, 64, replace=False)
        keys = np.packbits(octets[:, bits // 8] & (1 << bits % 8).astype(np.uint8), axis=1)
        order = np.argsort(np.ascontiguousarray(keys).view(">u8")[:, 0], kind="stable")
        ranked = words[order]
        for gap in range(1, _NEIGHBOURS + 1):
            distance = np.bitwise_count(ranked[gap:] ^ ranked[:-gap]).sum(axis=1, dtype=np.int64)
            close = np.flatnonzero(distance < limits[order[gap:]])
            pairs.append(np.stack([order[gap:][close], order[:-gap][close]], axis=1))
            distances.append(distance[close])
    found, first = np.unique(np.sort(np.concatenate(pairs), axis=1), axis=0, return_index=True)
    return found, np.concatenate(distances)[first]
