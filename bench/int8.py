"""What INT8 costs in accuracy on the test split, and what it does to speed on this CPU.

python bench/int8.py DATA RUN [RUN ...]
"""

import argparse
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
from record import store

from kdedge.data.cache import load_pixels
from kdedge.edge.bundle import GRAPHS
from kdedge.edge.images.decode import read_image
from kdedge.edge.measures import auc
from kdedge.export import export
from kdedge.export.bundling.qdq import Quantiser
from kdedge.models.graph import graph_logits, latencies
from kdedge.runs.run import Run


def measure(folder: Path, data: Path) -> dict[str, Any]:
    """The student's graphs, and beside them plain quantisation of every layer, which the sweep has to beat."""
    run, started = Run(folder), time.perf_counter()
    with tempfile.TemporaryDirectory() as scratch:
        bundle = export(folder, scratch, network="student", int8=True, data=data)
        seconds = time.perf_counter() - started
        graphs = {name: bundle.read(GRAPHS[name]) for name in bundle.precisions}
    preprocess, train, test = bundle.preprocess, run.split("train"), run.split("test")
    plain = Quantiser(graphs["fp32"], load_pixels(data, train[:: 1 + len(train) // 256], preprocess))
    graphs["int8_every_layer"] = plain.graph(plain.layers)
    pixels, labels = load_pixels(data, test, preprocess), np.array([sample.label for sample in test])
    logits = {name: graph_logits(graph, pixels) for name, graph in graphs.items()}
    answers = {name: each.argmax(axis=1) for name, each in logits.items()}
    times = latencies([(graph, preprocess) for graph in graphs.values()], read_image(data / test[0].file))
    return {
        "architecture": bundle.manifest.architecture,
        "input": preprocess.size,
        "test_images": len(test),
        "layers": len(plain.layers),
        "layers_left_in_float": len(bundle.manifest.int8_float_layers),
        "unfit": bundle.precisions["int8"].unfit,
        "export_seconds": round(seconds),
        "graphs": {
            name: {
                "test_accuracy": round(100 * float(np.mean(answer == labels)), 2),
                "test_auc": auc(logits[name], labels, run.rule),
                "answers_changed": int(np.sum(answer != answers["fp32"])),
                "cpu_ms": round(milliseconds, 3),
            }
            for (name, answer), milliseconds in zip(answers.items(), times)
        },
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that the runs were trained on")
    parser.add_argument("runs", type=Path, nargs="+")
    args = parser.parse_args()
    for run in args.runs:
        figures = measure(run, args.data)
        store("int8", str(Path(*run.parts[-2:])), figures)


if __name__ == "__main__":
    main()
