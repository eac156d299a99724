"""Frame to decision, one frame at a time: `Classifier.predict` beside its peers, in one run.

python bench/frames.py RUN [--shrunk RUN2 ...]

Each peer gets its best of one thread and all threads, and the frame already decoded, in the form that it likes best.
Time does not depend on the weights, so the peers' networks are untrained.
"""

import argparse
import io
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
from kdedge.edge.images.decode import read_image
from kdedge.edge.images.pixels import Preprocess, to_pixels
from kdedge.edge.stopwatch import median_ms
from kdedge.export import export
from kdedge.models.graph import to_onnx
from kdedge.models.network import TIMM_NAMES, build
from kdedge.records import dump
from kdedge.runs.run import Run

FRAMES = {"300x300": (300, 300), "2448x2048": (2448, 2048)}
THREADS = sorted({1, os.cpu_count() or 1})
Prepare = Callable[[np.ndarray], Callable[[], Any]]  # from a frame to the call that decides it


def session(graph: bytes | str, threads: int) -> Callable[[np.ndarray], int]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    loaded = onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
    return lambda pixels: int(loaded.run(None, {"pixels": pixels})[0].argmax())


def stock(architecture: str, width: int, height: int) -> Iterator[tuple[str, Prepare]]:
    """torchvision's transforms on a Pillow image, then ONNX Runtime."""
    model, graph = timm.create_model(TIMM_NAMES[architecture], num_classes=2).eval(), io.BytesIO()
    example = (torch.zeros(1, 3, height, width),)
    torch.onnx.export(model, example, graph, input_names=["pixels"], opset_version=17, dynamo=False)
    normalise = transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
    steps = transforms.Compose([transforms.Resize((height, width)), transforms.ToTensor(), normalise])
    for threads in THREADS:
        decide = session(graph.getvalue(), threads)
        yield (
            f"onnxruntime, {threads} threads",
            lambda frame, decide=decide: partial(
                lambda image: decide(steps(image)[None].numpy()), Image.fromarray(frame).convert("RGB")
            ),
        )


def hand_tuned(architecture: str, folder: Path, runtimes: bool = True) -> Iterator[tuple[str, Prepare]]:
    """One channel at 224 pixels, with kdedge's own resize and graph, on ONNX Runtime (float and INT8) and OpenVINO."""
    preprocess, exact, coarse = Preprocess(224, 224, 1), folder / "peer.onnx", folder / "peer.int8.onnx"
    exact.write_bytes(to_onnx(build(architecture, 2, preprocess, pretrained=True), "ab"))

    def prepare(decide: Callable[[np.ndarray], int]) -> Prepare:
        return lambda frame: lambda: decide(to_pixels(frame, preprocess)[None].astype(np.float32))

    for threads in THREADS:
        yield f"onnxruntime, {threads} threads", prepare(session(str(exact), threads))
    if not runtimes:
        return
    feeds = iter([{"pixels": np.random.default_rng(0).uniform(0, 255, (1, 1, 224, 224)).astype(np.float32)}])
    reader = type("Reader", (), {"get_next": lambda _: next(feeds, None)})()
    quantization.quantize_static(exact, coarse, reader, per_channel=True, activation_type=quantization.QuantType.QUInt8)
    for threads in THREADS:
        yield f"onnxruntime int8, {threads} threads", prepare(session(str(coarse), threads))
        for precision in ("f32", "bf16"):
            config = {
                "PERFORMANCE_HINT": "LATENCY",
                "INFERENCE_NUM_THREADS": threads,
                "INFERENCE_PRECISION_HINT": precision,
            }
            request = openvino.Core().compile_model(exact, "CPU", config).create_infer_request()
            infer = partial(request.infer, share_inputs=True, share_outputs=True)
            yield (
                f"openvino {precision}, {threads} threads",
                prepare(lambda pixels, infer=infer: int(infer([pixels])[0].argmax())),
            )


def ours(run: Run, folder: Path) -> Iterator[tuple[str, Prepare]]:
    classifier = Classifier(export(run.folder, folder, "student").folder)
    yield "defaults", lambda frame: partial(classifier.predict, frame)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Run, help="a run on mono frames")
    parser.add_argument("--shrunk", type=Run, nargs="*", default=[], help="what `kdedge shrink` made of it")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)  # more only fight with ONNX Runtime's
    run, preprocess, student = args.run, args.run.student_input, args.run.settings.student
    with tempfile.TemporaryDirectory() as scratch:
        entrants = {
            "kdedge": ours(run, Path(scratch, "bundle")),
            "stock, same network and size": stock(student, preprocess.width, preprocess.height),
            "stock, 224": stock("mobilenet_v3_small", 224, 224),
            "hand-tuned, 224": hand_tuned("mobilenet_v3_small", Path(scratch)),
            "teacher, 224": hand_tuned("resnet50", Path(scratch), runtimes=False),
        } | {f"kdedge, {each.folder.name}": ours(each, Path(scratch, each.folder.name)) for each in args.shrunk}
        variants = [(name, variant, prepare) for name, found in entrants.items() for variant, prepare in found]
    photo, figures = read_image(run.path(run.split("val")[0])), {}
    for label, size in FRAMES.items():
        times = median_ms([prepare(cv2.resize(photo, size)) for _, _, prepare in variants], rounds=5, seconds=0.25)
        figures[label] = {
            name: {variant: ms for (owner, variant, _), ms in zip(variants, times) if owner == name}
            for name in entrants
        }
        best = {name: min(found.values()) for name, found in figures[label].items()}
        figures[f"{label}, times as fast"] = {
            own: {peer: best[peer] / best[own] for peer in best if peer != own}
            for own in best
            if own.startswith("kdedge")
        }
    models = {each.folder.name: dump(each.summary().student) for each in (run, *args.shrunk)}
    store("frames", run.source.name, {"models": models, "teacher": dump(run.summary().teacher), **figures})


if __name__ == "__main__":
    main()
