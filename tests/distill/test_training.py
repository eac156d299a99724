"""The loop, its views and the stored teacher outputs."""

import copy
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from kdedge import KdedgeError
from kdedge.distill import store, task
from kdedge.distill.device import Device
from kdedge.distill.evaluation import evaluate
from kdedge.distill.loop import TrainingJob, _ramp, train
from kdedge.distill.losses import knowledge_of, logit_loss, relation_loss
from kdedge.distill.store import Teacher
from kdedge.distill.views import Images, Views, repeats
from kdedge.edge import measures
from kdedge.edge.images.pixels import Preprocess, to_pixels
from kdedge.edge.parts import Sample
from kdedge.files import sha256
from kdedge.models.network import build
from kdedge.models.storage import load_tensors
from kdedge.runs.settings import Settings
from tests.photos import photo

STUDENTS = ["mobilenet_v3_small", "resnet18"]
PREPROCESS = Preprocess(48, 48, 1)


def job(student, count, teacher=None, pixels=None, **stated):
    settings = Settings(**{"pretrained": False, "epochs": 1, "amp": "off"} | stated).resolved(2, count, count, count)
    labels = np.arange(count) % 2
    pixels = np.stack([photo(n, label)[None] for n, label in enumerate(labels)]) if pixels is None else pixels
    samples = [
        Sample("", label, "train", None, *[sha256(b"%d" % n + pixels[n].tobytes())] * 3)
        for n, label in enumerate(labels.tolist())
    ]
    images, views = Images(pixels, Device("cpu", settings.amp)), Views(samples, 2, settings)
    teachers = [Teacher(teacher, images, views, settings.views)] if teacher else []
    for each in teachers:
        each.fill()
    return TrainingJob(
        "student", lambda: [build(student, 2, PREPROCESS)], settings, views, images, images, labels, teachers
    )


@pytest.fixture(scope="module", params=STUDENTS)
def taught(request):
    """200 images, 5 epochs."""
    work = job(request.param, 200, epochs=5)
    return work, *train(work)


@pytest.mark.parametrize("student", STUDENTS)
def test_distillation_leaves_the_teacher_unchanged(student):
    teacher = build("test_resnet", 2, PREPROCESS).train()
    work = job(student, 16, teacher, batch_size=8, views=0)
    held = teacher, work.teachers[0]._network
    before = [copy.deepcopy(each.state_dict()) for each in held]
    _, history = train(work)
    assert {"loss_ce", "loss_kd", "loss_irg"} <= set(history[0])
    for network, state in zip(held, before):
        assert all(torch.equal(values, state[name]) for name, values in network.state_dict().items())


@pytest.mark.parametrize("views", [0, 3])
def test_a_copy_of_the_teacher_has_no_loss_on_shuffled_augmented_views(taught, views, monkeypatch):
    monkeypatch.setattr(store, "FILE_ROWS", 10)
    network = taught[1]
    work = job(network.architecture, 24, network, views=views, mixup=0.5, jitter=0.2)
    teacher, rows = work.teachers[0], np.random.default_rng(0).permutation(24)[:16]

    def losses(seen, asked):
        with torch.no_grad():
            own = knowledge_of(
                network.features(work.views.render(work.images, work.views.draw(rows, seen))), teacher.grid
            )
        theirs = teacher.outputs(rows, asked)
        return logit_loss(own.logits, [theirs.logits], 4).item(), relation_loss(own, theirs).item()

    assert max(*losses(0, 0), *losses(2, 2)) < 1e-5
    assert min(losses(0, 1)) > 1e-4


def test_stored_outputs_are_reused_by_other_seeds_and_not_by_other_views(monkeypatch):
    teacher = build("test_resnet", 2, PREPROCESS)
    job("resnet18", 8, teacher, views=2)
    monkeypatch.setattr(Teacher, "_compute", lambda *_: 1 / 0)
    train(job("test_efficientnet", 8, teacher, views=2, seed=5, epochs=3, temperature=2))
    with pytest.raises(ZeroDivisionError):
        job("resnet18", 8, teacher, views=2, light=0.5)


def test_a_diverged_network_is_an_error_and_is_never_saved(tmp_path, monkeypatch):
    monkeypatch.setattr("kdedge.distill.loop.CHECKPOINT_SECONDS", 0)
    networks = [build("test_resnet", 2, PREPROCESS)]

    def spoil(history):
        if len(history) == 1:  # from the second epoch on, every output is NaN
            networks[0].body.get_classifier().register_forward_hook(lambda *passed: passed[2] * torch.nan)

    work = replace(job("", 16, epochs=4), build=lambda: networks, checkpoint=tmp_path / "saved", watch=spoil)
    with pytest.raises(KdedgeError, match="diverged in epoch 2"):
        train(work)
    tensors, about = load_tensors(tmp_path / "saved")
    assert len(about["history"]) == 1 and all(values.isfinite().all() for values in tensors.values())


