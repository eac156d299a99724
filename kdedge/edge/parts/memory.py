"""What a run and its bundle remember of the photos that they have seen: about 400 bytes of each, and no picture."""

import io
import json
from typing import Dict, List, NamedTuple, Sequence

import numpy as np

from kdedge.edge.parts.signature import CELLS, SIDE, SKETCH, Signatures, signatures
from kdedge.records import dump, load

FILE = "seen.npz"


class Likeness(NamedTuple):
    """How alike this product's photos are, as training found."""

    grouped: bool = False  # the user said which photos are one part
    look_alike: bool = False  # parts that the user calls different often look like copies
    retakes: bool = False  # most parts were photographed several times
    closest: Dict[str, float] = {}  # by class, the least shape distance from one of its parts to another part


_NONE = signatures(np.zeros((0, SIDE, SIDE)))


class Memory(NamedTuple):
    signatures: Signatures = _NONE
    files: List[str] = []  # their names, in which a later --group can find their parts
    likeness: Likeness = Likeness()

    def including(self, thumbnails: np.ndarray, files: Sequence[str]) -> "Memory":
        return self.joined(Memory(signatures(thumbnails), list(files), self.likeness))

    def joined(self, other: "Memory") -> "Memory":
        fresh = np.flatnonzero(~np.isin(_rows(other.signatures), _rows(self.signatures)))
        files = self.files + [other.files[index] for index in fresh]
        return Memory(
            self.signatures.joined(other.signatures.at(fresh)), files, (self if self.files else other).likeness
        )

    def to_bytes(self) -> bytes:
        content, about = io.BytesIO(), json.dumps({"files": self.files, "likeness": dump(self.likeness)})
        np.savez(content, about=np.frombuffer(about.encode(), np.uint8), **self.signatures._asdict())
        return content.getvalue()

    @classmethod
    def from_bytes(cls, content: bytes) -> "Memory":
        with np.load(io.BytesIO(content), allow_pickle=False) as stored:
            about, found = json.loads(stored["about"].tobytes()), Signatures(stored["texture"], stored["sketch"])
        if [each.shape for each in found] != [(len(about["files"]), size) for size in (CELLS // 64, SKETCH)]:
            raise ValueError("its signatures do not fit its files")
        return cls(found, about["files"], load(Likeness, about["likeness"]))


def _rows(found: Signatures) -> np.ndarray:
    both = np.concatenate([each.view(np.uint8) for each in found], axis=1)
    return both.view(f"S{both.shape[1]}").ravel()
