"""`kdedge export`: a run's network as checked graphs, with all that a device needs to run and gate them."""

import io
import logging
from pathlib import Path

import numpy as np
import torch

from kdedge import __version__
from kdedge.data import cache
from kdedge.edge.bundle import (
    CHECKS,
    GRAPHS,
    HALF_INT8,
    MANIFEST,
    Bundle,
    FrameLayout,
    Manifest,
    Precision,
    require_ungated,
)
from kdedge.edge.decision import DecisionRule, Output
from kdedge.edge.familiar import least_sharpness, look_of
from kdedge.edge.images.decode import read_image
from kdedge.edge.parts import memory
from kdedge.errors import KdedgeError
from kdedge.export.bundling import compat, photos, pyz
from kdedge.export.bundling.calibrate import calibrate
from kdedge.export.bundling.half import overflows, to_half, to_half_int8
from kdedge.export.bundling.int8 import quantise
from kdedge.export.bundling.stress import stress
from kdedge.export.bundling.threshold import Targets
from kdedge.files import PathLike, sha256, write_bytes, write_json
from kdedge.models.distance import WithDistance
from kdedge.models.graph import annotated, graph_outputs, latencies, to_onnx
from kdedge.models.network import Network
from kdedge.outputs import replacing_folder, require_folder
from kdedge.records import dump
from kdedge.runs.run import ROLES, Run

log = logging.getLogger(__name__)

PARITY_IMAGES = 32
FITTED_IMAGES = 1000  # for the distance and the sharpness
SAMPLED_IMAGES = 256  # for INT8's ranges, the search for overflow and the stress table
CHECK_IMAGES = 8
CLEARLY_FASTER = 0.9  # of the float graph's time
OWN = (*GRAPHS.values(), HALF_INT8, CHECKS, memory.FILE, pyz.NAME, MANIFEST)


def export(
    run: PathLike,
    out: PathLike,
    network: str | None = None,
    int8: bool = False,
    target_escape: float | None = None,
    max_drop: float = 1.0,
    data: PathLike | None = None,
    target_false_reject: float | None = None,
    threshold: float | None = None,
    calibrate: PathLike | None = None,
    nearest: bool = False,
) -> Bundle:
    """Write the bundle `out`. `max_drop` is what a lower precision may lose, in points.

    `data` is where the run's images are now, if they have moved. `calibrate` has further parts to set the threshold on.
    Two targets that cannot both be met are an error, unless `nearest` allows the threshold that comes closest.
    """
    source, folder, targets = Run(run), Path(out), Targets(target_escape, target_false_reject, threshold, nearest)
    targets.check(source.good)
    if not max_drop >= 0:
        raise KdedgeError(f"--max-drop is a number of points, 0 or more, not {max_drop:g}.")
    require_bundle_folder(folder)
    role = _choose(source, network)
    photos.follow(source, data)
    with cache.in_use():
        return write_bundle(source, role, source.network(role), folder, int8, targets, max_drop, calibrate)


