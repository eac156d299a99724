import argparse
import re
from pathlib import Path

import pytest

from kdedge import KdedgeError
from kdedge.bench import Limits, read_limits
from kdedge.cli.bench import add_limits, limits

CLEAN = "device = Jetson Nano\nmin_fps = 15\nmax_escape = 1.5\nmax_escape.crack = 0.25\n"
VARIANTS = {
    "clean": CLEAN,
    "byte-order mark": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "letter case": CLEAN.replace("min_fps", "Min_FPS").replace("max_escape", "MAX_ESCAPE").replace("crack", "Crack"),
    "blank rows": "\n" + CLEAN.replace("\n", "\n \n;;\n"),
    "comments": "# Line 3\n[limits]\n" + CLEAN.replace("15", "15  # the belt"),
    "units": CLEAN.replace("15", "15 fps").replace(".5", ".5 %").replace(".25", ".25%"),
    "decimal commas": CLEAN.replace("1.5", "1,5").replace("0.25", "0,250"),
    "dashes": CLEAN.replace("_", "-").replace("min", "--min"),
    "spaces": CLEAN.replace("_", " "),
    "colons": CLEAN.replace(" =", ":"),
    "quoted value": CLEAN.replace("Jetson Nano", '"Jetson Nano"'),
    "commas": "limit,value\n" + CLEAN.replace(" = ", ","),
    "semicolons": "Limit;Value;\n" + CLEAN.replace(" = ", ";").replace("1.5", "1,5").replace("\n", ";\n"),
    "no-break spaces": CLEAN.replace(" ", "\u00a0"),
    "tabs": CLEAN.replace(" = ", "\t"),
    "all quoted": re.sub(r"(.+) = (.+)", r'"\1","\2"', CLEAN),
    "said twice": CLEAN + CLEAN,
}


@pytest.mark.parametrize("text", VARIANTS.values(), ids=VARIANTS)
def test_ordinary_variants_give_the_same_limits(tmp_path, text):
    (tmp_path / "limits").write_bytes(text.encode())
    expected = Limits(device="Jetson Nano", min_fps=15, max_escape=1.5, max_escape_of={"crack": 0.25})
    assert read_limits(tmp_path / "limits").as_dict() == expected.as_dict()


@pytest.mark.parametrize(
    "content, cause",
    [
        (b"min_fps = 15\nmax_escpe = 1", "line 2.*Did you mean max_escape"),
        (b"Limits of line 3\nmin_fps = 15", "line 1.*title"),
        (b"Line 3: limits\nmin_fps = 15", "line 1.*title"),
        (b"max_escape 1\nmin_fps = 15", "line 1.*not a key with a value"),
        (b"min_fps = 15; max_escape = 1", "min_fps is a number"),
        (b"limit,value,note\nmin_fps,15,belt", "two columns"),
        (b"max_escape =", "max_escape is a number"),
        (b"max_latency = 0.1 s", "in ms"),
        (b"max_latency = 1,000", "1000 or 1.000"),
        (b"max_escape = 1\nmax-escape = 2", "line 2.*another value"),
        (b"min_accuracy = 0.95", "percent"),
        (b"min_accuracy = 1.0", "percent"),
        (b"min_fps = 15\nconfidence = 0.95", "percent"),
        (b"max_escape = 101", "up to 100"),
        (b"min_fps = nan", "number"),
        (b"min_fps.crack = 1", "Only max_escape"),
        (b"deadline = 10", "line_rate"),
        (b"# nothing\ndevice = Nano", "holds no limit"),
        (CLEAN.encode("utf-16"), "UTF-8"),
        pytest.param(b"#" * 70_000, "larger", id="huge"),
    ],
)
def test_anything_else_gets_a_message_that_names_the_cause(tmp_path, content, cause):
    (tmp_path / "limits").write_bytes(content)
    with pytest.raises(KdedgeError, match=cause):
        read_limits(tmp_path / "limits")


@pytest.mark.parametrize("values", [{"max_escpe": None}, {"min_fps": float("nan")}, {"min_fps": "1"}, {"device": " "}])
def test_limits_from_python_are_checked_too(values):
    with pytest.raises(KdedgeError):
        Limits(**values)


def test_a_number_sign_in_a_name_is_no_comment(tmp_path):
    (tmp_path / "limits").write_text("#1 of 2\nproduct = Housing #A7 # the new one\nline = Line #3\nmin_fps = 15 #fast")
    found = read_limits(tmp_path / "limits")
    assert (found.product, found.line, found.min_fps) == ("Housing #A7", "Line #3", 15)


def test_a_flag_overrides_its_line_of_the_documented_file(tmp_path):
    page = (Path(__file__).parents[2] / "docs/gate.md").read_text(encoding="utf-8")
    (tmp_path / "limits").write_text(re.search(r"```ini\n(.*?)```", page, re.S)[1])
    parser = argparse.ArgumentParser()
    add_limits(parser)
    result = limits(parser.parse_args([f"--limits={tmp_path}/limits", "--min-fps=30", "--max-escape-of=Crack=2"]))
    assert (result.min_fps, result.max_latency, result.max_escape_of) == (30, 60, {"crack": 2})
