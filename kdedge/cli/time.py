import argparse
from functools import partial
from pathlib import Path

from kdedge.errors import KdedgeError
from kdedge.outputs import require_file
from kdedge.wording import table


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("candidates", metavar="FOLDER", help="the bundles that `kdedge shrink --for-device` wrote")
    parser.add_argument("-o", "--out", required=True, metavar="FILE", help="for `kdedge shrink --timings`")
    parser.add_argument("--trt", action="store_true", help="build the engines that are missing, and time those")


def main(args: argparse.Namespace) -> int:
    import numpy as np

    from kdedge import Classifier
    from kdedge.edge import board
    from kdedge.edge.backends import engines
    from kdedge.edge.bundle import GRAPHS, MANIFEST, Bundle, FrameLayout
    from kdedge.edge.stopwatch import median_ms
    from kdedge.export import build_engine
    from kdedge.files import write_json

    require_file(args.out, "file of timings")
    bundles = [Bundle(path.parent) for path in sorted(Path(args.candidates).glob(f"*/{MANIFEST}"))]
    if not bundles:
        raise KdedgeError(f"{args.candidates} has no bundles. Copy the folder RUN2/candidates here.")
    timings, rows = {}, [["candidate", "back end", "precision", "ms"]]
    for bundle in bundles:
        if args.trt and not engines.built(bundle):
            build_engine(bundle)
        layout = bundle.manifest.frame or FrameLayout([bundle.preprocess.height, bundle.preprocess.width], "uint8")
        frame = np.random.RandomState(0).randint(0, 256, layout.shape, dtype=np.uint8).astype(layout.dtype)
        with Classifier(bundle.folder) as classifier:  # one at a time: a Nano has no room for more
            predict = partial(classifier.predict, frame, "bgr")
            (milliseconds,) = median_ms([predict], seconds=0.3)
        timings[bundle.files[GRAPHS["fp32"]]] = milliseconds
        rows.append([bundle.folder.name, classifier.backend, classifier.precision, f"{milliseconds:.3f}"])
    write_json(args.out, {"format": 1, "device": board.describe()["device"], "latency_ms": timings})
    print(table(rows))
    return 0
