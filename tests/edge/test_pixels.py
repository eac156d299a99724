"""The one reader and the one pixel path."""

import io
import struct
import subprocess
import sys
import zlib

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from kdedge import Classifier, KdedgeError
from kdedge.data import audit
from kdedge.data.cache import load_pixels
from kdedge.data.scan import ImageInfo
from kdedge.data.shape import choose_input
from kdedge.data.survey import survey
from kdedge.edge.images.decode import UnreadableImage, decode, read_image
from kdedge.edge.images.headers import claimed_size
from kdedge.edge.images.pixels import Preprocess, resize, to_pixels
from tests.photos import photo, save, write_class
from tests.tiny import tiny_bundle

PREPROCESS = Preprocess(32, 32, 1)


def encoded(image, kind, **options):
    buffer = io.BytesIO()
    image.save(buffer, kind, **options)
    return buffer.getvalue()


def test_eight_and_sixteen_bits_give_the_same_input(tmp_path):
    frame = photo(0, True, (150, 130))
    files = [save(tmp_path / "a.png", frame), *(save(tmp_path / n, frame * np.uint16(257)) for n in ("b.png", "c.tif"))]
    first, *others = (to_pixels(read_image(path), PREPROCESS) for path in files)
    assert 50 < first.mean() < 150
    assert all(np.array_equal(first, other) for other in others)


def test_twelve_bits_have_one_white_level_and_a_dark_frame_stays_dark(tmp_path):
    for number in range(6):
        save(tmp_path / "ab"[number % 2] / f"{number}.png", photo(number).astype(np.uint16) * 16)
    dark = save(tmp_path / "a" / "dark.png", photo(9).astype(np.uint16))
    preprocess = choose_input(survey(tmp_path).infos)
    assert preprocess.white_level == 4095
    assert to_pixels(read_image(dark), preprocess).mean() == pytest.approx(photo(9).mean() * 255 / 4095, abs=0.2)


def test_every_format_and_mode_reads_as_the_same_mono_picture(tmp_path):
    grey = Image.fromarray(photo(1, True))
    kinds = {
        "grey.png": encoded(grey, "PNG"),
        "alpha.png": encoded(grey.convert("LA"), "PNG"),
        "palette.png": encoded(grey.convert("P"), "PNG"),
        "rgba.png": encoded(grey.convert("RGBA"), "PNG"),
        "cmyk.jpg": encoded(grey.convert("CMYK"), "JPEG", quality=100),
        "a.bmp": encoded(grey, "BMP"),
        "a.webp": encoded(grey, "WEBP", lossless=True),
        "CAPITALS.JPG": encoded(grey, "JPEG", quality=100),
    }
    write_class(tmp_path / "data" / "b", 3)
    (tmp_path / "data" / "a").mkdir()
    classifier = Classifier(tiny_bundle(tmp_path / "bundle"))
    for name, content in kinds.items():
        path = tmp_path / "data" / "a" / name
        path.write_bytes(content)
        difference = to_pixels(read_image(path), PREPROCESS).astype(int) - to_pixels(np.array(grey), PREPROCESS)
        assert np.abs(difference).max() <= (2 if name.lower().endswith("jpg") else 0), name
        assert classifier.predict(path).label == "defect"
    found = audit(tmp_path / "data")
    assert (found["images"], found["input"]["channels"], found["masks"]) == (11, 1, [])


def test_a_jpeg_is_turned_upright_for_training_and_for_the_line(tmp_path):
    upright = photo(2, True, (40, 64))
    exif = Image.Exif()
    exif[0x0112] = 6
    write_class(tmp_path / "b", 2)
    path = tmp_path / "a" / "turned.jpg"
    path.parent.mkdir()
    path.write_bytes(encoded(Image.fromarray(np.rot90(upright)), "JPEG", quality=100, exif=exif))
    assert np.abs(read_image(path).astype(int) - upright).max() <= 2
    found = survey(tmp_path)
    assert np.array_equal(load_pixels(tmp_path, found.samples, PREPROCESS)[0], to_pixels(read_image(path), PREPROCESS))


