"""Which of some new photos can be evidence about a model, and which of them are one part."""

import re
from typing import Dict, List, NamedTuple, Optional, Sequence, Set

import numpy as np

from kdedge.edge.images.decode import read_file
from kdedge.edge.images.items import Item
from kdedge.edge.images.names import key
from kdedge.edge.parts import Seen
from kdedge.edge.parts.grouping import Photo, find_parts
from kdedge.edge.parts.memory import Memory
from kdedge.edge.parts.signature import SIDE, thumbnail
from kdedge.files import sha256


class Place(NamedTuple):
    pixel_hash: str
    part: Optional[str]  # None where the model has seen that part
    picture: int  # a number that copies share


class Unseen:
    def __init__(self, seen: Seen, memory: Optional[Memory], held_out: Dict[str, str], pattern: Optional[str]) -> None:
        """`held_out` has the part of each test photo of training, by pixel hash. `pattern` is the --group."""
        self._seen, self._memory, self._held_out = seen, memory or Memory(), held_out
        self._seen_groups: Set[str] = set(seen.groups)
        if pattern and re.compile(pattern).groups:  # one without brackets gives a name, which another folder may reuse
            matches = (
                re.search(pattern, name.rpartition("/")[2]) or re.search(pattern, name) for name in self._memory.files
            )
            self._seen_groups.update(key(match.group(1) or "") for match in matches if match)
        self._names: List[str] = []
        self._photos: List[Photo] = []
        self._thumbnails = bytearray()
        self.unsettled: List[str] = []  # after `places`: the classes whose parts cannot be told apart
        self.ungrouped = 0  # photos that have no group, though those of training had

    def has_seen(self, item: Item, content: bytes) -> bool:
        """By the file or its group alone, so that most such photos need not be decoded."""
        found = item.group in self._seen_groups or sha256(content) in self._seen.files
        if found and item.group:
            self._seen_groups.add(item.group)
        return found

    def look_beside(self, others: Sequence[Item], items: Sequence[Item]) -> None:
        """`others` are not evidence, but one that was seen gives away the rest of its group among `items`."""
        groups = {item.group for item in items if item.group}
        for other in (other for other in others if other.group in groups):
            self.has_seen(other, read_file(other.path))

    def add(self, item: Item, frame: np.ndarray, label: str) -> None:
        photo, small = Photo.of(frame, label, item.group), thumbnail(frame).tobytes()
        if photo.pixel_hash in self._held_out:
            photo = photo._replace(groups=[*photo.groups, self._held_out[photo.pixel_hash]])
        self._names.append(item.name)
        self._photos.append(photo)
        self._thumbnails += small

    def thumbnails(self) -> np.ndarray:
        return np.frombuffer(self._thumbnails, np.float16).reshape(-1, SIDE, SIDE)

    def places(self) -> List[Place]:
        """One for each photo that was added, in that order."""
        order = sorted(range(len(self._thumbnails) // (2 * SIDE * SIDE)), key=self._names.__getitem__)
        if not order:
            return []
        photos = [self._photos[index] for index in order]
        parts = find_parts(photos, self.thumbnails()[order], self._memory)
        seen = {
            part
            for photo, part, known in zip(photos, parts.names, parts.known)
            if known or photo.pixel_hash in self._seen.pixels or self._seen_groups.intersection(photo.groups)
        }
        self.unsettled = parts.unsettled
        named = {part for photo, part in zip(photos, parts.names) if photo.groups}
        self.ungrouped = (
            sum(part not in named and part not in seen for part in parts.names) * self._memory.likeness.grouped
        )
        places = [
            Place(photo.pixel_hash, None if part in seen else part, picture)
            for photo, part, picture in zip(photos, parts.names, parts.pictures)
        ]
        return [place for _, place in sorted(zip(order, places))]
