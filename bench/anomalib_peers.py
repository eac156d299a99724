"""anomalib's models on the good training photos, as the peers of a student that has seen no defect.

python bench/anomalib_peers.py DATA --good CLASS [--group REGEX] [--models NAME...] [--export FOLDER]

`bench/frames.py` times the graphs that --export writes. This needs `pip install anomalib onnxscript`, which is best
kept in an environment of its own.
"""

import argparse
from importlib.metadata import version
from pathlib import Path

import cv2
import numpy as np
import torch
from anomalib import models
from record import store

from kdedge.data.survey import survey
from kdedge.edge.images.items import Selection
from kdedge.edge.measures import auroc

PHOTOS, CORESET = 200, 0.01  # choosing 1% takes a core five minutes, and its default is 10%
SIDE = 256  # anomalib's default
MODELS = {"PatchCore": models.Patchcore, "PaDiM": models.Padim, "DFKDE": models.Dfkde}


@torch.no_grad()
def fitted(name: str, frames: list[torch.Tensor]) -> torch.nn.Module:
    torch.manual_seed(0)
    peer = MODELS[name]()
    peer.model.train().feature_extractor.eval()
    for frame in frames:
        peer.model(peer.pre_processor.transform(frame))
    peer.model.subsample_embedding(CORESET) if name == "PatchCore" else peer.model.fit()
    return peer.eval()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--good", required=True)
    parser.add_argument("--group")
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--export", type=Path)
    args = parser.parse_args()
    found = survey(args.data, Selection(args.group))
    good = found.classes.index(args.good)
    train = [each for each in found.samples if each.split == "train" and each.label == good]
    test = [each for each in found.samples if each.split == "test" and not each.leaked]

    def read(file: str) -> torch.Tensor:
        return torch.from_numpy(cv2.imread(str(args.data / file), cv2.IMREAD_COLOR_RGB)).permute(2, 0, 1)[None] / 255

    chosen = np.random.default_rng(0).permutation(len(train))[:PHOTOS]
    for name in args.models:
        peer = fitted(name, [read(train[index].file) for index in chosen])
        with torch.no_grad():
            scores = [peer.model(peer.pre_processor.transform(read(each.file))).pred_score.item() for each in test]
        quality = auroc(np.array(scores), np.array([each.label != good for each in test]))
        store("peers", f"{name} {args.data.name}", {"auroc": quality, "anomalib": version("anomalib")})
        if args.export:
            peer.to_onnx(args.export, name, (SIDE, SIDE), opset_version=18, dynamic_shapes=None)  # one frame at a time


if __name__ == "__main__":
    main()
