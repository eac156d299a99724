import html
import json
import os
import re
import shutil
import subprocess

import cv2
import numpy as np
import pytest

from kdedge import KdedgeError
from kdedge.bench import Limits, bench
from kdedge.cli import main
from kdedge.edge.decision import Output
from kdedge.report import report
from kdedge.report.mistakes import heat_map
from tests.gating import BRIGHT, DARK, Device, photos, tiny_run
from tests.tiny import tiny_bundle

NAMES = ["good", "划痕", "Riß & Öl", "<b>x", "=1+1", '"><img src=x onerror=alert(1)>', "$\\frac{$ {{ 7*7 }}"]
# Loads the page in a frame, and writes down what the browser made of it.
PROBE = """<iframe src="report.html" width="1100" onload="
  const page = this.contentDocument, all = selector => [...page.querySelectorAll(selector)];
  document.body.textContent = JSON.stringify({
    headings: all('h1, h2').map(each => each.textContent),
    classes: all('#classes td:first-child').map(each => each.textContent),
    pictures: all('img').map(each => each.naturalWidth),
    outside: all('script, link, [href], [src]:not([src^=data])').length,
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    colour: getComputedStyle(page.querySelector('h1')).color,
  })"></iframe>"""


@pytest.fixture
def data(tmp_path):
    photos(tmp_path / "data/train", defect=[DARK], good=[BRIGHT])
    photos(tmp_path / "data/val", defect=[DARK], good=[BRIGHT])
    photos(tmp_path / "data/test", defect=[150, 220, DARK], good=[100, BRIGHT])
    return tmp_path / "data"


def captions(page):
    found = re.findall(r"<figcaption>(\s*<span.*?)</figcaption>", page.read_text(encoding="utf-8"), re.S)
    return [re.sub(r"<.*?>", " ", caption).split() for caption in found]


def test_the_page_in_chromium(tmp_path, data, monkeypatch):
    chromium = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if not chromium:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Chromium is not installed")
    Device(monkeypatch)
    run = tiny_run(tmp_path / "run", data, monkeypatch)
    summary = json.loads((run / "summary.json").read_text())
    bundle = tiny_bundle(tmp_path / "bundle", NAMES, weight=[[0.1]] + [[0]] * 6, bias=[0] * 7, summary=summary)
    parts = photos(tmp_path / "parts", **{name: [BRIGHT] for name in NAMES})
    bench(bundle, parts, Limits(min_fps=1, max_escape_of=dict.fromkeys(NAMES[1:], 1)), report=tmp_path / "report.json")
    page = report(tmp_path)
    (tmp_path / "probe.html").write_text(PROBE)
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-component-update"
    flags += " disable-sync allow-file-access-from-files" + " no-sandbox" * (os.geteuid() == 0)
    command = [chromium, *(f"--{flag}" for flag in flags.split()), f"--user-data-dir={tmp_path}/profile"]

    def browse(*args):
        return subprocess.run([*command, *args], capture_output=True, check=True, timeout=180).stdout.decode()

    dom = browse("--dump-dom", (tmp_path / "probe.html").as_uri())
    seen = json.loads(html.unescape(re.search(r"<body>(.*)</body>", dom, re.S)[1]))
    assert seen["headings"][:5] == [
        "FAIL",
        "Checks",
        "What this does not prove",
        "Evidence",
        "Likeliest class against true class",
    ]
    assert seen["headings"][-2:] == ["Teacher, baseline and student", "Training"]
    assert seen["classes"] == NAMES
    assert len(seen["pictures"]) == 5 + 2 * 6 and all(seen["pictures"])
    assert (seen["outside"], seen["overflow"], seen["colour"]) == (0, 0, "rgb(192, 48, 43)")
    browse(f"--print-to-pdf={tmp_path}/page.pdf", page.as_uri())
    assert 2 <= len(re.findall(rb"/Type /Page\b", (tmp_path / "page.pdf").read_bytes())) <= 7


