"""No command loses a file of the user's, and none leaves a folder half replaced."""

import errno
import json
import multiprocessing
import os
import random
import shutil
import subprocess
import sys
import time

import pytest

from kdedge import Classifier, KdedgeError
from kdedge.bench import Limits, bench
from kdedge.cli import main
from kdedge.distill import distill, stage
from kdedge.export import export
from tests.photos import flags, photo, save, write_class


def content(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("flag", ["--csv", "--report", "--junit"])
@pytest.mark.parametrize("name", ["labels.csv", "data/test/good/000.png", "bundle/model.onnx", "notes.json"])
def test_the_gate_replaces_only_its_own_files(exported, parts, tmp_path, flag, name):
    bundle, data = shutil.copytree(exported, tmp_path / "bundle"), shutil.copytree(parts, tmp_path / "data")
    (tmp_path / "labels.csv").write_text("path,label\na.png,good\n")
    (tmp_path / "notes.json").write_text('{"format": 1, "verdict": "mine"}')
    before = content(tmp_path)
    assert main(["bench", str(bundle), str(data), "--duration=0.001", flag, str(tmp_path / name)]) == 2
    assert content(tmp_path) == before


def test_one_kind_of_output_does_not_replace_another_and_each_replaces_its_own(exported, parts, tmp_path):
    files = {name: tmp_path / f"out.{name}" for name in ("report", "junit", "csv")}
    for _ in range(2):
        bench(exported, parts, Limits(min_fps=1), duration=0.001, **files)
        assert main(["report", str(files["report"])]) == main(["report", str(files["report"])]) == 0
    with pytest.raises(KdedgeError, match="is not a report"):
        bench(exported, parts, report=files["csv"])
    (tmp_path / "mine.html").write_text("<!doctype html><p>mine")
    assert main(["report", str(files["report"]), "-o", str(tmp_path / "mine.html")]) == 2


@pytest.mark.parametrize("command, out", [("run", "."), ("run", "results"), ("distill", "run"), ("tune", "tuned")])
def test_nothing_is_written_among_the_images(small, tmp_path, command, out):
    for name in ("defect", "good"):
        write_class(tmp_path / name, 12, name == "defect")
    (tmp_path / "report.json").write_text("mine")
    before = content(tmp_path)
    assert main([command, str(tmp_path), "-o", str(tmp_path / out), *flags(small)]) == 2
    assert content(tmp_path) == before


@pytest.mark.parametrize("flag", ["--images", "--unlabelled"])
@pytest.mark.parametrize("command", ["run", "distill", "tune"])
def test_nothing_is_written_among_a_tables_images_or_the_unlabelled_ones(small, tmp_path, capsys, command, flag):
    rows = ["path,label"]
    for name in ("defect", "good"):
        write_class(tmp_path / "photos" / name, 12, name == "defect")
        rows += [f"photos/{name}/{number:03}.png,{name}" for number in range(12)]
    (tmp_path / "labels.csv").write_text("\n".join(rows))
    before, places = content(tmp_path), ["-o", str(tmp_path / "photos/out"), flag, str(tmp_path / "photos")]
    assert main([command, str(tmp_path / "labels.csv"), *places, *flags(small)]) == 2
    assert "among the images" in capsys.readouterr().err and content(tmp_path) == before


def test_a_full_disk_leaves_the_old_bundle_and_a_new_one_keeps_the_users_files(
    exported, trained, tmp_path, monkeypatch
):
    bundle = shutil.copytree(exported, tmp_path / "bundle")
    save(bundle / "notes/part.png", photo(0))
    before, synced = content(tmp_path), []

    def filling(file):
        synced.append(file)
        if len(synced) == 4:
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(os, "fsync", filling)
        export(trained.folder, bundle, "baseline")
    assert content(tmp_path) == before
    monkeypatch.chdir(bundle)  # which cannot be swapped
    for network in ("baseline", "student"):
        assert export(trained.folder, bundle, network).manifest.network == network
        assert content(tmp_path).keys() == before.keys() and Classifier(bundle).predict(photo(0)).label
        monkeypatch.chdir(tmp_path)


def slowly(work, *arguments, **options):
    """With a slow disk, so that many of the kills fall among the writes."""
    os.fsync = lambda file: time.sleep(0.05)
    work(*arguments, **options)


def kill_at_20_moments(work, *arguments, restore, check, **options):
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__, "kdedge.export.bundling.stage", "kdedge.bench.gate", "torch._dynamo"])

    def attempt(seconds=None):
        restore()
        process = context.Process(target=slowly, args=(work, *arguments), kwargs=options)
        process.start()
        started = time.monotonic()
        process.join(seconds)
        process.kill()
        process.join()
        assert seconds or process.exitcode == 0
        return time.monotonic() - started, check()

    draws, span = random.Random(0), attempt()[0]
    return [attempt(span * (number + draws.random()) / 19)[1] for number in range(20)]


def test_an_export_that_is_killed_leaves_the_old_bundle_or_the_new_one(exported, trained, tmp_path):
    bundle, new = tmp_path / "bundle", content(export(trained.folder, tmp_path / "new", "baseline").folder)

    def restore():
        shutil.rmtree(bundle, ignore_errors=True)
        shutil.copytree(exported, bundle)

    def check():
        return [content(exported), new].index(content(bundle))

    assert 0 in kill_at_20_moments(export, trained.folder, bundle, "baseline", restore=restore, check=check)


