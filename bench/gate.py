"""The gate's own cost: its overhead on each frame, and how much memory a soak gains.

python bench/gate.py BUNDLE DATA [--only overhead|soak]
"""

import argparse
from itertools import cycle, islice
from statistics import median
from time import perf_counter
from types import SimpleNamespace
from typing import Any

from record import store

from kdedge import Classifier
from kdedge.bench import Limits, bench
from kdedge.bench.evaluation import Evaluation
from kdedge.bench.timing import Timing
from kdedge.edge.images.items import Selection


def overhead(args: argparse.Namespace) -> dict[str, Any]:
    """What the gate spends between frames, plus what it adds inside one, which is all that it times of an idle model.

    The difference from a bare `predict` loop is given too, but a machine's drift is larger than the overhead.
    """
    classifier = Classifier(args.bundle, threads=args.threads)
    evaluation = Evaluation(classifier, args.data, Selection(), classifier.classes)
    evaluation.run()
    frames = evaluation.frames
    prepared, decided = classifier.prepare(frames[0], "bgr"), classifier.predict(frames[0], "bgr")
    idle = SimpleNamespace(prepare=lambda *_: prepared, infer=lambda _: None, decide=lambda *_: decided)

    def timed(model: Any, seconds: float) -> tuple[float, float, int]:
        timing, started = Timing(Limits()), perf_counter()
        timing.run(model, frames, seconds)
        count = timing.latency.count
        return 1e6 * (perf_counter() - started) / count, 1000 * timing.latency.total / count, count

    between, gated, bare = [], [], []
    for _ in range(args.rounds):
        wall, latency, count = timed(classifier, 3.0)
        started = perf_counter()
        for frame in islice(cycle(frames), count):
            classifier.predict(frame, "bgr")
        bare.append(1e6 * (perf_counter() - started) / count)
        gated.append(wall)
        between.append(wall - latency)
    inside = timed(idle, 0.2)[1]
    return {
        "frame_us": median(bare),
        "gated_frame_us": median(gated),
        "between_frames_us": median(between),
        "inside_frame_us": inside,
        "overhead_percent": 100 * (median(between) + inside) / median(bare),
    }


def soak(args: argparse.Namespace) -> dict[str, Any]:
    """Resident memory, from the first reading to the highest."""
    timing = bench(args.bundle, args.data, duration=args.seconds, threads=args.threads)["timing"]
    memory = [point["memory_mb"] for point in timing["timeline"]]
    return {
        "seconds": timing["seconds"],
        "frames": timing["frames"],
        "first_mb": memory[0],
        "growth_mb": max(memory) - memory[0],
    }


def main() -> None:
    halves = {"overhead": overhead, "soak": soak}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundle")
    parser.add_argument("data")
    parser.add_argument("--only", choices=halves)
    parser.add_argument("--rounds", type=int, default=5, help="of the overhead, six seconds each")
    parser.add_argument("--seconds", type=float, default=600, help="of the soak")
    parser.add_argument("--threads", type=int)
    args = parser.parse_args()
    manifest = Classifier(args.bundle).bundle.manifest
    setting = {"threads": args.threads} | {
        "architecture": manifest.architecture,
        "preprocess": manifest.preprocess._asdict(),
    }
    for name in [args.only] if args.only else halves:
        store("gate", name, halves[name](args) | setting)


if __name__ == "__main__":
    main()
