"""Strangers that are accepted, good parts that are flagged, what the checks cost, and when drift is told.

python bench/familiar.py RUN_OR_BUNDLE... [--split val] [--precision fp16|int8]

Each model's strangers include the other models' photos. A run is exported first. `--split val` stores nothing.
"""

import argparse
import json
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path
from statistics import median
from time import process_time
from typing import Any

import cv2
import numpy as np
from record import store

from kdedge import Classifier
from kdedge.edge.backends.onnx_backend import OnnxBackend
from kdedge.edge.bundle import Bundle
from kdedge.edge.classifier import Prepared
from kdedge.edge.decision import Output
from kdedge.edge.drift import Band, Monitor, Signals, bands_of, signals_of
from kdedge.edge.familiar import look_of
from kdedge.edge.images.decode import read_image
from kdedge.edge.images.pixels import to_pixels
from kdedge.export import export
from kdedge.models.graph import to_onnx
from kdedge.runs.run import Run, is_run

EACH = 100  # strangers of one kind
STEADY = 100_000  # frames
BLURS = (0, 0.3, 0.4, 0.5, 0.6, 0.8, 1, 1.25, 1.5, 2)  # input pixels
STEP = 500  # frames at each of those
DEFECTS = 0.05  # of a simulated line's parts
Random = np.random.Generator


def noise(frame: np.ndarray, random: Random) -> np.ndarray:
    """As bright and as contrasty as the part, and coarse enough to survive the resize."""
    side = int(random.integers(40, 160))
    grains = cv2.resize(random.standard_normal((side, side), np.float32), frame.shape[1::-1])
    return _like(frame, grains)


def belt(frame: np.ndarray, random: Random) -> np.ndarray:
    """Slats of any pitch and direction, with some wear."""
    down, across = np.mgrid[0:1:200j, 0:1:200j]
    angle = random.choice([0, np.pi / 2, random.uniform(0, np.pi)])
    wave = np.sin(random.uniform(3, 25) * 2 * np.pi * (down * np.cos(angle) + across * np.sin(angle)))
    slats = (wave > random.uniform(-0.9, 0.5)) + 0.1 * random.standard_normal(wave.shape)
    return _like(frame, cv2.resize(np.float32(slats), frame.shape[1::-1]))


def _like(frame: np.ndarray, pattern: np.ndarray) -> np.ndarray:
    mean, deviation = (each.ravel() for each in cv2.meanStdDev(frame))
    pattern = (pattern - pattern.mean()) / pattern.std()
    return cv2.merge([np.uint8((m + d * pattern).clip(0, 255)) for m, d in zip(mean.tolist(), deviation.tolist())])


def half_out_of_view(frame: np.ndarray, random: Random) -> np.ndarray:
    """Moved to one side, with a plain belt behind it."""
    down, across = np.array([(1, 0), (-1, 0), (0, 1), (0, -1)][random.integers(4)]) * frame.shape[:2] // 2
    behind = np.array(cv2.mean(frame)) * random.uniform(0.3, 1.1)
    move = np.float32([[1, 0, across], [0, 1, down]])
    return cv2.warpAffine(frame, move, frame.shape[1::-1], flags=cv2.INTER_NEAREST, borderValue=behind.tolist())


def heavy_blur(frame: np.ndarray, _: Random) -> np.ndarray:
    """A Gaussian of 2% of the frame's side."""
    return cv2.GaussianBlur(frame, (0, 0), 0.02 * (frame.shape[0] * frame.shape[1]) ** 0.5)


