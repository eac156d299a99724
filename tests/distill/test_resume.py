"""A run that is killed, or finds the disk full, resumes to the result of an unbroken one."""

import errno
import multiprocessing
import os
import random
import shutil
import signal
import subprocess
import sys
import time

import pytest

from kdedge import KdedgeError, files
from kdedge.distill import distill, loop
from kdedge.runs.run import ROLES, Run
from tests.photos import flags, photo, save, write_parts


def result(run):
    histories = [[record | {"seconds": 0} for record in run.history(role)] for role in ROLES]
    weights = [files.sha256((run.folder / f"{role}.safetensors").read_bytes()) for role in ROLES]
    return histories, weights, [run.summary().networks[role].test_acc for role in ROLES]


def test_two_epochs_a_full_disk_and_a_resume_equal_four_epochs(trained, parts, small, tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    replace, epoch, epochs = os.replace, loop._epoch, []
    monkeypatch.setattr(loop, "_epoch", lambda *given: epochs.append(given[4]) or epoch(*given))

    def until_full(source, target):
        if len(epochs) == 11:  # the student's third
            raise OSError(errno.ENOSPC, "No space left on device")
        replace(source, target)

    monkeypatch.setattr(os, "replace", until_full)
    with pytest.raises(OSError, match="No space"):
        distill(parts, tmp_path, **small)
    assert len(Run(tmp_path).history("student")) == 2 and not list(tmp_path.glob(".*.partial"))
    monkeypatch.setattr(os, "replace", replace)
    assert result(distill(parts, tmp_path, resume=True)) == result(trained)
    assert epochs[11:] == [2, 3]


def test_changed_settings_or_data_are_refused_by_name(trained, parts, small, tmp_path):
    folder, data = shutil.copytree(trained.folder, tmp_path / "run"), shutil.copytree(parts, tmp_path / "data")
    with pytest.raises(KdedgeError, match="--lr was 0.01 and is now 0.5"):
        distill(data, folder, resume=True, **small | {"lr": 0.5})
    assert distill(data, folder, resume=True, **small).root == data
    save(data / "train/good/000.png", photo(0))
    save(data / "val/good/new.png", photo(1))
    (data / "test/good/001.png").unlink()
    with pytest.raises(KdedgeError, match="new.png is new, test/good/001.png is gone, train/good/000.png has changed"):
        distill(data, folder, resume=True)


def work(data, folder, settings):
    os.environ["KDEDGE_CACHE"] = str(folder / "cache")
    loop.CHECKPOINT_SECONDS = 0
    distill(data, folder / "run", resume=True, **settings)


def test_killed_at_20_random_moments_a_run_resumes_to_the_same_result(parts, small, tmp_path):
    """Each run is killed at one moment of the unbroken run's span, and each has a cache of its own to fill."""
    context, settings = multiprocessing.get_context("forkserver"), small | {"epochs": 2, "teacher_epochs": 2}
    context.set_forkserver_preload([__name__, "kdedge.distill.stage", "torch.utils.tensorboard", "torch._dynamo"])

    def attempt(folder, seconds=None):
        process = context.Process(target=work, args=(parts, folder, settings))
        process.start()
        started = time.monotonic()
        process.join(seconds)
        process.kill()
        process.join()
        assert process.exitcode in ((0,) if seconds is None else (0, -signal.SIGKILL))
        return time.monotonic() - started

    span, draws = attempt(tmp_path / "whole"), random.Random(0)
    expected, stages = result(Run(tmp_path / "whole/run")), set()
    for number in range(20):
        folder = tmp_path / str(number)
        attempt(folder, span * (number + draws.random()) / 20)
        stages.add(sum((folder / "run" / name).exists() for name in ("run.json", *(f"{r}.safetensors" for r in ROLES))))
        attempt(folder)
        assert result(Run(folder / "run")) == expected
    assert len(stages) >= 3


def test_two_ranks_score_21_images_once_each_and_survive_a_kill(small, tmp_path):
    data, folder = write_parts(tmp_path / "data", train=32, val=10, test=10), tmp_path / "run"
    save(data / "val/good/odd.png", photo(7))
    script = tmp_path / "rank.py"
    script.write_text(
        "import os, signal\nfrom kdedge.distill import loop\nloop.CHECKPOINT_SECONDS, epoch = 0, loop._epoch\n"
        "def dying(job, model, learn, state, number, *rest):\n"
        "    if (os.environ['RANK'], job.name, number) == (os.environ['DIES'], 'student', 2):\n"
        "        os.kill(os.getpid(), signal.SIGKILL)\n"
        "    return epoch(job, model, learn, state, number, *rest)\n"
        "loop._epoch = dying\nimport kdedge.__main__\n"
    )
    launch = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2", "--rdzv-backend", "c10d"]
    launch += ["--rdzv-endpoint", "127.0.0.1:0", "--local-addr", "127.0.0.1"]
    command = [*launch, script, "distill", data, "-o", folder, "--resume", "--device", "cpu", *flags(small)]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    assert subprocess.run(command, env=environment | {"DIES": "1"}, capture_output=True).returncode
    assert len(Run(folder).history("student")) == 2
    done = subprocess.run(command, env=environment | {"DIES": "none"}, capture_output=True, text=True)
    assert done.returncode == 0 and "resuming after epoch 2" in done.stderr, done.stderr
    run, alone = Run(folder), distill(data, tmp_path / "alone", **small)
    assert run.logits("student", "val").shape == (21, 2) and "2 ranks" in run.summary().device
    assert done.stdout.count("parameters") == 1
    for role in ROLES:
        assert run.summary().networks[role].val_acc == pytest.approx(alone.summary().networks[role].val_acc, abs=5)
