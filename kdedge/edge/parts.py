"""Which photos show one part, and whether a model has seen that part."""

from typing import FrozenSet, Iterable, NamedTuple, Optional


class Sample(NamedTuple):
    """A photo with its place in a data set."""

    file: str  # relative to the data set's root
    label: int  # index into the classes
    split: str
    group: Optional[str]  # the part or lot, where the user said
    part: str  # shared by all photos of one part
    file_hash: str
    pixel_hash: str
    leaked: bool = False  # a copy of, or the same part as, an image in an earlier split: never scored

    @property
    def retaken(self) -> bool:
        """Whether its part is known by its looks, and not from the user."""
        return self.part != part_name(self.group, self.pixel_hash)


def part_name(group: Optional[str], pixel_hash: str) -> str:
    """A photo in no group is a part of its own."""
    return group or pixel_hash


class Seen(NamedTuple):
    """What a network or its teacher was trained or tuned on, copies of it included."""

    files: FrozenSet[str] = frozenset()
    pixels: FrozenSet[str] = frozenset()
    groups: FrozenSet[str] = frozenset()

    def including(self, samples: Iterable[Sample]) -> "Seen":
        samples = list(samples)
        return Seen(
            self.files | {sample.file_hash for sample in samples},
            self.pixels | {sample.pixel_hash for sample in samples},
            self.groups | {sample.part for sample in samples if sample.part != sample.pixel_hash},
        )

    def union(self, *others: "Seen") -> "Seen":
        return Seen(*(frozenset().union(*kind) for kind in zip(self, *others)))

    def holds(self, pixel_hash: str, part: Optional[str]) -> bool:
        return pixel_hash in self.pixels or part in self.groups