def in_format_of(frame: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Or the format alone would give it away."""
    if other.ndim != frame.ndim:
        other = cv2.cvtColor(other, cv2.COLOR_GRAY2BGR if frame.ndim == 3 else cv2.COLOR_BGR2GRAY)
    return cv2.resize(other, frame.shape[1::-1], interpolation=cv2.INTER_AREA)


def strangers(classifier: Classifier, good: list[np.ndarray], others: list[np.ndarray]) -> dict[str, Any]:
    kinds: dict[str, Callable] = {make.__name__: make for make in (noise, belt, half_out_of_view, heavy_blur)}
    if others:
        kinds["other_products"] = lambda frame, random: in_format_of(frame, others[random.integers(len(others))])
    random, accepted, by_score = np.random.default_rng(0), {}, []
    for name, make in kinds.items():
        answers = [classifier.predict(make(good[at], random), "bgr") for at in random.integers(len(good), size=EACH)]
        accepted[name] = percent(each.accepted for each in answers)
        by_score += [each.not_good <= classifier.threshold for each in answers]
    return accepted | {"all": np.mean(list(accepted.values())), "all_by_score_alone": percent(by_score)}


def flagged(classifier: Classifier, frames: Iterable[np.ndarray]) -> float:
    return percent(classifier.predict(frame, "bgr").reason for frame in frames)


def cost(bundle: Bundle, run: Run, frames: list[np.ndarray]) -> dict[str, float]:
    """CPU time against the same network with no check and no drift signal at all, in turns.

    Both are loaded several times, as two loadings of one graph can differ by more than the checks cost.
    """
    graph = to_onnx(run.network(bundle.manifest.network), run.classes)

    def one_loading() -> list[tuple[float, float]]:
        bare, classifier = OnnxBackend(graph, threads=1), Classifier(bundle.folder, precision="fp32", threads=1)
        ways = (
            lambda frame: classifier.rule(bare.infer(to_pixels(frame, bundle.preprocess))),
            lambda frame: classifier.predict(frame, "bgr"),
        )
        return [tuple(map(milliseconds, ways)) for _ in range(10)]

    def milliseconds(way: Callable) -> float:
        way(frames[-1])  # the other way has emptied the caches
        started = process_time()
        for frame in frames:
            way(frame)
        return 1000 * (process_time() - started) / len(frames)

    bare_ms, checked_ms = np.concatenate([one_loading() for _ in range(8)]).T
    added = 100 * (median(checked_ms / bare_ms) - 1)
    return {"bare_ms": median(bare_ms), "checked_ms": median(checked_ms), "added_percent": added}


def drift(classifier: Classifier, frames: list[np.ndarray], good: np.ndarray, parts: int) -> dict[str, Any]:
    """A line draws its parts from these frames. Each is run once for each blur, and its signals are then replayed."""
    random, familiar = np.random.default_rng(0), classifier.bundle.manifest.familiar
    sharp = [to_pixels(frame, classifier.bundle.preprocess) for frame in frames]
    chances = np.where(good, (1 - DEFECTS) / good.sum(), DEFECTS / (~good).sum())

    def seen(pixels: np.ndarray, blur: float) -> tuple[Signals, bool]:
        pixels = np.stack([cv2.GaussianBlur(plane, (0, 0), blur) for plane in pixels]) if blur else pixels
        look, output = look_of(pixels), classifier.infer(pixels)
        prediction = classifier.decide(output, Prepared(pixels, familiar.reason(pixels, look), look, (0, 0, 1, 1)))
        return signals_of(look, output, prediction), bool(classifier.rule(Output(output.logits)).accepted)

    signals, by_score = zip(*(zip(*(seen(pixels, blur) for pixels in sharp)) for blur in BLURS))
    escapes = [percent(not each.rejects for each, fine in zip(step, good) if not fine) for step in signals]
    unchecked = [percent(np.array(step)[~good]) for step in by_score]

    def alarms(bands: dict[str, Band], steps: Iterable[int], count: int) -> Iterable[tuple[int, dict[str, str]]]:
        monitor = Monitor(bands)
        for step in steps:
            for index in random.choice(len(frames), count, p=chances).tolist():
                monitor.add(signals[step][index])
                if raised := monitor.drift().alarms:
                    yield step, raised

    figures: dict[str, Any] = {"blurs": BLURS, "escapes": escapes, "escapes_by_score_alone": unchecked}
    gated = bands_of(signals[0], good.tolist(), parts)
    for name, bands in (("gated", gated), ("validation", classifier.bundle.precision(classifier.precision).usual)):
        steady = [list(raised) for _, raised in alarms(bands, [0], STEADY)]
        step, raised = next(iter(alarms(bands, range(len(BLURS)), STEP)), (-1, {}))
        figures[name] = {
            "steady_frames_with_alarm": len(steady),
            "steady_signals": sorted(set().union(*steady)),
            "alarm_at_blur": BLURS[step] if raised else None,
            "alarm_signals": list(raised),
            "most_escapes_until_alarm": max(escapes[: step + 1] if raised else escapes),
        }
    return figures


def percent(flags: Iterable[Any]) -> float:
    return 100 * float(np.mean([bool(flag) for flag in flags]))


def measure(classifiers: list[Classifier], split: str) -> None:
    runs = [Run(classifier.bundle.manifest.run) for classifier in classifiers]
    photos = [[read_image(run.path(sample)) for sample in run.split(split)] for run in runs]
    for classifier, run, frames in zip(classifiers, runs, photos):
        is_good = ~run.rule.defective(run.labels(split))
        good, defects = ([frames[at] for at in np.flatnonzero(chosen)] for chosen in (is_good, ~is_good))
        others = [frame for each, own in zip(runs, photos) if each.root != run.root for frame in own]
        figures = {
            "architecture": classifier.bundle.manifest.architecture,
            "input": classifier.bundle.preprocess.size,
            "good_images": len(good),
            "strangers_accepted": strangers(classifier, good, others),
            "flagged": {
                "good": flagged(classifier, good),
                "good_dimmer": flagged(classifier, (cv2.convertScaleAbs(frame, alpha=0.85) for frame in good)),
                "defects": flagged(classifier, defects),
            },
        }
        if classifier.precision == "fp32":
            figures["time"] = cost(classifier.bundle, run, frames[:: 1 + len(frames) // 12])
            figures["drift"] = drift(classifier, frames, is_good, len({each.part for each in run.split(split)}))
        case = f"{run.root.name}, {classifier.precision}"
        store("familiar", case, figures) if split == "test" else print(case, json.dumps(figures))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--split", choices=("val", "test"), default="test")
    parser.add_argument("--precision", default="fp32")
    args = parser.parse_args()
    cv2.setNumThreads(1)
    with tempfile.TemporaryDirectory() as scratch:
        bundles = [
            export(path, Path(scratch, str(at)), int8=args.precision == "int8").folder if is_run(path) else path
            for at, path in enumerate(args.models)
        ]
        measure([Classifier(bundle, precision=args.precision, threads=1) for bundle in bundles], args.split)


if __name__ == "__main__":
    main()
