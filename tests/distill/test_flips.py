"""No default view turns a part into another class."""

import cv2
import numpy as np
import pytest

from kdedge.distill.flips import safe_flips
from kdedge.distill.stage import opened
from kdedge.edge.parts import Sample
from tests.photos import photo, save


def keyed(seed, roam=2):
    """A plate with a tab on its left, on a background of its own."""
    frame, (x, y) = photo(seed, size=(64, 64)), 32 + np.random.default_rng(seed).integers(-roam, roam + 1, 2)
    frame[y - 10 : y + 10, x - 8 : x + 8] = frame[y - 3 : y + 3, x - 16 : x] = 230
    return frame


def notched(seed):
    frame = photo(seed, size=(64, 64))
    frame[29:35, 8:14] = 30
    return frame


def wedge(seed):
    """It points right, and lies anywhere."""
    corners = np.array([[-10, -12], [-10, 12], [12, 0]]) + np.random.default_rng(seed).integers(14, 50, 2)
    return cv2.fillPoly(photo(seed, size=(64, 64)), [corners.astype(np.int32)], 240)


def threaded(seed):
    rows, columns = np.indices((64, 64))
    return np.uint8(photo(seed, size=(64, 64)) + 40 * np.sin((rows + 2 * columns) / 3 + seed))


def spotted(frame):
    return cv2.circle(frame, (45, 20), 4, 0, -1)


CASES = {
    "fitted the wrong way round": (keyed, lambda n: keyed(n)[:, ::-1], "vertical"),
    "fitted upside down": (lambda n: keyed(n).T, lambda n: keyed(n).T[::-1], "horizontal"),
    "a small notch on the wrong side": (notched, lambda n: notched(n)[:, ::-1], "vertical"),
    "anywhere in the frame": (wedge, lambda n: wedge(n)[:, ::-1], "vertical"),
    "a left-hand thread": (threaded, lambda n: threaded(n)[:, ::-1], "none"),
    "one defect among others": (keyed, lambda n: spotted(keyed(n)) if n % 5 else keyed(n)[:, ::-1], "vertical"),
    "all face one way": (keyed, lambda n: spotted(keyed(n)), "both"),
    "all face either way": (lambda n: keyed(n)[:, :: n % 2 * 2 - 1], lambda n: keyed(n)[:, :: n % 2 * 2 - 1], "both"),
    "no direction": (lambda n: photo(n, size=(64, 64)), lambda n: photo(n, True, (64, 64)), "both"),
}


@pytest.mark.parametrize("good, bad, flips", CASES.values(), ids=CASES)
def test_a_flip_that_turns_one_class_into_another_is_left_off(good, bad, flips):
    pixels = np.stack([(good if number < 25 else bad)(number) for number in range(50)])[:, None]
    samples = [Sample(f"{n}.png", n // 25, "train", None, f"part{n}", "", "") for n in range(50)]
    assert safe_flips(pixels, samples, ["good", "bad"]) == flips


def test_the_run_says_so_and_what_is_stated_holds_over_the_data_and_an_earlier_run(small, tmp_path, caplog):
    for number in range(20):
        save(tmp_path / "data/good" / f"{number}.png", notched(number))
        save(tmp_path / "data/bad" / f"{number}.png", notched(100 + number)[:, ::-1])

    def planned(name, **stated):
        with opened(tmp_path / "data", tmp_path / name, False, False, small | stated) as data_module:
            return data_module.settings

    assert planned("default").flips == "vertical"
    assert "'bad' look like 'good'. So views use --flips vertical" in caplog.text
    planned("first", flips="none", exclude="0.png", skip_masks=True)
    kept = planned("kept", from_=tmp_path / "first")
    assert (kept.flips, kept.exclude, kept.skip_masks) == ("none", ("0.png",), True)
    own = planned("own", from_=tmp_path / "first", flips="both", exclude=[], skip_masks=False, good=[])
    assert (own.flips, own.exclude, own.skip_masks, own.good) == ("both", (), False, ())
