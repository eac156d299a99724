"""An image with its place in a data set, as a run stores it."""

from typing import NamedTuple, Optional

UNLABELLED = "unlabelled"  # the split of frames that only the teacher labels; their label is -1


class Sample(NamedTuple):
    file: str  # relative to the data set's root
    label: int  # index into the classes
    split: str
    group: Optional[str]  # the part or lot, where the user said
    file_hash: str
    pixel_hash: str
    leaked: bool = False  # a copy of, or the same part as, an image in an earlier split: never scored
