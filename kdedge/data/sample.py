"""An image with its place in a data set, as a run stores it."""

from typing import NamedTuple, Optional

UNLABELLED = "unlabelled"  # the split of frames that only the teacher labels; their label is -1
RETAKES = "Retakes "  # begins the name of a group that kdedge found; a user's groups are in lower case


class Sample(NamedTuple):
    file: str  # relative to the data set's root
    label: int  # index into the classes
    split: str
    group: Optional[str]  # the part or lot
    file_hash: str
    pixel_hash: str
    leaked: bool = False  # a copy of, or the same part as, an image in an earlier split: never scored

    @property
    def retaken(self) -> bool:
        """Whether its group comes from its looks, and not from the user."""
        return (self.group or "").startswith(RETAKES)
