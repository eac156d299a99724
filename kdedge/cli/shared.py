"""Options that several commands take."""

import argparse

from kdedge.edge.images.items import Selection
from kdedge.files import as_text

DATA_HELP = "CLASS/* folders; train/, val/ and test/ folders of those; or a CSV of path and label"


def add_selection(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("which images")
    group.add_argument(
        "--group", type=as_text, metavar="REGEX", help=r"finds the part or lot in a file name, such as '(lot\d+)_'"
    )
    group.add_argument("--exclude", type=as_text, action="append", metavar="GLOB", help="leave out these files")
    group.add_argument("--skip-masks", action="store_true", default=None, help="as in training; masks are never scored")
    group.add_argument("--images", metavar="FOLDER", help="where a CSV file's images are, if not where it says")


def selection(args: argparse.Namespace) -> Selection:
    return Selection(args.group, args.exclude or (), bool(args.skip_masks), args.images)


def add_backend(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--backend",
        metavar="NAME",
        default="auto",
        help="onnxruntime, tensorrt, or auto, which is TensorRT where the bundle has an engine",
    )
    add_precision(parser)
    parser.add_argument(
        "--threads", type=int, metavar="N", help="CPU threads for ONNX Runtime (default: one or up to four, by a trial)"
    )


def add_precision(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--precision",
        choices=("auto", "fp32", "fp16", "int8"),
        default="auto",
        help="auto is the fastest that keeps the accuracy",
    )
