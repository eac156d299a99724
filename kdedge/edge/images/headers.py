"""An image's size from its header alone, so that a huge one is refused before any memory is spent on it."""

import re
import struct
from typing import Set, Tuple

from kdedge.edge.images.tiff import BIG_TIFF, HEIGHT, TIFF, WIDTH, main_page, unsupported

JPEG, END_OF_JPEG = b"\xff\xd8", b"\xff\xd9"
PROGRESSIVE = 0xC2  # the marker of such a JPEG's frame header
_SCAN = re.compile(b"\xff\xda\0[\x08\x0a\x0c\x0e]")


def claimed_size(content: bytes) -> Tuple[int, int]:
    """Width and height. Raises ValueError, with the cause, for an unsupported or incomplete file."""
    try:
        if content.startswith(JPEG):
            return _jpeg(content)
        if content.startswith(b"\x89PNG"):
            if b"IEND" not in content[-1024:] and b"IEND\xaeB`\x82" not in content:
                raise ValueError("the file is cut short")
            animation = content.find(b"\0\0\0\x08acTL", 0, content.find(b"IDAT"))
            if animation > 0 and struct.unpack_from(">I", content, animation + 8)[0] > 1:
                raise unsupported("a PNG with several frames")
            return struct.unpack_from(">II", content, 16)
        if content.startswith(b"BM"):
            width, height = struct.unpack_from("<HH" if content[14] == 12 else "<ii", content, 18)
            return width, abs(height)
        if content.startswith(TIFF):
            tags = main_page(content)
            return tags[WIDTH], tags[HEIGHT]
        if content.startswith(BIG_TIFF):
            raise unsupported("BigTIFF")
        if content[8:12] == b"WEBP":
            return _webp(content)
    except (struct.error, LookupError):
        raise ValueError("the file is cut short or its header is damaged") from None
    pnm = re.match(rb"P[2356]\s+(\d+)\s+(\d+)", re.sub(rb"#[^\n]*", b"", content[:4096]))
    if pnm:
        return int(pnm.group(1)), int(pnm.group(2))
    raise ValueError("it is not a PNG, JPEG, TIFF, BMP, WebP or PGM/PPM image" if content else "the file is empty")


def first_scan(content: bytes) -> Tuple[int, int]:
    """Where a JPEG's first scan starts, and where its frame header does. A thumbnail's are passed over."""
    at, frame = 2, 0
    while True:
        at = content.find(b"\xff", at)
        if at < 0:
            raise ValueError("the file is cut short")
        marker = content[at + 1]
        if marker == 0xFF:
            at += 1
        elif marker == 0xDA:
            return at, frame
        else:
            if 0xC0 <= marker <= 0xCF and marker not in (0xC4, 0xC8, 0xCC):
                frame = frame or at
            at += 2 + struct.unpack_from(">H", content, at + 2)[0]


def _jpeg(content: bytes) -> Tuple[int, int]:
    scan, frame = first_scan(content)
    progressive = content[frame + 1] == PROGRESSIVE
    # OpenCV makes up the missing part of a cut JPEG and reports success.
    if not frame or content.rfind(END_OF_JPEG) < scan or (progressive and not _all_scans(content, scan)):
        raise ValueError("the file is cut short")
    height, width = struct.unpack_from(">HH", content, frame + 5)
    return width, height


def _all_scans(content: bytes, start: int) -> bool:
    """Whether the scans of a progressive JPEG reach the last bit of the finest detail, in every component."""
    begun: Set[int] = set()
    finished: Set[int] = set()
    for scan in _SCAN.finditer(content, start, content.find(END_OF_JPEG, start)):
        after = scan.end() + 1 + 2 * content[scan.end()]
        components = content[scan.end() + 1 : after : 2]
        begun.update(components)
        if content[after + 1] == 63 and not content[after + 2] & 15:
            finished.update(components)
    return begun == finished


def _webp(content: bytes) -> Tuple[int, int]:
    if content[12:16] == b"VP8X":
        if content[20] & 2:
            raise unsupported("a WebP with several frames")
        return int.from_bytes(content[24:27], "little") + 1, int.from_bytes(content[27:30], "little") + 1
    if content[12:16] == b"VP8L":
        (bits,) = struct.unpack_from("<I", content, 21)
        return (bits & 0x3FFF) + 1, (bits >> 14 & 0x3FFF) + 1
    width, height = struct.unpack_from("<HH", content, 26)
    return width & 0x3FFF, height & 0x3FFF
