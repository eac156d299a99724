"""What a map head finds: where a defect is, kinds that it never saw, and what few defects or none teach it.

python bench/maps.py where RUN... --annotated DATA
python bench/maps.py good-only|few|unseen DATA WORK --good CLASS [--seeds N] [options of kdedge distill]

DATA has train/, val/ and test/. `where` takes runs on the same photos as DATA, but without its annotations.
"""

import argparse
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from accuracy import distilled
from record import store

from kdedge.data.annotations import read_mask
from kdedge.data.survey import survey
from kdedge.edge.decision import Prediction
from kdedge.edge.images.decode import read_image
from kdedge.edge.images.items import Selection
from kdedge.edge.images.pixels import to_pixels
from kdedge.edge.locate import locate
from kdedge.edge.measures import auroc
from kdedge.runs.answers import forward_of
from kdedge.runs.run import Run

FALSE_REJECTS = 0.1  # at which escapes are compared
# Neither learns from ResNet50, to spare its training. The whole network needs a teacher, which it then ignores.
HEADS = {
    "map": ["--teacher=none"],
    "whole": ["--teacher=mobilenet_v3_small", "--teacher-epochs=1", "--alpha=0", "--irg=0"],
}
Photo = tuple[Path, str, str]  # its path, class and part


def predictions(run: Run, paths: Sequence[Path]) -> list[Prediction]:
    forward, preprocess = forward_of(run, "student")
    return [run.rule(forward(to_pixels(read_image(path), preprocess))) for path in paths]


def scores(run: Run, photos: Sequence[Photo]) -> np.ndarray:
    return np.array([each.not_good for each in predictions(run, [path for path, *_ in photos])])


def where(runs: Sequence[Path], annotated: Path) -> dict[str, Any]:
    """Among the rightly rejected test photos: how often the box touches the defect, and how large the box is."""
    found = survey(annotated, Run(runs[0]).settings.selection._replace(skip_masks=False))
    samples = [each for each in found.samples if each.split == "test" and each.annotation and not each.leaked]
    hits, areas = [], []
    for run in map(Run, runs):
        for sample, prediction in zip(samples, predictions(run, [annotated / each.file for each in samples])):
            if not prediction.accepted:
                path = annotated / sample.annotation
                mask = read_mask(path.read_bytes(), str(path))
                x, y, width, height = locate(prediction.defect_map, (0, 0, *mask.shape[::-1]), run.student_input)
                hits.append(mask[y : y + height, x : x + width].any())
                areas.append(width * height / mask.size)
    return {"runs": len(runs), "rejected": len(hits), "touches": 100 * np.mean(hits), "area": 100 * np.median(areas)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("trial", choices=("where", "good-only", "few", "unseen"))
    parser.add_argument("paths", type=Path, nargs="+")
    parser.add_argument("--annotated", type=Path)
    parser.add_argument("--good")
    parser.add_argument("--group")
    parser.add_argument("--seeds", type=int, default=1)
    args, options = parser.parse_known_args()
    if args.trial == "where":
        return store("maps", f"where {args.annotated.name}", where(args.paths, args.annotated))
    data, work = args.paths
    found = survey(data, Selection(args.group))
    train, val, test = (
        [
            (data / each.file, found.classes[each.label], each.part)
            for each in found.samples
            if each.split == split and not each.leaked
        ]
        for split in ("train", "val", "test")
    )
    defective = np.array([label != args.good for _, label, _ in test])
    shared = ["--good", args.good, "--no-baseline", *(["--group", args.group] if args.group else []), *options]

    def tested(name: str, splits: dict[str, list[Photo]], *more: str) -> list[np.ndarray]:
        """Trains on links to these photos. Returns each seed's scores for all of DATA's test photos."""
        for split, photos in splits.items():
            for path, label, _ in photos:
                link = work / name / split / label / path.name
                link.parent.mkdir(parents=True, exist_ok=True)
                if not link.exists():
                    os.symlink(path.absolute(), link)
        folders = [work / f"{name}{''.join(more)}-seed{seed}" for seed in range(args.seeds)]
        runs = [distilled(work / name, each, f"--seed={seed}", *shared, *more) for seed, each in enumerate(folders)]
        return [scores(run, test) for run in runs]

    def kept(keep: Callable[[str], bool]) -> dict[str, list[Photo]]:
        splits = {"train": train, "val": val, "test": test}
        return {split: [each for each in photos if keep(each[1])] for split, photos in splits.items()}

    figures: dict[str, Any] = {}
    if args.trial == "good-only":
        figures["auroc"] = [auroc(each, defective) for each in tested("good", kept(args.good.__eq__))]
    elif args.trial == "few":
        goods, pool = (
            kept(args.good.__eq__),
            [train[index] for index in np.random.default_rng(0).permutation(len(train))],
        )
        good, flawed = ([each for each in pool if (each[1] == args.good) == wanted] for wanted in (True, False))
        flawed = [(path, "defect", part) for path, _, part in flawed[:8]]
        for name, photos in (("150+0", good[:150]), ("150+8", good[:150] + flawed)):
            figures[name] = [auroc(each, defective) for each in tested(name, {"train": photos, "test": goods["test"]})]
    else:
        for kind in sorted(set(found.classes) - {args.good}):
            own = np.array([label == kind for _, label, _ in test])
            figures[kind] = {"photos": int(own.sum())}
            for head, how in HEADS.items():
                figures[kind][head] = [
                    int((each[own] <= np.quantile(each[~defective], 1 - FALSE_REJECTS)).sum())
                    for each in tested(f"no-{kind}", kept(kind.__ne__), f"--head={head}", *how)
                ]
    store("maps", f"{args.trial} {data.name}", figures | {"options": options})


if __name__ == "__main__":
    main()
