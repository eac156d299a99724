"""The acceptance script with the real kdedge.pyz on the doubles, and the linters."""

import sys

from kdedge.files import read_json
from tests.device import REPO, doubles_folder, full_bundle, installed, parts, programs, run, write_files
from tests.doubles.cuda import NANO

LIMITS = ("--min-accuracy", "99", "--confidence", "0")


def test_scripts_and_dockerfiles_pass_their_linters():
    for linter, files in (
        ("lint/bin/shellcheck", [*REPO.glob("deploy/*.sh"), *REPO.glob(".ci/*.sh")]),
        ("lint/hadolint/bin/hadolint", list(REPO.glob("docker/*Dockerfile"))),
    ):
        done = run(installed(linter), *files)
        assert files and (done.returncode, done.stdout) == (0, "")


def test_a_line_switches_only_after_a_pass_and_rolls_back_without_a_rebuild(tmp_path):
    line, data = tmp_path / "line 1", parts(tmp_path / "data")
    first, second = full_bundle(tmp_path / "first"), full_bundle(tmp_path / "second", weight=0.2)
    wrong = full_bundle(tmp_path / "wrong", weight=-0.1)
    write_files(first, {"engines/int8-0.engine": "from elsewhere"})
    path = programs(tmp_path / "bin", kdedge=f'exec "{sys.executable}" "{first}/kdedge.pyz" "$@"')
    doubles = doubles_folder(tmp_path / "doubles", "8.2.1", NANO)

    def accept(*arguments):
        short = ("--duration", "0.05") if len(arguments) > 1 else ()
        return run(REPO / "deploy/accept.sh", line, *arguments, *short, PATH=path, PYTHONPATH=doubles).returncode

    def running(bundle):
        return (line / "current/model.onnx").read_bytes() == (bundle / "model.onnx").read_bytes()

    assert accept(first, data, *LIMITS) == 0 and running(first)
    assert read_json(line / "current/report.json")["backend"] == "tensorrt"
    (engine,) = (line / "current").resolve().glob("engines/*.engine")
    built = engine.stat().st_mtime_ns
    assert accept("--rollback") == 2
    assert accept(wrong, data, *LIMITS) == 1
    assert accept(second, data, "--max-escape", "1") == 3
    assert accept(second, data) == 2  # no limit: bench exits with 0, and that is no PASS
    assert accept(second, data, *LIMITS, "--backend=onnxruntime") == 2
    assert accept(second, data, *LIMITS, "--precision", "int8") == 2
    assert running(first) and len(list((line / "releases").iterdir())) == 1
    assert {read_json(report)["verdict"] for report in line.glob("rejected-*")} == {"FAIL", "INCONCLUSIVE", None}
    assert accept(second, data, *LIMITS, "--precision=fp32") == 0 and running(second)
    assert read_json(line / "current/report.json")["precision"] == "fp32"
    engine.rename(tmp_path / "away")
    assert accept("--rollback") == 2 and running(second)
    (tmp_path / "away").rename(engine)
    assert accept("--rollback") == 0 and running(first)
    assert (line / "current/engines" / engine.name).stat().st_mtime_ns == built
