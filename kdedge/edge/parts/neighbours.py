"""The pairs of photos that are worth comparing, and how far apart they are. Time grows as n log n."""

from typing import List, NamedTuple, Tuple

import numpy as np

from kdedge.edge.parts.signature import (
    CELLS,
    SIDE,
    TURNS,
    Signatures,
    cell_signs,
    count_bits,
    shape_distance,
    signatures,
    texture_distance,
    turned,
)

EVERY_PAIR = 12_000_000  # up to this many pairs, each is looked at
ALIKE = 0.36  # the texture distance beyond which a pair is of no interest
KEPT = 12  # matches of one photo; in a crowd they are spread over all of it
REACH = SIDE // 4  # cells that a part may move from one frame of a clip to the next
_CHUNK = 4096  # pairs at a time
Indices = Tuple[np.ndarray, np.ndarray]


class Pairs(NamedTuple):
    first: np.ndarray  # a new photo
    second: np.ndarray  # another, or a known one: those are numbered after the new
    texture: np.ndarray
    own_texture: np.ndarray  # the same, in the cells that the product as a whole does not share
    shape: np.ndarray


def near_pairs(thumbnails: np.ndarray, known: Signatures, own_cells: np.ndarray) -> Pairs:
    """Each new photo, in every turn, with the photos most like it, and with the one before it in the list."""
    count, targets = len(thumbnails), signatures(thumbnails).joined(known)
    mask = np.packbits(own_cells).view(np.uint64)
    search = _compare_all if count * len(targets.texture) <= EVERY_PAIR else _compare_sorted
    found: List[Pairs] = []
    moved = _moved_distances(targets.texture[:count], own_cells)
    for turn in range(TURNS):
        queries = signatures(thumbnails, turn) if turn else targets.at(np.arange(count))
        first, second = search(queries, targets)
        if not turn:
            first, second = np.append(first, np.arange(1, count)), np.append(second, np.arange(count - 1))
        codes = np.unique((first * len(targets.texture) + second)[first != second])
        for start in range(0, len(codes), _CHUNK):
            first, second = np.divmod(codes[start : start + _CHUNK], len(targets.texture))
            one, other = queries.texture[first], targets.texture[second]
            own = _own_distance(one & mask, other & mask, own_cells.sum())
            if not turn:
                next_to = second == first - 1
                own[next_to] = np.minimum(own[next_to], moved[second[next_to]])
            asked, which = np.unique(first, return_inverse=True)
            shape = shape_distance(turned(thumbnails[asked], turn), which, targets.sketch[second])
            found.append(Pairs(first, second, texture_distance(one, other), own, shape))
    return Pairs(*map(np.concatenate, zip(*found))) if found else Pairs(*np.zeros((5, 0), np.int64))


def _compare_all(queries: Signatures, targets: Signatures) -> Indices:
    signs, sketches = cell_signs(targets.texture).astype(np.float32), targets.sketch.astype(np.float32)
    step, ones = max(1, 2**21 // len(signs)), signs.sum(axis=1)
    firsts, seconds = [], []
    for start in range(0, len(queries.texture), step):
        own = cell_signs(queries.texture[start : start + step]).astype(np.float32)
        rows = np.arange(len(own))
        likeness = own.dot(signs.T) / np.maximum(own.sum(axis=1)[:, None] + ones, 1)
        shapes = queries.sketch[start : start + step].astype(np.float32).dot(sketches.T)
        likeness[rows, start + rows] = shapes[rows, start + rows] = -1
        row, column = np.nonzero(likeness > (1 - ALIKE) / 2)
        spread = np.arange(len(row)) % (1 + np.bincount(row, minlength=1)[row] // KEPT) == 0
        firsts += [start + row[spread], start + rows, start + rows]
        seconds += [column[spread], likeness.argmax(axis=1), shapes.argmax(axis=1)]
    return np.concatenate(firsts), np.concatenate(seconds)


def _compare_sorted(queries: Signatures, targets: Signatures) -> Indices:
    """Sort by one sample of the bits after another: under some of those orders, two like photos land side by side."""
    asked, held = (_scattered(each.texture) for each in (queries, targets))
    words, firsts, seconds = len(held), [], []
    for word in range(words):
        checked = [(word + 1) % words, (word + 2) % words]
        for shift in (np.uint64(0), np.uint64(32)):
            order, rows = np.argsort(held[word] << shift), np.argsort(asked[word] << shift)
            places = np.searchsorted(held[word][order] << shift, asked[word][rows] << shift)
            ours, theirs = asked[checked][:, rows], held[checked][:, order]
            for gap in (-2, -1, 0, 1):
                near = np.clip(places + gap, 0, len(order) - 1)
                close = np.flatnonzero(count_bits(ours ^ theirs[:, near]).sum(axis=0) < 128 * ALIKE)
                first, second = rows[close], order[near[close]]
                alike = (first != second) & (texture_distance(queries.texture[first], targets.texture[second]) < ALIKE)
                firsts.append(first[alike])
                seconds.append(second[alike])
    return np.concatenate(firsts), np.concatenate(seconds)


def _scattered(texture: np.ndarray) -> np.ndarray:
    """15 x N words, each of cells from all over the frame, as cells side by side tell less."""
    cells = np.random.RandomState(0).permutation(np.arange(CELLS).reshape(SIDE, SIDE)[1:, 1:].ravel())[:960]
    chunks = (cell_signs(texture[at : at + _CHUNK]).take(cells, axis=1) for at in range(0, len(texture), _CHUNK))
    return np.concatenate([np.packbits(chunk, axis=1) for chunk in chunks]).view(np.uint64).T.copy()


def _own_distance(first: np.ndarray, second: np.ndarray, cells: int) -> np.ndarray:
    """A photo that is mostly flat, or mostly like every other, has no texture to be known by."""
    fewest = np.minimum(count_bits(first).sum(axis=1), count_bits(second).sum(axis=1))
    return np.where(fewest >= max(cells / 3, 60), texture_distance(first, second), 1.0)


def _moved_distances(texture: np.ndarray, own_cells: np.ndarray) -> np.ndarray:
    """From each photo to the next, the least `_own_distance` with one moved by whole cells, as in a clip."""
    size, moves = (SIDE + REACH, SIDE + REACH), np.arange(-REACH, REACH + 1)

    def spectra(cells: np.ndarray) -> np.ndarray:
        return np.fft.rfft2(cells.reshape(-1, SIDE, SIDE), size)

    def correlation(one: np.ndarray, other: np.ndarray) -> np.ndarray:
        return np.fft.irfft(np.fft.ifft(one * other.conj(), axis=1)[:, moves], size[1])[:, :, moves]

    own, found = own_cells.astype(np.float32), [np.zeros(0)]
    overlap = np.maximum(correlation(spectra(own), spectra(own)), CELLS / 4)
    for start in range(0, len(texture) - 1, _CHUNK // 16):
        signs = cell_signs(texture[start : start + _CHUNK // 16 + 1]) * own
        both, textured = spectra(2 * signs - own), signs.sum(axis=1) >= own.sum() / 3
        best = (correlation(both[1:], both[:-1]) / overlap).max(axis=(1, 2))
        found.append(np.where(textured[1:] & textured[:-1], (1 - best) / 2, 1.0))
    return np.concatenate(found)