@pytest.mark.parametrize("student", STUDENTS)
@pytest.mark.parametrize("count", [33, 10])
def test_awkward_image_counts_train(student, count):
    _, history = train(job(student, count, build("test_resnet", 2, PREPROCESS), batch_size=32, views=1, epochs=3))
    assert history[-1]["loss_ce"] < history[0]["loss_ce"]


def test_evaluation_mode_scores_like_training_mode(taught):
    work, network, history = taught
    evaluated = measures.accuracy(evaluate(network, work.images), work.val_labels)
    with torch.no_grad():
        training = measures.accuracy(
            copy.deepcopy(network).train()(work.images[np.arange(200)]).numpy(), work.val_labels
        )
    assert evaluated >= 95 and abs(evaluated - training) <= 3
    assert [record["epoch"] for record in history] == [1, 2, 3, 4, 5]


def test_accumulation_takes_the_same_steps_as_one_large_batch():
    """On a network without BatchNorm, whose loss is a plain mean over images."""
    found = []
    for size, passes in ((16, 1), (4, 4)):
        work = job("test_vit", 16, batch_size=size, accumulate=passes, optimizer="sgd")
        found.append(evaluate(train(work)[0], work.images))
    assert np.abs(found[0]).max() > 0.01 and np.allclose(*found, atol=1e-4)


def test_frozen_stages_stay_as_they_were_and_a_projector_is_not_kept():
    start = build("test_resnet", 2, PREPROCESS)
    work = job("", 16, build("test_efficientnet", 2, PREPROCESS), freeze=2, projector="conv-bn", views=1, batch_size=8)
    network, _ = train(replace(work, build=lambda: [copy.deepcopy(start)]))
    same = [all(map(torch.equal, *stages)) for stages in zip(start.stages(), network.stages())]
    assert same[:2] == [True, True] and not any(same[2:])
    assert network.state_dict().keys() == start.state_dict().keys()


def test_running_out_of_memory_halves_the_batch_and_then_gives_advice(monkeypatch):
    forward, sizes = task.Task.forward, []

    def cramped(self, batch, *rest):
        if len(batch.pixels) > room:
            raise torch.OutOfMemoryError
        sizes.append(len(batch.pixels))
        return forward(self, batch, *rest)

    monkeypatch.setattr(task.Task, "forward", cramped)
    room = 8
    train(job("test_resnet", 32))
    assert sizes == [8] * 4
    room = 1
    with pytest.raises(KdedgeError, match="--batch-size 2 --accumulate 16"):
        train(job("test_resnet", 32))


def test_the_irg_weight_rises_twice_on_a_plateau():
    history = [{"val_error": error} for error in [0.5, 0.4] + [0.45] * 10]
    assert [0.3 * _ramp(Settings(epochs=12), history[:n]) for n in (4, 5, 8, 12)] == pytest.approx([0.3, 0.5, 1, 1])
    assert _ramp(Settings(epochs=12, irg_ramp=False), history) == 1


def test_a_model_that_always_says_good_is_not_the_best():
    labels = np.array([0] * 990 + [1] * 10)
    lazy = np.tile([5.0, 0.0], (1000, 1))
    keen = lazy.copy()
    keen[-40:-2] = [0.0, 5.0]
    assert measures.accuracy(lazy, labels) > measures.accuracy(keen, labels)
    assert measures.selection_error(keen, labels) < measures.selection_error(lazy, labels)
    assert repeats(labels, Settings().balance)[[0, -1]].tolist() == [1, 10]


@pytest.mark.parametrize("stated", [{}, {"jitter": 0.3, "light": 0.5}])
@pytest.mark.parametrize("corner", [np.s_[:6, :6], np.s_[:6, -6:], np.s_[-6:, :6], np.s_[600:606, -6:]])
def test_no_view_removes_a_defect_at_the_rim(corner, stated):
    frames = np.full((2, 1260, 500), 230, np.uint8)
    frames[1][corner] = 30
    preprocess = Preprocess(128, 320, 1)
    clean, marked = (job("", 2, pixels=np.stack([to_pixels(frame, preprocess)] * 2), **stated) for frame in frames)
    for number in range(20):
        augmentation = marked.views.draw(np.arange(2), number)
        difference = clean.views.render(clean.images, augmentation) - marked.views.render(marked.images, augmentation)
        assert difference.abs().amax((1, 2, 3)).min() > 10


@given(st.permutations(range(12)), st.integers(0, 10**6))
def test_a_view_depends_on_its_image_and_number_alone(order, number):
    views = job("", 12, mixup=0.5).views
    whole, part = views.draw(np.arange(12), number), views.draw(np.array(order[:5]), number)
    assert all(np.array_equal(every[order[:5]], some) for every, some in zip(whole, part))
    assert np.allclose(views.targets(whole).sum(1), 1)


def test_flips_can_be_switched_off_and_otherwise_come_in_turn():
    rows = np.arange(4)
    still = job("", 4, flips="none", light=0, shading=0, jitter=0, mixup=0)
    assert torch.equal(still.views.render(still.images, still.views.draw(rows, 3)), still.images[rows])
    views = job("", 4).views
    assert len({tuple(views.draw(rows, number).mirror[0]) for number in range(4)}) == 4
