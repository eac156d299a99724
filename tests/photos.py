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


def grain(seed, defect=False, size=(96, 96)):
    """A part with a fine texture of its own. A defective one has a dark spot."""
    random = np.random.default_rng([seed, 7])
    texture = cv2.GaussianBlur(random.normal(size=size[::-1]), (0, 0), 2)
    frame = (140 + 25 * texture / texture.std()).clip(0, 255).astype(np.uint8)
    return cv2.circle(frame, random.integers(20, 70, 2).tolist(), 12, 20, -1) if defect else frame


def copy_of(frame, form, seed=0):
    """The same picture in one of the `FORMS` in which it comes again."""
    random = np.random.default_rng(seed)
    if form == "jpeg":
        return cv2.imdecode(cv2.imencode(".jpg", frame, [cv2.IMWRITE_JPEG_QUALITY, int(random.integers(70, 96))])[1], 0)
    if form == "resized":
        scale = random.uniform(1.2, 2)
        return cv2.resize(frame, None, fx=scale, fy=scale)
    if form == "turned":
        return np.ascontiguousarray(np.rot90(frame[:: random.choice([1, -1])], random.integers(1, 4)))
    if form == "mirrored":
        return np.ascontiguousarray(frame[:, ::-1])
    down, across = random.integers(0, 3, 2)
    shifted = np.pad(frame, 1, "edge")[down:, across:][: frame.shape[0], : frame.shape[1]]
    return (shifted + random.normal(0, 3, frame.shape)).clip(0, 255).astype(np.uint8)


FORMS = ("jpeg", "resized", "turned", "mirrored", "noisy and shifted")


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
