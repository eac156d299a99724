"""Frame to decision, one frame at a time: `Classifier.predict` beside its peers, in one run.

python bench/frames.py RUN... [--whole RUN...] [--anomalib FOLDER] [--large] [--case NAME]

The runs are of one data set. --whole takes whole networks trained alone, whose inputs the hand-tuned peer also gets.
--anomalib takes what `anomalib_peers.py --export` wrote. It needs `pip install ".[peers]"`.

Each peer gets its best runtime, precision and number of threads, and the frame already decoded, in the form that it
likes best. Time does not depend on the weights, so only anomalib's peers are trained.
"""

import argparse
import os
import tempfile
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import onnxruntime
import openvino
import timm
import torch
from onnxruntime import quantization
from PIL import Image
from record import store
from torchvision import transforms

from kdedge import Classifier
from kdedge.edge.backends.onnx_backend import fastest_backend
from kdedge.edge.bundle import GRAPHS
from kdedge.edge.familiar import look_of
from kdedge.edge.images.decode import read_image
from kdedge.edge.images.pixels import Preprocess, to_pixels
from kdedge.edge.stopwatch import median_ms
from kdedge.export import export
from kdedge.models.distance import WithDistance
from kdedge.models.graph import to_onnx
from kdedge.models.network import TIMM_NAMES, build
from kdedge.runs.run import Run

SIDE, FINE = 224, 1024
LARGE = {"5 MP": (2448, 2048), "12 MP": (4096, 3000)}
THREADS = sorted({1, os.cpu_count() or 1})
Infer = Callable[[np.ndarray], Any]
Prepare = Callable[[np.ndarray], Callable[[], Any]]  # from a frame to the call that decides it
Variants = Iterator[tuple[str, Prepare]]


def on_onnxruntime(graph: Path, name: str = "onnxruntime") -> Iterator[tuple[str, Infer]]:
    for threads in THREADS:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        loaded = onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
        feed = loaded.get_inputs()[0].name
        yield (
            f"{name}, {threads} threads",
            lambda pixels, run=loaded.run, feed=feed: run(None, {feed: pixels})[0].argmax(),
        )


def on_openvino(graph: Path, shape: tuple[int, ...]) -> Iterator[tuple[str, Infer]]:
    model = openvino.Core().read_model(graph)
    model.reshape(list(shape))
    for threads, precision in ((threads, precision) for threads in THREADS for precision in ("f32", "bf16")):
        config = {
            "PERFORMANCE_HINT": "LATENCY",
            "INFERENCE_NUM_THREADS": threads,
            "INFERENCE_PRECISION_HINT": precision,
        }
        request = openvino.Core().compile_model(model, "CPU", config).create_infer_request()
        infer = partial(request.infer, share_inputs=True, share_outputs=True)
        yield f"openvino {precision}, {threads} threads", lambda pixels, infer=infer: infer([pixels])[0].argmax()


def in_int8(graph: Path, shape: tuple[int, ...]) -> Path:
    feeds = iter([{"pixels": np.random.default_rng(0).uniform(0, 255, shape).astype(np.float32)}])
    reader, coarse = type("Reader", (), {"get_next": lambda _: next(feeds, None)})(), graph.with_suffix(".int8.onnx")
    quantization.quantize_static(graph, coarse, reader, per_channel=True, activation_type=quantization.QuantType.QUInt8)
    return coarse


def tuned(graph: Path, preprocess: Preprocess, int8: bool = False) -> Variants:
    """With kdedge's own resize, and the normalisation left to the graph."""
    shape = (1, preprocess.channels, preprocess.height, preprocess.width)
    runtimes = [*on_onnxruntime(graph), *on_openvino(graph, shape)]
    for name, infer in [*runtimes, *(on_onnxruntime(in_int8(graph, shape), "onnxruntime int8") if int8 else ())]:
        yield name, lambda frame, infer=infer: lambda: infer(to_pixels(frame, preprocess)[None].astype(np.float32))


def network(architecture: str, preprocess: Preprocess, folder: Path, int8: bool = False) -> Variants:
    graph = folder / f"{architecture}{preprocess.size}.onnx"
    graph.write_bytes(to_onnx(build(architecture, 2, preprocess, pretrained=True), "ab"))
    return tuned(graph, preprocess, int8)


def only(runtime: str, variants: Variants) -> Variants:
    return (each for each in variants if each[0].startswith(runtime))


def written(model: torch.nn.Module, graph: Path) -> Path:
    example = (torch.zeros(1, 3, SIDE, SIDE),)
    torch.onnx.export(model.eval(), example, graph, input_names=["pixels"], opset_version=17, dynamo=False)
    return graph


def stock(folder: Path) -> Variants:
    """torchvision's transforms on a Pillow image, then ONNX Runtime."""
    graph = written(timm.create_model(TIMM_NAMES["mobilenet_v3_small"], num_classes=2), folder / "stock.onnx")
    normalise = transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
    steps = transforms.Compose([transforms.Resize((SIDE, SIDE)), transforms.ToTensor(), normalise])

    def prepare(infer: Infer, frame: np.ndarray) -> Callable[[], Any]:
        image = Image.fromarray(frame).convert("RGB")
        return lambda: infer(steps(image)[None].numpy())

    return ((name, partial(prepare, infer)) for name, infer in on_onnxruntime(graph))


