"""anomalib's PatchCore on the good training photos, as the peer of a student that has seen no defect.

python bench/patchcore.py DATA --good CLASS [--group REGEX]

It needs `pip install anomalib`, which is best kept in an environment of its own.
"""

import argparse
import time
from importlib.metadata import version
from pathlib import Path

import cv2
import numpy as np
import torch
from anomalib.models import Patchcore
from record import store

from kdedge.data.survey import survey
from kdedge.edge.images.items import Selection
from kdedge.edge.measures import auroc

PHOTOS, CORESET = 200, 0.01  # choosing 1% takes a core five minutes, and its default is 10%


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--good", required=True)
    parser.add_argument("--group")
    args = parser.parse_args()
    found = survey(args.data, Selection(args.group))
    good = found.classes.index(args.good)
    train = [each for each in found.samples if each.split == "train" and each.label == good]
    test = [each for each in found.samples if each.split == "test" and not each.leaked]
    torch.manual_seed(0)
    peer = Patchcore()

    def pixels(file: str) -> torch.Tensor:
        frame = cv2.imread(str(args.data / file), cv2.IMREAD_COLOR_RGB)
        return peer.pre_processor.transform(torch.from_numpy(frame).permute(2, 0, 1)[None] / 255)

    peer.model.train().feature_extractor.eval()
    for index in np.random.default_rng(0).permutation(len(train))[:PHOTOS]:
        peer.model(pixels(train[index].file))
    peer.model.subsample_embedding(CORESET)
    peer.model.eval()
    started = time.process_time()
    scores = np.array([peer.model(pixels(each.file)).pred_score.item() for each in test])
    figures = {
        "auroc": auroc(scores, np.array([each.label != good for each in test])),
        "cpu_ms": 1000 * (time.process_time() - started) / len(test),
        "anomalib": version("anomalib"),
    }
    store("maps", f"patchcore {args.data.name}", figures)


if __name__ == "__main__":
    main()
