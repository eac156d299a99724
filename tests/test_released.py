"""Runs, bundles and reports that earlier releases stored. Each release's own code, from git, writes them."""

import io
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest

from kdedge import Classifier
from kdedge.cli import main
from kdedge.distill import distill
from kdedge.distill.datamodule import DataModule
from kdedge.distill.device import Device
from kdedge.distill.evaluation import evaluate
from kdedge.edge.report import read_report
from kdedge.files import read_json
from kdedge.runs.declare import to_toml
from kdedge.runs.run import ROLES, Run

RELEASES = {
    "format 1": "c892ea9102d491a0e0239b71c0e345a499845a3b",
    "format 2": "48bd7c6d2b4779c442dc94d0cfff3551306a01c1",
}


@pytest.fixture(scope="module", params=RELEASES)
def stored(request, tmp_path_factory, parts, small):
    folder = tmp_path_factory.mktemp("released")
    command = ["git", "archive", "--format=zip", RELEASES[request.param], "kdedge"]
    archive = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True)
    if archive.returncode:
        pytest.skip("needs the repository's history")
    zipfile.ZipFile(io.BytesIO(archive.stdout)).extractall(folder)
    (folder / "small.toml").write_text(to_toml(small))
    command = [sys.executable, "-m", "kdedge", "run", parts, "-o", "out", "--config", "small.toml"]
    subprocess.run(command, cwd=folder, check=True)
    assert f"format {read_json(folder / 'out/run/run.json')['format']}" == request.param
    return folder / "out"


def test_they_open_whole_and_give_the_same_answers(stored, parts, tmp_path):
    run = Run(stored / "run")
    data_module = DataModule(run, run.settings, Device("cpu"))
    for role in ROLES:
        network = run.network(role)
        found = evaluate(network, data_module.images("test", network.preprocess))
        assert np.allclose(found, run.logits(role, "test"), atol=1e-3)

    report, again = read_json(stored / "report.json"), tmp_path / "again.json"
    assert main(["bench", str(stored / "bundle"), str(parts), "--report", str(again)]) == 0
    assert [read_json(again)[key] for key in ("confusion", "release_id")] == [report["confusion"], report["release_id"]]
    assert read_report(stored / "report.json").as_json()["answers"] == report["answers"]
    assert (
        main(["export", str(run.folder), "-o", str(tmp_path / "bundle"), "--network", report["bundle"]["network"]]) == 0
    )
    old, new = (Classifier(each / "bundle").predict(run.path(run.split("test")[0])) for each in (stored, tmp_path))
    assert [each["accepted"] for each in read_json(again)["answers"]] == [
        each["accepted"] for each in report["answers"]
    ]
    assert "only by hash" in read_json(again)["not_checked"][-1]
    assert new.probabilities == pytest.approx(old.probabilities, abs=1e-4)
    for each in (run.folder, stored / "report.json"):
        assert main(["report", str(each)]) == main(["compare", str(each)]) == 0

    # An unfinished run goes on with the pooling that it began with.
    pool = run.network("teacher").pool
    for name in ("summary.json", "teacher.safetensors"):
        (run.folder / name).unlink()
    assert distill(parts, run.folder, resume=True).network("teacher").pool == pool
