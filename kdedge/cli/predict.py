import argparse
import json
import logging
import os
import sys
from contextlib import ExitStack, suppress
from datetime import datetime, timezone
from pathlib import Path
from typing import TYPE_CHECKING, Any, Iterator, List, Set, Tuple, Union

from kdedge.cli import ERROR, shared
from kdedge.edge.images.folders import find_images
from kdedge.errors import KdedgeError
from kdedge.files import as_text
from kdedge.outputs import require_apart
from kdedge.wording import one_line

if TYPE_CHECKING:
    from kdedge.edge.decision import Prediction
    from kdedge.edge.feeds.stream import Frame, Stream
    from kdedge.edge.feeds.watch import Arrival

log = logging.getLogger(__name__)
DRAWN_SIDE = 800


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("bundle", metavar="BUNDLE", help="a folder that `kdedge export` wrote")
    parser.add_argument(
        "sources",
        nargs="+",
        metavar="SOURCE",
        help="an image, a folder, a video file, a camera index, a GStreamer pipeline that ends in appsink, "
        "or - for one path on each line of standard input",
    )
    parser.add_argument("--json", action="store_true", help="print one JSON object to a line, as video always does")
    parser.add_argument("--watch", action="store_true", help="go on with each new image in the folders, until Ctrl-C")
    parser.add_argument("--keep", metavar="FOLDER", help="save rejected, unfamiliar and borderline frames there")
    parser.add_argument("--draw", metavar="FOLDER", help="save rejected frames there, with the defect map and its box")
    parser.add_argument(
        "--keep-mb", type=float, default=1000, metavar="N", help="until each holds this much (default: 1000)"
    )
    shared.add_backend(parser)


def main(args: argparse.Namespace) -> int:
    from kdedge.edge.classifier import Classifier
    from kdedge.edge.feeds.keep import Keeper
    from kdedge.edge.feeds.stream import Frame, Stream, is_stream
    from kdedge.edge.locate import draw, picture

    _check(args)
    streams = list(filter(is_stream, args.sources))
    sources: List[Union[List[str], Stream, None]] = []  # None is standard input
    # Cameras first: on JetPack 5, GStreamer's plugins can fail to load once TensorRT has.
    for source in [] if args.watch else args.sources:
        if source in streams or source == "-":
            sources.append(Stream(source) if source in streams else None)
        elif sources and isinstance(sources[-1], list):
            sources[-1].extend(_images(source))
        else:
            sources.append(_images(source))
    show = _show_json if args.json or streams else _show_text
    status = 0
    raised: Set[str] = set()
    with ExitStack() as stack:
        classifier = stack.enter_context(Classifier(args.bundle, args.backend, args.precision, args.threads))
        keeper = args.keep and stack.enter_context(Keeper(args.keep, args.keep_mb, classifier.threshold))
        drawer = args.draw and stack.enter_context(Keeper(args.draw, args.keep_mb, classifier.threshold))
        if drawer and not classifier.bundle.manifest.has_map:
            raise KdedgeError("--draw needs a model with a map head, which `kdedge distill --good CLASS` trains.")
        for name, each in _feed(args, sources):
            more = {"frame": each.number, "dropped": each.dropped} if isinstance(each, Frame) else {}
            try:
                prediction = classifier.predict(each if isinstance(each, Frame) else each.whole(), "bgr")
            except KdedgeError as error:  # the image still gets its line, and is not accepted
                log.error("kdedge: %s", error)
                prediction, status = classifier.rule.refuse(str(error)), ERROR
            alarms = classifier.drift().alarms
            show(name, prediction, drift=list(alarms), **more)
            for signal in alarms.keys() - raised:
                log.warning("Drift: %s.", alarms[signal])
            raised = raised | set(alarms) if alarms else set()
            if keeper and prediction.label is not None:
                image, suffix = (each.image, ".png") if isinstance(each, Frame) else (each.content, Path(name).suffix)
                keeper.offer(image, suffix, prediction)
            if drawer and prediction.where and prediction.defect_map is not None:
                frame, stem = (
                    (each.image, str(each.number)) if isinstance(each, Frame) else (each.whole(), Path(name).stem)
                )
                preprocess = classifier.bundle.preprocess
                drawn = draw(picture(frame, preprocess, DRAWN_SIDE), prediction.defect_map, preprocess, True)
                drawer.offer(drawn, ".jpg", prediction, stem[:60])
    return status


def _check(args: argparse.Namespace) -> None:
    if not args.keep_mb > 0:
        raise KdedgeError(f"--keep-mb is a number of megabytes above 0, not {args.keep_mb:g}.")
    for source in args.sources:
        if args.watch and not os.path.isdir(source):
            raise KdedgeError(f"--watch follows folders, and {as_text(source)} is none.")
        for folder in filter(None, [args.keep, args.draw]):
            require_apart(Path(folder), source)
    if args.keep and args.draw:  # drawn frames must never be trained on
        require_apart(Path(args.draw), args.keep)


def _feed(
    args: argparse.Namespace, sources: List[Union[List[str], "Stream", None]]
) -> Iterator[Tuple[str, Union["Arrival", "Frame"]]]:
    from kdedge.edge.backends.onnx_backend import MAX_THREADS, usable_cores
    from kdedge.edge.feeds.ahead import ahead
    from kdedge.edge.feeds.watch import read_arrival, watch

    if args.watch:
        with suppress(KeyboardInterrupt):
            yield from ((arrival.path, arrival) for arrival in watch(args.sources))
    for source in sources:
        if isinstance(source, list):
            yield from ((each.path, each) for each in ahead(read_arrival, source, min(MAX_THREADS, usable_cores())))
        elif source is None:
            paths = (
                os.fsdecode(line.rstrip(b"\r\n")).lstrip("\ufeff") for line in iter(sys.stdin.buffer.readline, b"")
            )
            yield from ((path, read_arrival(path)) for path in paths if path)
        else:
            yield from ((source.source, frame) for frame in source)


def _images(source: str) -> List[str]:
    if not os.path.exists(source):
        raise KdedgeError(f"{as_text(source)} does not exist." + " A pipeline must end in appsink." * ("!" in source))
    paths = list(find_images(source)) if os.path.isdir(source) else [source]
    if not paths:
        raise KdedgeError(f"No images in {as_text(source)}.")
    return paths


def _show_json(source: str, prediction: "Prediction", **more: Any) -> None:
    time = datetime.now(timezone.utc).isoformat(timespec="milliseconds")
    fields = {name: value for name, value in prediction._asdict().items() if name != "defect_map"}
    print(json.dumps({"path": as_text(source), **fields, "time": time, **more}), flush=True)


def _show_text(source: str, prediction: "Prediction", **_: Any) -> None:
    label = "-" if prediction.label is None else f"{prediction.label} {prediction.probabilities[prediction.label]:.1%}"
    decision = {True: "accept", False: "reject", None: ""}[prediction.accepted]
    print("\t".join(map(one_line, filter(None, [as_text(source), label, decision, prediction.reason]))), flush=True)
