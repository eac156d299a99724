"""How near the top of a run's doubtful labels come those that were flipped on purpose.

python bench/doubts.py DATA WORK [options of distill]
"""

import argparse
import csv
import random
import subprocess
import sys
from pathlib import Path

from record import store

from kdedge.edge.images.items import Selection
from kdedge.edge.images.listing import list_images
from kdedge.files import write_csv
from kdedge.runs.run import DOUBTS, Run

FLIPPED, TOP = 0.03, 0.06  # of the training images


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path, help="a scratch folder")
    args, options = parser.parse_known_args()
    items, draw = list_images(args.data.absolute(), Selection()).items, random.Random(0)
    classes, train = sorted({item.label for item in items}), [item for item in items if item.split == "train"]
    flipped = {
        Path(item.path).resolve(): draw.choice([name for name in classes if name != item.label])
        for item in draw.sample(train, round(FLIPPED * len(train)))
    }
    args.work.mkdir(parents=True, exist_ok=True)
    table, folder = args.work / "flipped.csv", args.work / "run"
    rows = [(item.path, flipped.get(Path(item.path).resolve(), item.label), item.split) for item in items]
    write_csv(table, [("path", "label", "split"), *rows])
    subprocess.run([sys.executable, "-m", "kdedge", "distill", table, "-o", folder, "--resume", *options], check=True)

    root = Run(folder).root
    with (folder / DOUBTS).open(encoding="utf-8-sig") as file:
        ranked = [((root / row["path"]).resolve() in flipped, row["split"]) for row in csv.DictReader(file)]
    figures = {"options": " ".join(options), "flipped": len(flipped)}
    for name, splits in (("whole_list", ("train", "val", "test")), ("training_images", ("train",))):
        hits = [hit for hit, split in ranked if split in splits]
        top = hits[: round(TOP * len(hits))]
        figures[name] = {"top": len(top), "found": sum(top), "found_percent": 100 * sum(top) / len(flipped)}
    store("doubts", args.data.name, figures)


if __name__ == "__main__":
    main()
