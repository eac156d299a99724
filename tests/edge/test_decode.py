"""A file gives its true pixels or a refusal that names the cause, on the workstation and on the Nano."""

import numpy as np
import pytest
from PIL import Image

from kdedge.edge.images.decode import UnreadableImage, decode, pixel_hash
from tests.device import REPO, installed, run
from tests.edge.test_pixels import encoded
from tests.photos import photo
from tests.tiffs import BITS, COMPRESSION, EXTRA_SAMPLES, PHOTOMETRIC, tiff

GREY = photo(0, True, (96, 80))
RGB = np.dstack([GREY, GREY // 2, GREY // 3])
DEEP = np.uint16(257)
IMAGE, PALETTE = Image.fromarray(GREY), Image.fromarray(RGB).quantize()
PADDED = Image.fromarray(np.pad(GREY, 32, constant_values=128))
TURNED = Image.Exif()
TURNED[0x0112] = 6


def pages(kind, **options):
    return encoded(IMAGE, kind, save_all=True, append_images=[Image.fromarray(GREY[::-1])], **options)


def with_preview():
    preview = IMAGE.resize((24, 20))
    preview.encoderinfo = {"tiffinfo": {254: 1}}
    return encoded(IMAGE, "TIFF", save_all=True, append_images=[preview])


def halved(**options):
    content = encoded(Image.fromarray(RGB), "JPEG", quality=95, **options)
    return content[: len(content) * 6 // 10] + b"\xff\xd9"


def with_alpha(frame, alpha):
    return tiff(np.dstack([frame, np.full(GREY.shape, alpha, frame.dtype)]), stated={EXTRA_SAMPLES: [2]})


REFUSED = {
    "separate planes is unsupported": tiff(RGB * DEEP, planar=True),
    "white as zero is unsupported": tiff(~(GREY * DEEP), stated={PHOTOMETRIC: [0]}),
    "beside the grey one is unsupported": with_alpha(GREY * DEEP, 65535),
    "transparent pixels is unsupported": with_alpha(RGB, 100),
    "special colours is unsupported": tiff(RGB, stated={PHOTOMETRIC: [8]}),
    "LZMA compression is unsupported": tiff(GREY, stated={COMPRESSION: [34925]}),
    "4-bit TIFF .* is unsupported": tiff(GREY, stated={BITS: [4]}),
    "BigTIFF is unsupported": encoded(IMAGE, "TIFF", big_tiff=True),
    "TIFF with several pages": pages("TIFF"),
    "PNG with several frames": pages("PNG"),
    "WebP with several frames": pages("WEBP"),
    "damaged or cut short": halved(),
    "or cut short": halved(exif=TURNED) + b"a trailer\xff\xd9",
    "cut short": halved(restart_marker_rows=1),
    "is cut short": halved(progressive=True),
}
READ = {
    "8 bits in planes": (tiff(RGB, planar=True), RGB),
    "8 bits with white as zero": (tiff(~GREY, stated={PHOTOMETRIC: [0]}), GREY),
    "16-bit colour": (tiff(RGB * DEEP), RGB * DEEP),
    "opaque alpha": (with_alpha(RGB, 255), RGB),
    "a palette": (encoded(PALETTE, "TIFF"), np.array(PALETTE.convert("RGB"))),
    "LZW": (encoded(IMAGE, "TIFF", compression="tiff_lzw"), GREY),
    "a preview after the page": (with_preview(), GREY),
    "a JPEG padded with mid-grey": (encoded(PADDED, "JPEG", quality=100), np.array(PADDED)),
    "the same, progressive": (encoded(PADDED, "JPEG", quality=100, progressive=True), np.array(PADDED)),
    "the same, with restarts": (encoded(PADDED, "JPEG", quality=100, restart_marker_rows=1), np.array(PADDED)),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_what_opencv_gets_wrong_is_refused_by_its_cause(cause):
    with pytest.raises(UnreadableImage, match=cause):
        decode(REFUSED[cause], "frame")


@pytest.mark.parametrize("content, true", READ.values(), ids=READ)
def test_what_opencv_gets_right_is_read(content, true):
    frame = decode(content, "frame")
    assert np.abs((frame[..., ::-1] if frame.ndim == 3 else frame).astype(int) - true).max() <= 1


def test_the_nano_reads_and_refuses_the_same_files(tmp_path):
    contents = [*REFUSED.values(), *(content for content, _ in READ.values())]
    for number, content in enumerate(contents):
        (tmp_path / str(number)).write_bytes(content)
    script = f"""
from kdedge.edge.images.decode import UnreadableImage, pixel_hash, read_image
for number in range({len(contents)}):
    try:
        print(pixel_hash(read_image(str(number))))
    except UnreadableImage:
        print("refused")
"""
    done = run(installed("py36/bin/python"), "-B", "-c", script, cwd=tmp_path, PYTHONPATH=REPO)
    hashes = [pixel_hash(decode(content, "frame")) for content, _ in READ.values()]
    assert done.stdout.split() == ["refused"] * len(REFUSED) + hashes, done.stderr
