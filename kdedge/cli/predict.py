import argparse
import json
import logging
import os
from typing import TYPE_CHECKING, Any, List

from kdedge.cli import ERROR, shared
from kdedge.edge.images.folders import find_images
from kdedge.errors import KdedgeError
from kdedge.files import as_text

if TYPE_CHECKING:
    from kdedge.edge.decision import Prediction

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("bundle", metavar="BUNDLE", help="a folder that `kdedge export` wrote")
    parser.add_argument(
        "sources",
        nargs="+",
        metavar="SOURCE",
        help="an image, a folder, a video file, a camera index, or a GStreamer pipeline that ends in appsink",
    )
    parser.add_argument("--json", action="store_true", help="print one JSON object to a line, as video always does")
    shared.add_backend(parser)


def main(args: argparse.Namespace) -> int:
    from kdedge.edge.classifier import Classifier
    from kdedge.edge.video import is_stream, read_frames

    sources = [path for source in args.sources for path in ([source] if is_stream(source) else _images(source))]
    show = _show_json if args.json or any(map(is_stream, sources)) else _show_text
    status = 0
    with Classifier(args.bundle, args.backend, args.precision, args.threads) as classifier:
        for source in sources:
            if is_stream(source):
                for number, frame in enumerate(read_frames(source)):
                    _show_json(source, classifier.predict(frame, "bgr"), frame=number)
                continue
            try:
                prediction = classifier.predict(source)
            except KdedgeError as error:  # the image still gets its line, and is not accepted
                log.error("kdedge: %s", error)
                prediction, status = classifier.decide.refuse(str(error)), ERROR
            show(source, prediction)
    return status


def _images(source: str) -> List[str]:
    if not os.path.exists(source):
        raise KdedgeError(f"{as_text(source)} does not exist." + " A pipeline must end in appsink." * ("!" in source))
    paths = list(find_images(source)) if os.path.isdir(source) else [source]
    if not paths:
        raise KdedgeError(f"No images in {as_text(source)}.")
    return paths


def _show_json(source: str, prediction: "Prediction", **more: Any) -> None:
    print(json.dumps({"path": as_text(source), **more, **prediction._asdict()}), flush=True)


def _show_text(source: str, prediction: "Prediction") -> None:
    label = "-" if prediction.label is None else f"{prediction.label} {prediction.probabilities[prediction.label]:.1%}"
    decision = {True: "accept", False: "reject", None: ""}[prediction.accepted]
    print("\t".join(filter(None, [as_text(source), label, decision, prediction.reason])), flush=True)
