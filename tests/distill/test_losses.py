"""Each loss against a value worked by hand or with SciPy."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from scipy.special import rel_entr, softmax

from kdedge.distill.losses import graph_loss, knowledge_of, label_loss, logit_loss, relation_loss, terms
from kdedge.models.network import Features
from kdedge.runs.settings import Settings


def random_pass(seed, channels, side=3, batch=4):
    generator = torch.Generator().manual_seed(seed)
    maps = [torch.randn(batch, channels, side, side, generator=generator) for _ in range(3)]
    return Features(torch.randn(batch, 3, generator=generator), maps[2], maps[:2])


def test_logit_loss_by_hand():
    teacher = torch.tensor([[2 * math.log(3), 0.0]])  # 3/4 and 1/4 at a temperature of 2
    expected = 4 * (0.75 * math.log(1.5) + 0.25 * math.log(0.5))
    assert logit_loss(torch.zeros(1, 2), [teacher], 2.0).item() == pytest.approx(expected)


@given(st.integers(0, 1000), st.floats(0.5, 20), st.integers(1, 3))
def test_logit_loss_averages_the_teachers_probabilities(seed, temperature, count):
    student, *teachers = (random_pass(seed + number, 1).logits for number in range(count + 1))
    target = np.mean([softmax(each.double().numpy() / temperature, axis=1) for each in teachers], axis=0)
    expected = temperature**2 * rel_entr(target, softmax(student.double().numpy() / temperature, axis=1)).sum(1).mean()
    assert logit_loss(student, teachers, temperature).item() == pytest.approx(expected, rel=1e-3, abs=1e-4)


def test_label_loss_passes_over_unlabelled_images():
    logits = torch.tensor([[math.log(3), 0.0], [0.0, 0.0], [9.0, -9.0]])
    targets = torch.tensor([[1.0, 0.0], [0.5, 0.5], [0.0, 0.0]])
    assert label_loss(logits, targets).item() == pytest.approx(-(math.log(0.75) + math.log(0.5)) / 2)


def test_relation_loss_matches_cosines_whatever_the_channel_counts():
    passes = random_pass(0, 5), random_pass(1, 64)
    within, across = [], []
    for each_pass in passes:
        cells = each_pass.last.flatten(2).mT.numpy()
        within.append(np.array([1 - cdist(each, each, "cosine") for each in cells]))
        across.append(1 - cdist(cells.mean(1), cells.mean(1), "cosine"))
    expected = np.mean((within[0] - within[1]) ** 2) + np.mean((across[0] - across[1]) ** 2)
    assert relation_loss(*(knowledge_of(each, (3, 3)) for each in passes)).item() == pytest.approx(expected, rel=1e-4)


def test_graph_loss_matches_distances():
    passes, parts = (random_pass(0, 5), random_pass(1, 64)), []
    for logits, last, maps, _ in passes:
        pooled = last.mean((2, 3)).numpy()
        edges = cdist(pooled, pooled, "sqeuclidean")
        moved = ((maps[1] - maps[0]) ** 2).sum((1, 2, 3)).numpy()
        parts.append((logits.numpy(), edges / edges.max(), moved / moved.max()))
    expected = sum(weight * np.mean((one - other) ** 2) for weight, one, other in zip((0.005, 1, 1), *parts))
    assert graph_loss(*(knowledge_of(each, (3, 3)) for each in passes)).item() == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(
    "alpha, irg, weights",
    [(0, 0, {"ce": 1}), (1, 0, {"ce": 0, "kd": 1}), (0.75, 2, {"ce": 0.25, "kd": 0.75, "irg": 2})],
)
def test_labels_only_teacher_only_and_both(alpha, irg, weights):
    student, teacher = knowledge_of(random_pass(0, 5, side=2), (3, 3)), knowledge_of(random_pass(1, 8), (3, 3))
    found = terms(
        student.logits, torch.eye(4, 3), [(student, teacher)], [], Settings(alpha=alpha, irg=irg).resolved(2, 9, 9, 9)
    )
    assert {name: weight for name, (weight, _) in found.items()} == weights


@pytest.mark.parametrize("form", ["relation", "graph"])
def test_extreme_half_precision_logits_and_dead_maps_give_finite_losses_and_gradients(form):
    logits = torch.tensor([[60000.0, -60000.0]] * 4).half().requires_grad_()
    dead = torch.zeros(4, 8, 3, 3).half().requires_grad_()
    student, teacher = (
        knowledge_of(Features(logits, dead, [dead] * 2), (3, 3)),
        knowledge_of(Features(-logits.detach(), dead.detach(), [dead.detach()] * 2), (3, 3)),
    )
    found = terms(
        student.logits,
        torch.eye(4, 2),
        [(student, teacher)],
        [teacher.logits],
        Settings(irg=3, irg_form=form).resolved(2, 9, 9, 9),
    )
    total = sum(weight * value for weight, value in found.values())
    total.backward()
    assert len(found) == 4 and total.isfinite() and logits.grad.isfinite().all() and dead.grad.isfinite().all()


@pytest.mark.parametrize("classes, expected", [(2, 1), (5, 1), (6, 2), (100, 2)])
def test_the_default_temperature_stops_at_two(classes, expected):
    assert Settings().resolved(classes, 100, 100, 100).temperature == expected


@pytest.mark.parametrize(
    "classes, stated, expected",
    [
        (2, {}, 3),
        (9, {}, 3),
        (10, {}, 0),
        (2, {"irg": 0}, 0),
        (100, {"irg": 5}, 5),
        (100, {"alpha": 0}, 3),
        (100, {"irg_form": "graph"}, 3),
        (100, {"projector": "conv"}, 3),
    ],
)
def test_irg_is_off_for_many_classes_unless_a_setting_asks_for_it(classes, stated, expected):
    assert Settings(**stated).resolved(classes, 100, 100, 100).irg == expected
