"""`kdedge export`: a run's network as checked graphs, with all that a device needs to run and gate them."""

import io
import logging
from pathlib import Path

import numpy as np
import torch

from kdedge import __version__
from kdedge.data.cache import load_pixels
from kdedge.edge.bundle import CHECKS, GRAPHS, HALF_INT8, MANIFEST, Bundle, FrameLayout, Manifest, Precision
from kdedge.edge.images.decode import read_image
from kdedge.errors import KdedgeError
from kdedge.export.bundling import compat, pyz
from kdedge.export.bundling.calibrate import calibrate, check_target
from kdedge.export.bundling.half import overflows, to_half, to_half_int8
from kdedge.export.bundling.int8 import quantise
from kdedge.files import PathLike, sha256, write_bytes, write_json
from kdedge.models.graph import graph_logits, latencies, to_onnx
from kdedge.models.network import Network
from kdedge.outputs import require_folder
from kdedge.records import dump
from kdedge.runs.run import ROLES, Run

log = logging.getLogger(__name__)

PARITY_IMAGES = 32
CALIBRATION_IMAGES = 256
CHECK_IMAGES = 8
CLEARLY_FASTER = 0.9  # of the float graph's time


def export(
    run: PathLike,
    out: PathLike,
    network: str | None = None,
    int8: bool = False,
    target_escape: float | None = None,
    max_drop: float = 1.0,
    data: PathLike | None = None,
) -> Bundle:
    """Write the bundle `out`. `max_drop` is the accuracy, in points, that a lower precision may lose.

    `data` is the folder that the run's images are in now, if they have moved.
    """
    source, folder = Run(run), Path(out)
    check_target(target_escape, source.good)
    if not max_drop >= 0:
        raise KdedgeError(f"--max-drop is a number of points, 0 or more, not {max_drop:g}.")
    _require_free(folder)
    role = _choose(source, network)
    if data is not None:
        source.root = Path(data) if Path(data).is_dir() else Path(data).parent
    return write_bundle(source, role, source.network(role), folder, int8, target_escape, max_drop)


def write_bundle(
    source: Run,
    role: str,
    model: Network,
    folder: Path,
    int8: bool = False,
    target_escape: float | None = None,
    max_drop: float = 1.0,
) -> Bundle:
    val = source.split("val")
    if not Path(source.path(val[0])).exists():
        raise KdedgeError(f"Export checks the model on its images, and {source.path(val[0])} is gone. Give --data.")
    pixels, labels = load_pixels(source.root, val, model.preprocess), np.array([sample.label for sample in val])

    graphs = {"fp32": to_onnx(model, source.classes)}
    require_parsable(graphs["fp32"], f"The {role}, {model.architecture},")
    graphs["fp16"] = to_half(graphs["fp32"])
    in_float: list[str] = []
    if int8:
        graphs["int8"], in_float = quantise(
            graphs["fp32"], calibration_images(source, model), pixels, labels, source.rule, max_drop
        )
    logits = {}
    for name, graph in graphs.items():
        require_parsable(graph, f"The {name} graph")
        logits[name] = graph_logits(graph, pixels)
        if name == "fp32":
            _require_parity(model, pixels, logits[name])
    if overflows(graphs["fp32"], pixels[_spread(labels, CALIBRATION_IMAGES)]):
        log.warning("The network overflows in half precision, so the bundle has no FP16 graph.")
        del graphs["fp16"], logits["fp16"]
    parts = [sample.part for sample in val]
    precisions = {
        name: calibrate(values, labels, parts, source.classes, source.good, target_escape)
        for name, values in logits.items()
    }
    for name, entry in precisions.items():
        precisions[name] = entry._replace(unfit=_why_unfit(entry, precisions["fp32"], max_drop))
        log.info("%s: %.1f%% on validation images. %s", name, entry.val.accuracy, precisions[name].unfit or "")

    chosen, checks = _spread(labels, CHECK_IMAGES), io.BytesIO()
    np.savez(checks, pixels=pixels[chosen], **{name: values[chosen] for name, values in logits.items()})  # type: ignore[arg-type]
    files = {GRAPHS[name]: graph for name, graph in graphs.items()}
    if {"int8", "fp16"} <= set(graphs):
        files[HALF_INT8] = to_half_int8(graphs["int8"])
    files |= {CHECKS: checks.getvalue(), pyz.NAME: pyz.build_pyz()}
    frame = read_image(source.path(val[0]))
    manifest = Manifest(
        network=role,
        classes=source.classes,
        good=source.good,
        preprocess=model.preprocess,
        familiar=source.record.familiar,
        selection=source.settings.selection._replace(images=None),
        precisions=precisions,
        cpu_precision=_cpu_precision(frame, model, graphs, precisions),
        files={name: sha256(content) for name, content in files.items()},
        seen=source.seen(),
        retakes={sample.pixel_hash: sample.part for sample in source.split("test") if sample.retaken},
        architecture=model.architecture,
        kdedge=__version__,
        run=str(source.folder.absolute()),
        summary=source.summary(),
        frame=FrameLayout(list(frame.shape), frame.dtype.name),
        int8_float_layers=in_float,
    )
    _write(folder, files, manifest)
    return Bundle(folder)