def yolo(folder: Path) -> Variants:
    os.environ["YOLO_OFFLINE"] = "true"  # or its import looks for a network
    from ultralytics.nn.tasks import ClassificationModel

    model = ClassificationModel("yolov8n-cls.yaml", nc=2, verbose=False).fuse(verbose=False)
    model.model[-1].export = True
    return tuned(written(model, folder / "yolo.onnx"), Preprocess(SIDE, SIDE, 3))


def ours(run: Run, folder: Path) -> Variants:
    classifier = Classifier(export(run.folder, folder, "student").folder)
    yield "defaults", lambda frame: partial(classifier.predict, frame, "bgr")


def enlarged(run: Run, frame: np.ndarray) -> list[tuple[str, Prepare]]:
    """The student's graph at an input for small defects, with the resize and the measures that the checks take."""
    student = run.network("student")
    student.preprocess = preprocess = student.preprocess._replace(width=FINE, height=FINE)
    pixels = np.stack([to_pixels(frame[::step], preprocess) for step in (1, -1)])
    backend = fastest_backend(to_onnx(WithDistance(student, pixels), run.classes))

    def decide(frame: np.ndarray) -> Any:
        pixels = to_pixels(frame, preprocess)
        return look_of(pixels), run.rule(backend.infer(pixels))

    return [("defaults", lambda frame: partial(decide, frame))]


def timed(entrants: dict[str, list[tuple[str, Prepare]]], frame: np.ndarray) -> dict[str, Any]:
    """Each entrant's fastest variant. Short rounds find it, so that the rounds that count are close in time."""
    best = {}
    for name, variants in entrants.items():
        times = median_ms([prepare(frame) for _, prepare in variants], rounds=3, seconds=0.05)
        best[name] = variants[int(np.argmin(times))]
    times = median_ms([prepare(frame) for _, prepare in best.values()], rounds=5, seconds=0.15)
    return {name: {"ms": ms, "on": variant} for (name, (variant, _)), ms in zip(best.items(), times)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", type=Run, nargs="+")
    parser.add_argument("--whole", type=Run, nargs="*", default=[])
    parser.add_argument("--anomalib", type=Path)
    parser.add_argument("--large", action="store_true", help="time frames of 5 and 12 megapixels too")
    parser.add_argument("--case", help="the name to store the figures under (default: the data's)")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)  # more only fight with ONNX Runtime's
    first = args.runs[0]
    usual = Preprocess(SIDE, SIDE, first.student_input.channels)
    students = {f"kdedge, {run.folder.name}": run for run in args.runs}
    alone = {f"hand-tuned, {run.student_input.size}": run for run in args.whole}
    inputs = {f"hand-tuned, {usual.size}": usual} | {name: run.student_input for name, run in alone.items()}
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        found = {name: ours(run, folder / name) for name, run in students.items()}
        found |= {name: network("mobilenet_v3_small", each, folder, int8=True) for name, each in inputs.items()}
        found |= {"stock": stock(folder), "YOLOv8n-cls": yolo(folder)}
        found["ResNet50"] = only("onnxruntime", network("resnet50", usual, folder))
        found["ResNet50, OpenVINO"] = only("openvino", network("resnet50", usual, folder))
        for name, run in students.items():  # the graph that `ours` exports, with no check and no decision
            found[f"{name}, OpenVINO"] = only("openvino", tuned(folder / name / GRAPHS["fp32"], run.student_input))
        for graph in sorted(args.anomalib.rglob("*.onnx")) if args.anomalib else ():
            found[graph.stem] = tuned(graph, Preprocess(256, 256, 3))
        entrants = {name: list(variants) for name, variants in found.items()}
    photo = read_image(first.path(first.split("val")[0]))
    figures = {"own": timed(entrants, cv2.resize(photo, first.record.familiar.formats.usual))}
    for name, run in (students | alone).items():
        student = run.summary().student
        figures["own"][name] |= {"input": student.input, "val_auc": student.val_auc, "test_auc": student.test_auc}
    rivals = {name: entrants[name] for name in (*students, f"hand-tuned, {usual.size}")}
    for label, size in LARGE.items() if args.large else ():
        frame = cv2.resize(photo, size)
        forms = {"mono": frame, "colour": cv2.merge([frame] * 3), "16-bit": frame * np.uint16(257)}
        figures |= {f"{label} {form}": timed(rivals, each) for form, each in forms.items()}
    if args.large:
        frame = cv2.resize(photo, (FINE, FINE))
        fine = {name: enlarged(run, frame) for name, run in students.items()}
        figures[f"input of {FINE}"] = timed(fine | {"ResNet50": entrants["ResNet50"]}, frame)
    store("frames", args.case or first.source.name, figures)


if __name__ == "__main__":
    main()
