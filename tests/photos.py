"""Generated photos of parts: a good one is plain, and a defective one is striped."""

import zlib

import cv2
import numpy as np


def photo(seed, defect=False, size=(48, 48)):
    random = np.random.default_rng(seed)
    frame = cv2.resize(random.uniform(90, 150, (8, 8)), size) + random.normal(0, 4, size[::-1])
    if defect:
        frame[np.arange(size[1]) // max(1, size[1] // 8) % 2 == 0] -= 70
    return frame.clip(0, 255).astype(np.uint8)


def save(path, frame, *flags):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(cv2.imencode(path.suffix.lower(), frame, flags)[1].tobytes())
    return path


def write_class(folder, count, defect=False, start=0, **shape):
    """Each photo differs by its folder's last two names and its number."""
    for number in range(start, start + count):
        seed = [zlib.crc32("/".join(folder.parts[-2:]).encode()), number]
        save(folder / f"{number:03}.png", photo(seed, defect, **shape))


def write_parts(root, classes=("defect", "good"), **counts):
    """`counts` is the number of photos of each class in each split. The first class is the striped one."""
    for split, count in counts.items():
        for name in classes:
            write_class(root / split / name, count, name == classes[0])
    return root


def flags(settings):
    return [text for name, value in settings.items() for text in ("--" + name.replace("_", "-"), str(value))]
