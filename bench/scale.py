"""Time and memory of each command, on small and large generated inputs.

python bench/scale.py WORK [--only audit|epoch|commands] [--bundle BUNDLE]
"""

import argparse
import struct
import subprocess
import sys
import time
import zlib
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from record import store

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
    """Wall time, and the most memory held apart from the file cache."""
    started, most = time.perf_counter(), 0
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            lines = Path(f"/proc/{process.pid}/status").read_text().splitlines()
            most = max([most, *(int(line.split()[1]) for line in lines if line.startswith("RssAnon"))])
            time.sleep(0.005)
    assert process.returncode == code, command
    return {"seconds": time.perf_counter() - started, "memory_mb": most / 1024}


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


def main() -> None:
    parts = {part.__name__: part for part in (audit, epoch, commands)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path, help="a scratch folder")
    parser.add_argument("--only", choices=parts)
    parser.add_argument("--bundle", type=Path, help="needed for `commands`")
    args = parser.parse_args()
    for name in [args.only] if args.only else parts:
        store("scale", name, parts[name](args))


if __name__ == "__main__":
    main()