@pytest.mark.parametrize("kinds, rows, notes", [(2, 2, 2), (10, 10, 0), (30, 0, 0)])
def test_however_many_checks_there_are_little_comes_before_the_signature(tmp_path, monkeypatch, kinds, rows, notes):
    Device(monkeypatch)
    names = [f"kind{number}" for number in range(kinds)]
    bundle = tiny_bundle(tmp_path / "bundle", ["good", *names], weight=[[0.1]] + [[0]] * kinds, bias=[0] * (kinds + 1))
    limits = Limits(max_escape_of=dict.fromkeys(names, 1), product="Cell M6", line="Line 3")
    bench(bundle, photos(tmp_path / "parts", good=[BRIGHT]), limits, report=tmp_path / "report.json")
    sheet, rest = report(tmp_path).read_text(encoding="utf-8").split('<div class="signature">')
    assert all(text in sheet for text in ("Cell M6", "Line 3", "Speed was not gated", f"Escapes of {names[-1]}"))
    assert (sheet.count('class="chip '), sheet.count("It takes 299")) == (rows, notes)
    assert (sheet + rest).count("It takes 299") == kinds


def test_a_run_gets_its_plots_and_a_page_with_the_worst_escape_first(tmp_path, data, monkeypatch, capsys):
    run = tiny_run(tmp_path / "run", data, monkeypatch)
    assert main(["report", str(run)]) == 0 and capsys.readouterr().out == f"{run / 'report.html'}\n"
    assert all(cv2.imread(str(run / name)).std() > 10 for name in ("curves.png", "comparison.png"))
    shown = [(words[0], words[-1]) for words in captions(run / "report.html")]
    assert shown == [
        ("Escape", "test/defect/001.png"),
        ("Escape", "test/defect/000.png"),
        ("False", "test/good/000.png"),
    ]
    text = (run / "report.html").read_text(encoding="utf-8")
    assert text.count('alt="Heat map"') == 3 and "A &lt;plain&gt; finding." in text and "PASS</" not in text


def test_a_report_from_another_machine_shows_only_what_was_gated(tmp_path, data, monkeypatch):
    bundle, path = tiny_bundle(tmp_path / "device"), tmp_path / "gate.json"
    bench(bundle, data, report=path, duration=0.001)
    moved_bundle, moved_data = bundle.rename(tmp_path / "copy"), data.rename(tmp_path / "parts")
    assert "image/jpeg" not in report(path).read_text(encoding="utf-8")
    photos(moved_data / "test", good=[100])  # another picture under the name of a mistake
    text = report(path, bundle=moved_bundle, data=moved_data).read_text(encoding="utf-8")
    assert text.count('alt="Heat map"') == 2 and text.count("has changed") == 1
    with pytest.raises(KdedgeError, match="is not release"):
        report(path, bundle=tiny_bundle(tmp_path / "other", bias=(1, 0)))
    assert main(["bench", str(bundle), str(moved_data), f"--report={path}"]) == 2
    assert not path.with_suffix(".html").exists()


def test_many_classes_and_no_good_one(tmp_path):
    names = [f"class{number}" for number in range(40)]
    bundle = tiny_bundle(tmp_path / "bundle", names, (), weight=[[0]] * 40, bias=range(40))
    bench(bundle, photos(tmp_path / "data", class3=[DARK] * 9), report=tmp_path / "r.json", duration=0.001)
    text = report(tmp_path / "r.json").read_text(encoding="utf-8")
    assert '<td>class3</td><td class="text">class39</td><td>9</td>' in text and "Escapes" not in text


@pytest.mark.parametrize(
    "text, cause",
    [('{"format": 1}', "not a report"), ('{"format": 1, "answers": []}', "damaged"), ('{"format": 9}', "newer")],
)
def test_another_file_is_named_as_such(tmp_path, text, cause):
    (tmp_path / "r.json").write_text(text)
    with pytest.raises(KdedgeError, match=cause):
        report(tmp_path / "r.json")


def test_the_heat_is_where_the_network_looks():
    pixels = np.full((1, 64, 160), 120, np.uint8)
    pixels[0, 10:14, 130:134] = pixels[0, 50:54, 20:24] = 0

    def top_right_spot(image):
        return Output(np.array([image[0, 10:14, 130:134].mean(), 200.0]))

    heat = heat_map(pixels, top_right_spot)
    assert heat.shape == (64, 160) and heat[12, 132] > 0.7 and heat[52, 22] < 0.01
