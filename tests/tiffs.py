"""Uncompressed TIFFs in layouts that Pillow and OpenCV cannot write."""

import struct

import numpy as np

PHOTOMETRIC, COMPRESSION, BITS, EXTRA_SAMPLES = 262, 259, 258, 338


def tiff(frame, planar=False, stated=None):
    """`frame` is H x W, or H x W x channels in the file's order. `stated` adds or replaces tags."""
    frame = np.atleast_3d(frame)
    height, width, count = frame.shape
    strips = [frame[..., channel].tobytes() for channel in range(count)] if planar else [frame.tobytes()]
    size = len(strips[0])
    tags = {256: [width], 257: [height], BITS: [8 * frame.itemsize] * count, COMPRESSION: [1], 277: [count]}
    tags |= {PHOTOMETRIC: [2 if count > 2 else 1], 278: [height], 284: [1 + planar], 279: [size] * len(strips)}
    tags |= {273: [8 + size * number for number in range(len(strips))]} | (stated or {})
    body, entries = b"".join(strips), b""
    for tag, values in sorted(tags.items()):
        kind, code = (4, "I") if tag in (254, 273, 279) else (3, "H")
        packed = struct.pack(f"<{len(values)}{code}", *values)
        if len(packed) > 4:
            packed, body = struct.pack("<I", 8 + len(body)), body + packed
        entries += struct.pack("<HHI", tag, kind, len(values)) + packed.ljust(4, b"\0")
    return b"II*\0" + struct.pack("<I", 8 + len(body)) + body + struct.pack("<H", len(tags)) + entries + bytes(4)
