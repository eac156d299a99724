"""Make the splits that the user did not, and find the leaks in those that they did."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from kdedge.edge.images.names import SPLITS
from kdedge.files import sha256

SHARES = {"val": 0.15, "test": 0.15}
FEW_DEFECTS = 20  # parts


def assign_splits(
    units: Sequence[int], keys: Sequence[str], labels: Sequence[int], fixed: Sequence[str | None], make: Sequence[str]
) -> list[str]:
    """A split for each image. Images of one unit (copies, or photos of one part) stay together.

    `fixed` is an image's split where it is settled; the others go to train or to one of `make`. A unit's place
    comes from a hash of its key, so other images coming or going do not move it. The one exception is a class
    that chance leaves with under half its share of a split: it is topped up from its own unsettled units.
    """
    members: dict[int, list[int]] = defaultdict(list)
    for index, unit in enumerate(units):
        members[unit].append(index)
    sizes = Counter(labels)
    place: dict[int, str] = {}
    movable: dict[int, list[tuple[float, int]]] = defaultdict(list)
    for unit, indices in members.items():
        settled = [split for index in indices if (split := fixed[index]) in ("train", *make)]
        if settled or any(fixed[index] for index in indices):
            place[unit] = min(settled, key=SPLITS.index, default="train")
            continue
        draw = int(sha256(min(keys[index] for index in indices).encode())[:12], 16) / 16**12
        place[unit] = _drawn(draw, make)
        movable[min((labels[index] for index in indices), key=lambda label: (sizes[label], label))].append((draw, unit))

    held: dict[int, dict[str, set[int]]] = defaultdict(lambda: defaultdict(set))
    for unit, label, split in zip(units, labels, fixed):
        held[label][split or place[unit]].add(unit)
    for label, candidates in movable.items():
        total = sum(len(held[label][split]) for split in ("train", *make))
        floors = {"train": max(1, total // 2)} | {split: max(1, int(total * SHARES[split] / 2)) for split in make}
        for split, floor in floors.items():
            for _, unit in sorted(candidates):
                if len(held[label][split]) >= floor:
                    break
                donor = place[unit]
                if len(held[label][donor]) > floors[donor] or SPLITS.index(donor) > SPLITS.index(split):
                    place[unit] = split
                    for other in {labels[index] for index in members[unit]}:
                        held[other][donor].remove(unit)
                        held[other][split].add(unit)
    return [split or place[unit] for unit, split in zip(units, fixed)]


def spare_few_defects(
    splits: Sequence[str], units: Sequence[int], defective: Sequence[bool], fixed: Sequence[str | None]
) -> list[str]:
    """One or two defects in val would decide nothing, so a handful all train. The good parts set the threshold."""
    flawed = {unit for unit, bad, split in zip(units, defective, splits) if bad and split != "test"}
    flawed -= {unit for unit, split in zip(units, fixed) if split == "val"}
    left = any(split == "val" and unit not in flawed for unit, split in zip(units, splits))
    spared = flawed if left and len(flawed) < FEW_DEFECTS else set()
    return ["train" if unit in spared and split == "val" else split for unit, split in zip(units, splits)]


def _drawn(draw: float, make: Sequence[str]) -> str:
    for split in make:
        draw -= SHARES[split]
        if draw < 0:
            return split
    return "train"


def find_leaks(units: Sequence[int], splits: Sequence[str]) -> list[bool]:
    """Whether each image shares its unit with an image of an earlier split: train, then val, then test."""
    first: dict[int, int] = {}
    for unit, split in zip(units, splits):
        first[unit] = min(first.get(unit, len(SPLITS)), SPLITS.index(split))
    return [SPLITS.index(split) > first[unit] for unit, split in zip(units, splits)]
