"""A TIFF's tags, and the layouts that OpenCV cannot read, or reads wrongly and without a word."""

import struct
from typing import Dict, List

TIFF, BIG_TIFF = (b"II*\0", b"MM\0*"), (b"II+\0", b"MM\0+")
SUBFILE, WIDTH, HEIGHT, BITS, COMPRESSION, PHOTOMETRIC = 254, 256, 257, 258, 259, 262
SAMPLES, PLANAR, EXTRA_SAMPLES = 277, 284, 338
WHITE_IS_ZERO, GREY, RGB, PALETTE, CMYK, YCBCR = 0, 1, 2, 3, 5, 6
UNASSOCIATED_ALPHA = 2
_READABLE = (1, 2, 3, 4, 5, 7, 8, 32773, 32946)  # none, fax, LZW, JPEG, Deflate and PackBits
_COMPRESSIONS = {6: "old-style JPEG", 34712: "JPEG 2000", 34925: "LZMA", 50000: "Zstandard", 50001: "WebP"}
_MAX_PAGES = 32  # more than a pyramid of previews has
Tags = Dict[int, int]


def unsupported(what: str) -> ValueError:
    return ValueError(f"{what} is unsupported. Save each picture as a PNG of its own")


def main_page(content: bytes) -> Tags:
    """Raises ValueError for a layout that is refused."""
    first, *others = _pages(content)
    if first.get(SUBFILE, 0) & 1 or any(not page.get(SUBFILE, 0) & 1 for page in others):  # bit 0 marks a preview
        raise unsupported("a TIFF with several pages")
    bits, samples, compression = (first.get(tag, 1) for tag in (BITS, SAMPLES, COMPRESSION))
    colours, planes = first.get(PHOTOMETRIC, GREY), samples > 1 and first.get(PLANAR) == 2
    grey, deep = colours in (WHITE_IS_ZERO, GREY), bits > 8
    layouts = [
        (compression not in _READABLE, f"{_COMPRESSIONS.get(compression, f'type {compression}')} compression"),
        (1 < bits < 8, "so few bits"),
        (not grey and colours not in (RGB, PALETTE, CMYK, YCBCR), "Lab, raw or other special colours"),
        (planes and (deep or grey), "separate planes"),
        (deep and colours == WHITE_IS_ZERO, "white as zero"),
        (deep and colours in (PALETTE, CMYK, YCBCR), "palette, CMYK or YCbCr colours"),
        (grey and samples > (1 if deep else 2), "channels beside the grey one"),
    ]
    for refused, words in layouts:
        if refused:
            raise unsupported(f"{bits}-bit TIFF with {words}")
    return first


def _pages(content: bytes) -> List[Tags]:
    """Each page's tags, with the first value of each."""
    order = "<" if content.startswith(b"II") else ">"
    pages: List[Tags] = []
    (start,) = struct.unpack_from(order + "I", content, 4)
    while not pages or (start and len(pages) < _MAX_PAGES):
        end = start + 2 + 12 * struct.unpack_from(order + "H", content, start)[0]
        tags = {}
        for at in range(start + 2, end, 12):
            tag, kind, count, place = struct.unpack_from(order + "HHII", content, at)
            elsewhere = tag == BITS and count > 2
            tags[tag] = struct.unpack_from(
                order + ("H" if kind == 3 else "I"), content, place if elsewhere else at + 8
            )[0]
        pages.append(tags)
        (start,) = struct.unpack_from(order + "I", content, end)
    return pages
