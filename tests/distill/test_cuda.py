"""The CUDA path, against the CPU's. Skipped where there is no GPU."""

import copy
from dataclasses import replace

import numpy as np
import pytest
import torch

from kdedge.distill import distill, loop, views
from kdedge.distill.cuda_graph import CudaGraph
from kdedge.distill.device import Device
from kdedge.distill.loop import train
from kdedge.distill.store import Teacher
from kdedge.distill.views import Images
from kdedge.export import export
from kdedge.models.network import build
from tests.distill.test_training import PREPROCESS, STUDENTS, job

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def on_gpu(work, teacher=None):
    images = Images(work.images[np.arange(len(work.images))].byte().numpy(), Device("cuda", work.settings.amp))
    teachers = [Teacher(teacher, images, work.views, work.settings.views)] if teacher else []
    for each in teachers:
        each.fill()
    return replace(work, images=images, val_images=images, teachers=teachers)


@pytest.fixture
def replays(monkeypatch):
    calls, replay = [], torch.cuda.CUDAGraph.replay
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda graph: calls.append(replay(graph)))
    return calls


@pytest.mark.parametrize("student", STUDENTS)
@pytest.mark.parametrize("capability", [(8, 0), (7, 5)], ids=["bfloat16", "float16"])
def test_it_learns_in_mixed_precision(student, capability, replays, monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda *_: capability)
    work = job(student, 200, epochs=8, views=2, amp="auto")
    _, history = train(on_gpu(work, train(on_gpu(work))[0]))
    assert max(record["val_acc"] for record in history) >= 95
    assert len(replays) > 80


@pytest.mark.parametrize("stated", [{"views": 2}, {"views": 0, "accumulate": 2, "irg_form": "graph"}])
def test_replayed_steps_equal_launched_ones_and_follow_the_cpus(stated, replays, monkeypatch):
    """With an IRG weight that changes, and images that do not fit on the card."""
    monkeypatch.setattr(torch.backends.cudnn, "deterministic", True)
    monkeypatch.setattr(views, "GPU_SHARE", 0)
    monkeypatch.setattr(loop, "_ramp", lambda settings, history: 1 + len(history) // 2)
    start, teacher = build("test_resnet", 2, PREPROCESS), build("test_efficientnet", 2, PREPROCESS)
    work = job("", 50, teacher, epochs=4, batch_size=8, optimizer="sgd", lr=0.002, mixup=0.5, jitter=0.1, **stated)
    work = replace(work, build=lambda: [copy.deepcopy(start)])
    (_, on_cpu), (replayed, found) = train(work), train(on_gpu(work, teacher))
    assert replays
    for name in ("train_loss", "loss_irg", "val_loss"):
        assert [each[name] for each in found] == pytest.approx([each[name] for each in on_cpu], rel=0.05)
    monkeypatch.setattr(loop, "CudaGraph", lambda function: function)
    launched, _ = train(on_gpu(work, teacher))
    torch.testing.assert_close(replayed.state_dict(), launched.state_dict())


def test_a_function_that_waits_for_the_gpu_is_run_and_not_replayed(replays):
    doubled = CudaGraph(lambda tensors: 2 * tensors[0].item())
    assert [doubled([torch.tensor(value).cuda()]) for value in (1, 2, 3)] == [2, 4, 6]
    assert not replays


def test_a_run_that_is_stopped_resumes_and_exports(parts, small, tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    stated, epoch = small | {"device": "cuda", "amp": "auto", "epochs": 8}, loop._epoch

    def stopping(job, model, learn, state, number, advance):
        if (job.name, number) == ("student", 3):
            raise KeyboardInterrupt
        return epoch(job, model, learn, state, number, advance)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(loop, "_epoch", stopping)
        distill(parts, tmp_path / "run", **stated)
    run = distill(parts, tmp_path / "run", resume=True, **stated)
    assert len(run.history("student")) == 8 and run.summary().networks["student"].val_acc >= 90
    export(run.folder, tmp_path / "bundle")


def test_a_map_head_learns_with_replayed_passes(parts, small, tmp_path, replays):
    run = distill(parts, tmp_path / "run", **small | {"head": "map", "amp": "auto", "epochs": 9, "device": "cuda"})
    assert run.summary().student.test_auc >= 95 and len(replays) > 20
