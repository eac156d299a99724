"""Write the ELPV solar cells as DEST/{train,val,test}/{defect,good}/*, in the split that all figures here use.

python bench/elpv.py DEST
"""

import hashlib
import sys
from importlib.resources import files
from pathlib import Path

from kdedge.files import write_bytes

CREDIT = (
    "ELPV: Buerhop-Lutz et al. 2018; Deitsch et al. 2019, 2021. "
    "The images are licensed CC BY-NC-SA 4.0, for non-commercial use only."
)


def main(destination: Path) -> None:
    """A cell is a defect where its labelled probability is over 0.5. Each class goes 60:15:25, by its names' hashes."""
    source = Path(str(files("elpv_dataset") / "data"))
    cells = [line.split() for line in (source / "labels.csv").read_text().splitlines()]
    for label, defective in (("good", False), ("defect", True)):
        paths = [source / name for name, chance, _ in cells if (float(chance) > 0.5) == defective]
        paths.sort(key=lambda path: hashlib.sha256(path.name.encode()).digest())
        for place, path in enumerate(paths):
            split = ("train", "val", "test")[sum(place >= share * len(paths) for share in (0.6, 0.75))]
            target = destination / split / label / path.name
            if not target.exists():
                target.parent.mkdir(parents=True, exist_ok=True)
                write_bytes(target, path.read_bytes())
    print(CREDIT, file=sys.stderr)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
