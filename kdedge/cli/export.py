import argparse
import os
from typing import TYPE_CHECKING, Any, Dict

import kdedge
from kdedge.cli import shared
from kdedge.errors import KdedgeError
from kdedge.wording import amount, table

if TYPE_CHECKING:
    from kdedge.edge.bundle import Bundle

BUNDLING = ("network", "int8", "target_escape", "target_false_reject", "threshold", "calibrate")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", nargs="?", metavar="RUN|BUNDLE", help="a run; with --trt, a bundle")
    group = parser.add_argument_group("on the workstation: from a run to a bundle")
    group.add_argument("-o", "--out", metavar="BUNDLE", help="the folder to write")
    add_bundling(group)
    group.add_argument("--max-drop", type=float, metavar="POINTS", help="what FP16 or INT8 may lose (default: 1)")
    group.add_argument("--data", metavar="DATA", help="where the run's images are, if they have moved")
    group = parser.add_argument_group("on the device: from a bundle to an engine")
    group.add_argument("--trt", action="store_true", help="build a TensorRT engine inside the bundle")
    shared.add_precision(group)  # type: ignore[arg-type]
    group.add_argument("--workspace-mb", type=int, metavar="N", help="default: by the board's memory")


def add_bundling(parser: Any) -> None:
    parser.add_argument(
        "--network",
        choices=("student", "baseline", "teacher"),
        help="default: the student, or the baseline where that did better on validation images",
    )
    parser.add_argument("--int8", action="store_true", default=None, help="also make an INT8 graph")
    parser.add_argument("--target-escape", type=float, metavar="PCT", help="set the threshold for this escape rate")
    parser.add_argument(
        "--target-false-reject", type=float, metavar="PCT", help="or for this rate of false rejects, or both"
    )
    parser.add_argument("--threshold", type=float, metavar="P", help="or state it (default: from validation scores)")
    parser.add_argument("--calibrate", metavar="DATA", help="further parts to set it on; they then count as seen")


def operating_points(bundle: "Bundle") -> str:
    def share(count: int, total: int) -> str:
        return f"{count} of {total} ({amount(100 * count / total if total else None, '%')})"

    rows = [["held-out images", "accuracy", *["threshold", "escapes", "false rejects"] * bool(bundle.good)]]
    for name, (_, threshold, val, *_) in bundle.precisions.items():
        rates = [f"{threshold:.4g}", share(val.escapes, val.defective), share(val.false_rejects, val.good)]
        rows.append([name, amount(val.accuracy, "%"), *rates * bool(bundle.good)])
    unfit = [f"`auto` will not take {name}. {entry.unfit}" for name, entry in bundle.precisions.items() if entry.unfit]
    exact = bundle.precisions["fp32"].val
    costly = ["This threshold rejects most good parts. Relax the target, or train a better model."] * (
        2 * exact.false_rejects >= exact.good > 0
    )
    return "\n".join([table(rows), *unfit, *costly])


def main(args: argparse.Namespace) -> int:
    options = {name: getattr(args, name) for name in (*BUNDLING, "max_drop", "data") if getattr(args, name) is not None}
    if not args.trt and (args.precision != "auto" or args.workspace_mb is not None):
        raise KdedgeError("--precision and --workspace-mb go with --trt. For an INT8 graph in the bundle, add --int8.")
    bundle = _bundle(args, options) if args.out or options or not args.trt else args.source or _own_bundle()
    if args.trt:
        from kdedge.export import build_engine

        engine = build_engine(bundle, args.precision, args.workspace_mb)
        print(f"Engine: {engine['path']} ({engine['precision']})")
    return 0


def _bundle(args: argparse.Namespace, options: Dict[str, Any]) -> str:
    if _archive():
        raise KdedgeError("kdedge.pyz only builds engines: use `export --trt`. Bundles are made on the workstation.")
    if not (args.source and args.out):
        raise KdedgeError("Use `kdedge export RUN -o BUNDLE` to make a bundle, or `kdedge export BUNDLE --trt`.")
    from kdedge.export import export

    bundle = export(args.source, args.out, **options)
    print(operating_points(bundle))
    print(f"Bundle: {args.out} (the {bundle.manifest.network}; {', '.join(bundle.precisions)})")
    return args.out


def _archive() -> str:
    """The kdedge.pyz that this runs from, if it does."""
    home = os.path.dirname(os.path.dirname(kdedge.__file__))
    return home if os.path.isfile(home) else ""


def _own_bundle() -> str:
    home = os.path.dirname(_archive())
    return home if home and os.path.isfile(os.path.join(home, "manifest.json")) else "."