def test_a_gate_that_is_killed_leaves_whole_files_of_one_gate(exported, parts, tmp_path):
    files = {name: tmp_path / "out" / name for name in ("report", "junit", "csv")}
    ends = {"report": b"}\n", "junit": b"</testsuites>\n", "csv": b"\r\n"}
    bundle, options = content(exported), {"duration": 0.01, "threads": 1, **files}

    def check():
        found = {name: path.read_bytes() for name, path in files.items() if path.exists()}
        assert all(text.endswith(ends[name]) for name, text in found.items()) and content(exported) == bundle
        assert "report" not in found or json.loads(found["report"])["images"] == len(found["csv"].splitlines()) - 1
        return len(found)

    def restore():
        bench(exported, parts, Limits(min_fps=1), **options)

    assert (
        len(
            set(
                kill_at_20_moments(bench, exported, parts, Limits(min_fps=1e9), restore=restore, check=check, **options)
            )
        )
        > 1
    )


def test_overwrite_deletes_only_the_runs_own_files(trained, parts, small, tmp_path):
    folder = shutil.copytree(trained.folder, tmp_path / "run")
    mine = ["teacher2024-best.safetensors", "teacher2.safetensors", "checkpoint-best.safetensors", "search/notes.txt"]
    for name in mine:
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text("mine")
    quick = small | {"epochs": 1, "teacher_epochs": 1, "baseline": False}
    distill(parts, folder, overwrite=True, **quick)
    assert [name for name in mine if (folder / name).exists()] == mine
    with pytest.raises(KdedgeError, match="teacher2.safetensors"):
        distill(parts, folder, overwrite=True, **quick | {"teacher": ["test_resnet"] * 2})
    assert [(folder / name).read_text() for name in mine] == ["mine"] * 4


def test_clearing_the_cache_spares_a_run(parts, small, tmp_path, monkeypatch):
    monkeypatch.setenv("KDEDGE_CACHE", str(tmp_path / "cache"))
    train, codes, clear = stage.train, [], [sys.executable, "-m", "kdedge", "cache", "--clear"]
    monkeypatch.setattr(stage, "train", lambda job: codes.append(subprocess.run(clear).returncode) or train(job))
    distill(parts, tmp_path / "run", **small | {"epochs": 1, "teacher_epochs": 1, "baseline": False})
    assert codes == [2, 2] and subprocess.run(clear).returncode == 0 and not list((tmp_path / "cache").glob("*.npy"))


def test_a_workers_error_reaches_its_parent(exported, tmp_path):
    (tmp_path / "empty.png").touch()
    script = (
        "import multiprocessing, sys, kdedge\n"
        "def work(path): return kdedge.Classifier(sys.argv[1], threads=1).predict(path)\n"
        "try: multiprocessing.get_context('fork').Pool(1).map_async(work, sys.argv[2:]).get(20)\n"
        "except kdedge.KdedgeError as error: print(error)"
    )
    said = subprocess.check_output([sys.executable, "-c", script, exported, tmp_path / "empty.png"], text=True)
    assert said.count("Cannot read") == 1


@pytest.mark.parametrize("redirection", [">&-", ">/dev/full"])
def test_output_that_cannot_be_written_is_an_error(exported, parts, redirection):
    command = f'"$0" -m kdedge bench "$1" "$2" --duration=0.001 --min-fps=1 {redirection}'
    done = subprocess.run(["sh", "-c", command, sys.executable, exported, parts], stderr=subprocess.PIPE)
    assert done.returncode == 2 and b"Traceback" not in done.stderr


@pytest.mark.parametrize("command", ["predict", "bench"])
def test_a_reader_that_has_gone_is_an_error(exported, parts, command):
    reading, writing = os.pipe()
    os.close(reading)
    brief = ["--duration=0.001"] * (command == "bench")
    done = subprocess.run(
        [sys.executable, "-m", "kdedge", command, exported, parts, *brief], stdout=writing, stderr=subprocess.PIPE
    )
    os.close(writing)
    assert done.returncode == 2 and done.stderr.endswith(b"Broken pipe\n")


def test_control_characters_in_names_break_no_record(exported, small, tmp_path, capsys):
    assert main(["predict", str(exported), str(save(tmp_path / "a\tb\nc.png", photo(0)))]) == 0
    (line,) = capsys.readouterr().out.splitlines()
    assert line.split("\t")[0].endswith(r"a\tb\nc.png")
    for name in ("defect", "ok\x7f"):
        write_class(tmp_path / "data" / name, 12, name == "defect")
    distill(tmp_path / "data", tmp_path / "run", **small | {"good": "ok\x7f", "epochs": 1, "teacher_epochs": 1})
    assert (
        main(
            [
                "distill",
                str(tmp_path / "data"),
                "-o",
                str(tmp_path / "run"),
                "--resume",
                f"--config={tmp_path}/run/settings.toml",
            ]
        )
        == 0
    )


def test_a_run_that_is_kept_to_the_cpu_shrinks_there(trained, parts, small, tmp_path, monkeypatch):
    devices = []
    monkeypatch.setattr(
        "kdedge.shrink.stage.Device", lambda choice="auto", *_, **__: devices.append(choice) or sys.exit(0)
    )
    stated = small | {"teacher": trained.folder, "epochs": 1, "device": "cpu"}
    assert main(["run", str(parts), "-o", str(tmp_path), "--no-baseline", "--shrink", *flags(stated)]) == 0
    assert devices == ["cpu"]


def test_export_names_corrected_labels_and_goes_by_them(trained, parts, tmp_path, capsys):
    data = shutil.copytree(parts, tmp_path / "data")
    (data / "val/good/003.png").rename(data / "val/defect/was good.png")
    assert main(["export", str(trained.folder), "-o", str(tmp_path / "bundle"), "--data", str(data)]) == 0
    assert "val/defect/was good.png (good to defect)" in capsys.readouterr().err
    assert json.loads((tmp_path / "bundle/manifest.json").read_text())["precisions"]["fp32"]["val"]["good"] == 9
