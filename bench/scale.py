"""Time and memory of each command, on small and large generated inputs.

python bench/scale.py WORK [--only audit|epoch|commands|gate] [--bundle BUNDLE]
"""

import argparse
import resource
import shutil
import struct
import subprocess
import sys
import time
import zlib
from pathlib import Path
from statistics import fmean
from typing import Any

import cv2
import numpy as np
from record import store

from kdedge.edge.bundle import MANIFEST
from kdedge.edge.parts import memory
from kdedge.edge.parts.grouping import Photo, find_parts
from kdedge.edge.parts.signature import thumbnail
from kdedge.files import read_json, sha256, write_json
from kdedge.runs.run import Run

KDEDGE = [sys.executable, "-m", "kdedge"]


def generated(folder: Path, count: int, classes: int, size: tuple[int, int] = (32, 32)) -> Path:
    """Colour JPEGs, of which one in fifty is the one before it saved again at another quality."""
    random = np.random.default_rng(0)
    for number in range(0 if folder.exists() else count):
        if number % 50 != 1:
            label = number % classes
            frame = cv2.resize(random.integers(0, 150, (16, 16, 3), np.uint8) + np.uint8(label * 100 // classes), size)
        (folder / f"class{label}").mkdir(parents=True, exist_ok=True)
        cv2.imwrite(
            str(folder / f"class{label}" / f"{number}.jpg"), frame, [cv2.IMWRITE_JPEG_QUALITY, 95 + number % 2 * 3]
        )
    return folder


def measured(*command: Any, code: int = 0) -> dict[str, float]:
    """Wall time, CPU time, and the most memory held apart from the file cache."""
    started, spent, most = time.perf_counter(), children_seconds(), 0
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            lines = Path(f"/proc/{process.pid}/status").read_text().splitlines()
            most = max([most, *(int(line.split()[1]) for line in lines if line.startswith("RssAnon"))])
            time.sleep(0.005)
    assert process.returncode == code, command
    seconds = time.perf_counter() - started
    return {"seconds": seconds, "cpu_seconds": children_seconds() - spent, "memory_mb": most / 1024}


def children_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def growth(figures: dict[int, dict[str, float]]) -> dict[Any, Any]:
    small, large = figures.values()
    return figures | {"growth": {name: large[name] / small[name] for name in small}}


def audit(args: argparse.Namespace) -> dict[Any, Any]:
    return growth({n: measured(*KDEDGE, "audit", generated(args.work / str(n), n, 100)) for n in (6_000, 60_000)})


def epoch(args: argparse.Namespace) -> dict[Any, Any]:
    figures = {}
    for count in (6_000, 60_000):
        data, run = generated(args.work / str(count), count, 100), args.work / f"run{count}"
        options = "--overwrite --no-baseline --size 32 --epochs 1 --teacher-epochs 1 --freeze 0 --teacher-freeze 0"
        figures[count] = measured(
            *KDEDGE, "distill", data, "-o", run, "--teacher=mobilenet_v3_small", "--batch-size=128", *options.split()
        )
        figures[count]["epoch_seconds"] = Run(run).history("student")[0]["seconds"]
    return growth(figures)


def commands(args: argparse.Namespace) -> dict[Any, Any]:
    """The best of three for each."""
    tiny, large = generated(args.work / "20", 20, 2, (300, 300)), generated(args.work / "12mp", 20, 2, (4000, 3000))
    header = b"IHDR" + struct.pack(">IIBBBBB", 60_000, 60_000, 8, 0, 0, 0, 0)
    huge = args.work / "huge.png"
    huge.write_bytes(
        b"\x89PNG\r\n\x1a\n\0\0\0\x0d" + header + struct.pack(">I", zlib.crc32(header)) + b"\0\0\0\0IEND\xaeB`\x82"
    )
    script = "import sys; from kdedge import Classifier; Classifier(sys.argv[1]).predict(sys.argv[2])"
    cases = {"--help": [*KDEDGE, "--help"], "audit, 20 images": [*KDEDGE, "audit", tiny]}
    cases["audit, 20 12-megapixel images"] = [*KDEDGE, "audit", large]
    for name, folder in (("300x300", tiny), ("12-megapixel", large)):
        image = folder / "class0" / "0.jpg"
        cases[f"predict, one {name} image, CLI"] = [*KDEDGE, "predict", args.bundle, image]
        cases[f"predict, one {name} image, kdedge.pyz"] = [
            sys.executable,
            args.bundle / "kdedge.pyz",
            "predict",
            args.bundle,
            image,
        ]
        cases[f"predict, one {name} image, Python"] = [sys.executable, "-c", script, args.bundle, image]
        cases[f"predict, 20 {name} images, CLI"] = [*KDEDGE, "predict", args.bundle, folder]
    figures = {
        name: min((measured(*case) for _ in range(3)), key=lambda each: each["seconds"]) for name, case in cases.items()
    }
    capped = ["prlimit", f"--as={2**30}", *KDEDGE, "predict", args.bundle, huge]
    return figures | {"refusing a 60,000x60,000 header under a 1 GB cap": measured(*capped, code=2)}


def part(number: int) -> np.ndarray:
    return cv2.resize(np.random.default_rng(number).integers(60, 200, (40, 40), np.uint8), (168, 168))


def write_gate_case(folder: Path, bundle: Path, count: int) -> None:
    """A bundle that has seen `count` parts, and as many images. One in fifty is a seen part, mirrored."""
    manifest = read_json(shutil.copytree(bundle, folder / "bundle") / MANIFEST)
    seen, thumbnails = zip(*((Photo.of(each, "", None), thumbnail(each)) for each in map(part, range(count))))
    likeness = find_parts(seen, np.array(thumbnails)).likeness
    likeness = likeness._replace(closest=dict.fromkeys(manifest["classes"], likeness.closest[""]))
    names = [f"train/{number}.png" for number in range(count)]
    content = memory.Memory(likeness=likeness).including(np.array(thumbnails), names).to_bytes()
    (folder / "bundle" / memory.FILE).write_bytes(content)
    manifest["files"][memory.FILE] = sha256(content)
    manifest["seen"] |= {"pixels": [each.pixel_hash for each in seen], "files": [sha256(n.encode()) for n in names]}
    write_json(folder / "bundle" / MANIFEST, manifest)
    for number in range(count):
        path = folder / "data" / manifest["classes"][number % 2] / f"{number}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        cv2.imwrite(str(path), part(count + number) if number % 50 else part(number)[::-1])


def gate(args: argparse.Namespace) -> dict[Any, Any]:
    """The small gate runs three times before the large one and three times after, as the machine's load varies."""
    rounds: dict[int, list[dict[str, float]]] = {5_000: [], 50_000: []}
    for count in rounds:
        if not (args.work / f"gate{count}").exists():
            write_gate_case(args.work / f"gate{count}", args.bundle, count)
    for count in (*[5_000] * 3, 50_000, *[5_000] * 3):
        bundle, data, report = (args.work / f"gate{count}" / name for name in ("bundle", "data", "report.json"))
        figures = measured(*KDEDGE, "bench", bundle, data, "--duration=0.01", "--threads=1", "--report", report)
        size = sum((bundle / name).stat().st_size for name in (memory.FILE, MANIFEST))
        figures |= {"left_out": read_json(report)["left_out"]["seen"], "bytes_for_a_seen_photo": size / count}
        rounds[count].append(figures)
    return growth({n: {name: fmean(each[name] for each in own) for name in own[0]} for n, own in rounds.items()})


def main() -> None:
    parts = {part.__name__: part for part in (audit, epoch, commands, gate)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path, help="a scratch folder")
    parser.add_argument("--only", choices=parts)
    parser.add_argument("--bundle", type=Path, help="needed for `commands` and `gate`")
    args = parser.parse_args()
    for name in [args.only] if args.only else parts:
        store("scale", name, parts[name](args))


if __name__ == "__main__":
    main()