def write_bundle(
    source: Run,
    role: str,
    model: Network,
    folder: Path,
    int8: bool = False,
    targets: Targets = Targets(),
    max_drop: float = 1.0,
    further: PathLike | None = None,
) -> Bundle:
    held = photos.held_out(source, model.preprocess, further)
    fitted, sampled = (
        photos.training_pixels(source, model.preprocess, FITTED_IMAGES),
        photos.spread(held.labels, SAMPLED_IMAGES),
    )
    familiar = held.familiar._replace(sharpness=least_sharpness(fitted))
    looks = [(look, familiar.reason(image, look)) for image in held.pixels for look in [look_of(image)]]
    graphs, outputs = {}, {}
    precisions: dict[str, Precision] = {}

    def judged(found: Output) -> Precision:
        """A lower precision gets a threshold of its own, at which no more defects escape than in float."""
        exact = precisions.get("fp32")
        aims = targets._replace(nearest=True, most_escapes=exact.val.escapes) if exact else targets
        entry = calibrate(found, held.labels, held.parts, source.rule, aims, looks)
        return entry._replace(unfit=_why_unfit(entry, exact or entry, max_drop))

    def add(name: str, graph: bytes) -> None:
        require_parsable(graph, f"The {name} graph of the {role}, {model.architecture},")
        graphs[name], outputs[name] = graph, graph_outputs(graph, held.pixels)
        precisions[name] = judged(outputs[name])

    def fits(graph: bytes) -> bool:
        return judged(graph_outputs(graph, held.pixels)).unfit is None

    add("fp32", to_onnx(WithDistance(model, fitted), source.classes))
    _require_parity(model, held.pixels, outputs["fp32"].logits)
    exact = precisions["fp32"]
    rule = DecisionRule(source.classes, source.good, exact.temperature, exact.threshold, exact.reach)
    if overflows(graphs["fp32"], held.pixels[sampled]):
        log.warning("The network overflows in half precision, so the bundle has no FP16 graph.")
    else:
        add("fp16", to_half(graphs["fp32"]))
    in_float: list[str] = []
    if int8:
        ranges = photos.training_pixels(source, model.preprocess, SAMPLED_IMAGES)
        quantised, in_float = quantise(graphs["fp32"], ranges, held.pixels, fits, max_drop)
        add("int8", quantised)
    if exact.val.warning:
        log.warning("%s", exact.val.warning)

    shared = {"classes": source.classes, "good": source.good, "preprocess": model.preprocess, "familiar": familiar}
    files = {}
    for name, entry in precisions.items():
        own = {"temperature": entry.temperature, "threshold": entry.threshold, "reach": entry.reach}
        files[GRAPHS[name]] = annotated(graphs[name], shared | own)
    if {"int8", "fp16"} <= set(graphs):
        files[HALF_INT8] = to_half_int8(files[GRAPHS["int8"]])
    files |= {CHECKS: _checks(held, outputs), memory.FILE: held.memory.to_bytes(), pyz.NAME: pyz.build_pyz()}
    frame = read_image(source.path(source.split("val")[0]))
    manifest = Manifest(
        network=role,
        classes=source.classes,
        good=source.good,
        preprocess=model.preprocess,
        familiar=familiar,
        selection=source.settings.selection._replace(images=None),
        precisions=precisions,
        cpu_precision=_cpu_precision(frame, model, graphs, precisions),
        files={name: sha256(content) for name, content in files.items()},
        seen=held.seen,
        held_out=held.test_parts,
        architecture=model.architecture,
        kdedge=__version__,
        run=str(source.folder.absolute()),
        summary=source.summary(),
        frame=FrameLayout(list(frame.shape), frame.dtype.name),
        int8_float_layers=in_float,
        has_map=model.has_map,
        good_only=source.record.good_only,
        stress=stress(graphs["fp32"], rule, familiar, held.pixels[sampled], held.labels[sampled]) if rule.good else [],
    )
    with replacing_folder(folder, OWN, last=MANIFEST) as scratch:
        for name, content in files.items():
            write_bytes(scratch / name, content)
        write_json(scratch / MANIFEST, dump(manifest))
    return Bundle(folder)


def require_parsable(graph: bytes, what: str) -> None:
    if problems := compat.problems(graph):
        raise KdedgeError(
            f"{what} is beyond what TensorRT 8.2 on a Jetson Nano parses:\n  " + "\n  ".join(problems[:10])
        )


def require_bundle_folder(folder: Path) -> None:
    require_folder(folder, "bundle", (folder / MANIFEST).is_file())
    require_ungated(folder)
    listed = [*Bundle(folder).files, MANIFEST] if (folder / MANIFEST).is_file() else []
    for name in set(OWN).difference(listed):
        if (folder / name).exists():
            raise KdedgeError(
                f"{folder / name} is not one of this bundle's files, and is in the way. Move it elsewhere."
            )


def _choose(run: Run, network: str | None) -> str:
    if network not in (None, *ROLES):
        raise KdedgeError(f"The network is one of {', '.join(ROLES)}, not {network!r}.")
    role = network or run.best_role()
    why = ", which did better than the student on validation images" if role == "baseline" and not network else ""
    log.info("Exporting the %s%s.", role, why)
    return role


def _checks(held: photos.HeldOut, outputs: dict[str, Output]) -> bytes:
    chosen, content = photos.spread(held.labels, CHECK_IMAGES), io.BytesIO()
    arrays = {"pixels": held.pixels[chosen]}
    for name, output in outputs.items():
        arrays[name], *others = output.at(chosen)
        arrays |= {f"{name}.{field}": each for field, each in zip(Output._fields[1:], others) if each is not None}
    np.savez(content, **arrays)  # type: ignore[arg-type]
    return content.getvalue()


def _require_parity(model: Network, pixels: np.ndarray, logits: np.ndarray) -> None:
    chosen = np.unique(np.linspace(0, len(pixels) - 1, PARITY_IMAGES).astype(int))
    with torch.no_grad():
        expected = torch.cat([model(batch) for batch in torch.tensor(pixels[chosen]).float().split(8)]).numpy()
    worst = float(np.abs(logits[chosen] - expected).max())
    if not worst <= 1e-3 * max(1.0, np.abs(expected).max()):
        raise KdedgeError(f"The ONNX graph disagrees with PyTorch on validation images: logits differ by {worst:.3g}.")


def _why_unfit(entry: Precision, exact: Precision, max_drop: float) -> str | None:
    """Each is judged at the threshold that it will have."""
    own, best = entry.val, exact.val
    losses = {
        "of accuracy": best.accuracy - own.accuracy,
        "to false rejects": 100 * (own.false_rejects - best.false_rejects) / max(1, best.good),
        "to its Brier score": 50 * ((own.error or 0) - (best.error or 0)),  # an answer that flips costs 2
    }
    for what, points in losses.items():
        if points > max_drop:
            return f"It loses {points:.1f} points {what} on validation images, and the limit is {max_drop:g}."
    added = own.escapes - best.escapes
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