@pytest.mark.parametrize(
    "kind, options",
    [("PNG", {}), ("JPEG", {}), ("JPEG", {"progressive": True}), ("BMP", {}), ("TIFF", {}), ("PPM", {})]
    + [("WEBP", {}), ("WEBP", {"lossless": True}), ("WEBP", {"exif": b"Exif\0\0II*\0\x08\0\0\0\0\0"})],
)
def test_headers_agree_with_pillow_and_any_cut_is_refused(kind, options):
    content = encoded(Image.fromarray(photo(3, size=(301, 77))), kind, **options)
    assert claimed_size(content) == (301, 77)
    for share in (0, 0.001, 0.01, 0.6, 0.9):
        with pytest.raises(UnreadableImage):
            decode(content[: int(share * len(content))], "cut")


@given(
    st.sampled_from([b"\xff\xd8", b"\x89PNG", b"BM", b"II*\0", b"MM\0*", b"RIFF0000WEBP", b"P5"]),
    st.binary(max_size=80),
)
def test_garbage_after_a_signature_is_only_ever_unreadable(signature, rest):
    with pytest.raises(UnreadableImage):
        decode(signature + rest, "garbage")


def test_a_huge_header_is_refused_under_a_memory_cap(tmp_path):
    def chunk(kind, body):
        return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", 60000, 60000, 8, 0, 0, 0, 0))
    path = tmp_path / "huge.png"
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(bytes(60001))) + chunk(b"IEND", b""))
    capped = "import resource, sys; resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30)); import kdedge.__main__"
    command = [sys.executable, "-c", capped, "predict", tiny_bundle(tmp_path / "bundle"), path]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 2
    assert "60000x60000 is over the limit" in done.stderr + done.stdout


@pytest.mark.parametrize("side", [128, 160, 192, 224, 260, 288])
def test_a_one_pixel_scratch_survives_at_every_offset(side):
    for offset in [0, 2047, *range(1000, 1064)]:
        frame = np.zeros((64, 2048), np.uint8)
        frame[:, offset] = 255
        assert resize(frame, side, 16).max() >= 255 * side / 2048 / 3


@given(st.integers(1, 900), st.integers(1, 900), st.integers(16, 100), st.integers(16, 100))
def test_resize_keeps_a_plain_frame_and_every_rim(width, height, new_width, new_height):
    plain = resize(np.full((height, width), 77, np.uint8), new_width, new_height)
    assert plain.shape == (new_height, new_width) and (plain == 77).all()
    for rim in (np.s_[0], np.s_[-1], np.s_[:, 0], np.s_[:, -1]):
        frame = np.zeros((height, width), np.uint8)
        frame[rim] = 255
        assert resize(frame, new_width, new_height)[rim].min() > 0


def test_resize_is_close_to_an_area_average():
    frame = photo(4, size=(1280, 1024))
    assert (
        np.abs(resize(frame, 192, 160) - cv2.resize(frame, (192, 160), interpolation=cv2.INTER_AREA).astype(int)).max()
        <= 3
    )


def test_the_region_of_interest_is_cut_first_and_must_fit():
    frame, preprocess = photo(5, size=(100, 80)), PREPROCESS._replace(roi=(10, 20, 32, 32))
    assert np.array_equal(to_pixels(frame, preprocess)[0], frame[20:52, 10:42])
    with pytest.raises(KdedgeError, match="does not fit a 100x40 frame"):
        to_pixels(frame[:40], preprocess)


def test_the_input_follows_the_frames_and_keeps_the_stated_defect(tmp_path):
    for name in "ab":
        write_class(tmp_path / name, 2, size=(500, 1260))
    infos = survey(tmp_path).infos
    preprocess = choose_input(infos)
    assert preprocess.height / preprocess.width == pytest.approx(1260 / 500, rel=0.15)
    fine = choose_input(infos, defect_px=2)
    assert fine.width >= 250 and fine.height >= 630
    with pytest.raises(KdedgeError, match="at least --size 96x224"):
        choose_input(infos, size="64", defect_px=6)


@pytest.mark.parametrize(
    "frames, size",
    [([(2448, 2048)], "306x256"), ([(2448, 2048), (2450, 2048)], "320x256"), ([(1920, 1080)], "384x224")],
)
def test_an_input_close_to_a_halving_of_the_frame_becomes_that(frames, size):
    infos = [ImageInfo("", "", *frame, 8, False, 255, None) for frame in frames]
    assert choose_input(infos, side=288, halved=True).size == size
