"""An image's size from its header alone, so that a huge one is refused before any memory is spent on it."""

import re
import struct
from typing import Tuple

JPEG = b"\xff\xd8"


def claimed_size(content: bytes) -> Tuple[int, int]:
    """Width and height. Raises ValueError, with the cause, for an unknown format or a file that is cut short."""
    try:
        if content.startswith(JPEG):
            return _jpeg(content)
        if content.startswith(b"\x89PNG"):
            if b"IEND" not in content[-1024:] and b"IEND\xaeB`\x82" not in content:
                raise ValueError("the file is cut short")
            return struct.unpack_from(">II", content, 16)
        if content.startswith(b"BM"):
            width, height = struct.unpack_from("<HH" if content[14] == 12 else "<ii", content, 18)
            return width, abs(height)
        if content[:4] in (b"II*\0", b"MM\0*"):
            return _tiff(content)
        if content[8:12] == b"WEBP":
            return _webp(content)
    except (struct.error, LookupError):
        raise ValueError("the file is cut short or its header is damaged") from None
    pnm = re.match(rb"P[2356]\s+(\d+)\s+(\d+)", re.sub(rb"#[^\n]*", b"", content[:4096]))
    if pnm:
        return int(pnm.group(1)), int(pnm.group(2))
    raise ValueError("it is not a PNG, JPEG, TIFF, BMP, WebP or PGM/PPM image" if content else "the file is empty")


def _jpeg(content: bytes) -> Tuple[int, int]:
    at, size = 2, None
    while True:
        at = content.find(b"\xff", at)
        if at < 0:
            raise ValueError("the file is cut short")
        marker = content[at + 1]
        if marker == 0xFF:
            at += 1
        elif marker == 0xDA:
            # OpenCV paints the missing part of a cut JPEG grey and reports success.
            if size is None or content.rfind(b"\xff\xd9") < at:
                raise ValueError("the file is cut short")
            return size[1], size[0]
        else:
            if 0xC0 <= marker <= 0xCF and marker not in (0xC4, 0xC8, 0xCC):
                size = size or struct.unpack_from(">HH", content, at + 5)
            at += 2 + struct.unpack_from(">H", content, at + 2)[0]


def _tiff(content: bytes) -> Tuple[int, int]:
    order = "<" if content.startswith(b"II") else ">"
    (start,) = struct.unpack_from(order + "I", content, 4)
    (count,) = struct.unpack_from(order + "H", content, start)
    tags = {}
    for at in range(start + 2, start + 2 + 12 * count, 12):
        tag, kind = struct.unpack_from(order + "HH", content, at)
        tags[tag] = struct.unpack_from(order + ("H" if kind == 3 else "I"), content, at + 8)[0]
    return tags[256], tags[257]


def _webp(content: bytes) -> Tuple[int, int]:
    if content[12:16] == b"VP8X":
        return int.from_bytes(content[24:27], "little") + 1, int.from_bytes(content[27:30], "little") + 1
    if content[12:16] == b"VP8L":
        (bits,) = struct.unpack_from("<I", content, 21)
        return (bits & 0x3FFF) + 1, (bits >> 14 & 0x3FFF) + 1
    width, height = struct.unpack_from("<HH", content, 26)
    return width & 0x3FFF, height & 0x3FFF
