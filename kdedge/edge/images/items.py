"""A labelled image, and the user's choices about which files count."""

from typing import NamedTuple, Optional, Sequence


class Item(NamedTuple):
    path: str  # to open
    name: str  # to show: relative to the data set, with forward slashes
    label: str
    split: Optional[str] = None  # train, val or test, where the user said
    group: Optional[str] = None  # the part or lot, where the user said


class Selection(NamedTuple):
    group: Optional[str] = None  # a regular expression that finds the part or lot in a name
    exclude: Sequence[str] = ()  # glob patterns of names to leave out
    skip_masks: bool = False
    images: Optional[str] = None  # the folder that holds a table's images