def require_parsable(graph: bytes, what: str) -> None:
    if problems := compat.problems(graph):
        raise KdedgeError(
            f"{what} is beyond what TensorRT 8.2 on a Jetson Nano parses:\n  " + "\n  ".join(problems[:10])
        )


def _require_free(folder: Path) -> None:
    own = {*GRAPHS.values(), HALF_INT8, CHECKS, pyz.NAME}
    if (folder / MANIFEST).is_file():
        Bundle(folder)  # someone else's manifest.json is refused here
    else:  # an export that broke off has written its kdedge.pyz first
        begun = (folder / pyz.NAME).exists() and all(
            path.name in own or path.name[0] == "." for path in folder.glob("*")
        )
        require_folder(folder, "bundle", begun)


def _choose(run: Run, network: str | None) -> str:
    if network not in (None, *ROLES):
        raise KdedgeError(f"The network is one of {', '.join(ROLES)}, not {network!r}.")
    role = network or run.best_role()
    why = ", which did better than the student on validation images" if role == "baseline" and not network else ""
    log.info("Exporting the %s%s.", role, why)
    return role


def _spread(labels: np.ndarray, count: int) -> np.ndarray:
    """Up to `count` indices that take the classes in turn."""
    order = np.random.default_rng(0).permutation(len(labels))
    turn = np.empty(len(labels), int)
    for label in np.unique(labels):
        members = order[labels[order] == label]
        turn[members] = np.arange(len(members))
    return np.sort(np.argsort(turn, kind="stable")[:count])


def calibration_images(run: Run, model: Network, count: int = CALIBRATION_IMAGES) -> np.ndarray:
    train = run.split("train")
    chosen = _spread(np.array([sample.label for sample in train]), count)
    return load_pixels(run.root, [train[index] for index in chosen], model.preprocess)


def _require_parity(model: Network, pixels: np.ndarray, logits: np.ndarray) -> None:
    chosen = np.unique(np.linspace(0, len(pixels) - 1, PARITY_IMAGES).astype(int))
    with torch.no_grad():
        expected = torch.cat([model(batch) for batch in torch.tensor(pixels[chosen]).float().split(8)]).numpy()
    worst = float(np.abs(logits[chosen] - expected).max())
    if not worst <= 1e-3 * max(1.0, np.abs(expected).max()):
        raise KdedgeError(f"The ONNX graph disagrees with PyTorch on validation images: logits differ by {worst:.3g}.")


def _why_unfit(entry: Precision, exact: Precision, max_drop: float) -> str | None:
    lost, added = (
        exact.val.accuracy - entry.val.accuracy,
        entry.val.escapes - exact.val.escapes,
    )
    if lost > max_drop:
        return f"It loses {lost:.1f} points on validation images, and the limit is {max_drop:g}."
    return f"It lets {added} more defective validation images through." if added > 0 else None


def _cpu_precision(
    frame: np.ndarray, model: Network, graphs: dict[str, bytes], precisions: dict[str, Precision]
) -> str:
    """Settled here and not at load, so that the gate and the line always run the same graph."""
    if "int8" not in graphs or precisions["int8"].unfit:
        return "fp32"
    exact, coarse = latencies([(graphs[name], model.preprocess) for name in ("fp32", "int8")], frame)
    log.info("On this CPU a frame takes %.2f ms in fp32 and %.2f ms in int8.", exact, coarse)
    return "int8" if coarse < CLEARLY_FASTER * exact else "fp32"


def _write(folder: Path, files: dict[str, bytes], manifest: Manifest) -> None:
    """The manifest goes last: until then, its hashes refuse a mixture of old and new files."""
    folder.mkdir(parents=True, exist_ok=True)
    for name in sorted(files):
        write_bytes(folder / name, files[name])
    write_json(folder / MANIFEST, dump(manifest))
    for name in {*GRAPHS.values(), HALF_INT8} - set(files):
        (folder / name).unlink(missing_ok=True)
