"""Which photos show one part, and whether a model has seen that part.

This folder goes to the device, so it stays valid on Python 3.6.
"""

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
    annotation: Optional[str] = None  # its mask or LabelMe file, relative to the root
    annotation_hash: Optional[str] = None

    @property
    def used(self) -> bool:
        """Whether it shapes the model, or repeats a photo that does."""
        return self.split != "test" or self.leaked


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
            self.groups | {sample.group for sample in samples if sample.group},
        )

    def union(self, *others: "Seen") -> "Seen":
        return Seen(*(frozenset().union(*kind) for kind in zip(self, *others)))

    def holds(self, pixel_hash: str, group: Optional[str]) -> bool:
        return pixel_hash in self.pixels or group in self.groups
