"""The loss terms, in float32. A method is a weighted set of them; `terms` says which."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from kdedge.models.network import Features
from kdedge.runs.settings import ResolvedSettings

MAX_GRID = 7
EPSILON = 1e-6


class Knowledge(NamedTuple):
    """All that the losses need of one network's pass, and so all that is stored of a teacher's."""

    logits: Tensor  # B x classes
    pooled: Tensor  # B x C: the last feature map's mean over positions
    within: Tensor  # B x N x N: cosines between its positions
    change: Tensor  # B: the squared distance from the first to the last block of the deepest stage


def grid_of(features: Tensor) -> tuple[int, int]:
    return min(MAX_GRID, features.shape[2]), min(MAX_GRID, features.shape[3])


def knowledge_of(features: Features, grid: tuple[int, int]) -> Knowledge:
    """`grid` is the teacher's."""
    last = features.last.float()
    cells = last if last.shape[2:] == grid else F.interpolate(last, grid, mode="bilinear", antialias=True)
    cells = F.normalize(cells.flatten(2), dim=1, eps=EPSILON)
    change = last.new_zeros(len(last))
    if features.deepest:
        change = (features.deepest[1].float() - features.deepest[0].float()).square().mean((1, 2, 3))
    return Knowledge(features.logits.float(), last.mean((2, 3)), cells.mT @ cells, change)


def label_loss(logits: Tensor, targets: Tensor) -> Tensor:
    """Cross-entropy with soft labels, over the images that have any."""
    return -(targets * logits.log_softmax(1)).sum() / targets.sum().clamp_min(1)


def logit_loss(student: Tensor, teachers: Sequence[Tensor], temperature: float) -> Tensor:
    """T^2 KL(teacher || student) on softened probabilities, which are averaged over the teachers."""
    each = torch.stack([(logits / temperature).log_softmax(1) for logits in teachers])
    target = each.logsumexp(0) - math.log(len(teachers))
    softened = (student / temperature).log_softmax(1)
    return temperature**2 * F.kl_div(softened, target, reduction="batchmean", log_target=True)


def relation_loss(student: Knowledge, teacher: Knowledge) -> Tensor:
    """IRG's relation form. The entries are cosines already: scaling by the channel count would only shrink them."""
    across = [F.normalize(each.pooled, dim=1, eps=EPSILON) for each in (student, teacher)]
    return F.mse_loss(student.within, teacher.within) + F.mse_loss(*(unit @ unit.T for unit in across))


def graph_loss(student: Knowledge, teacher: Knowledge) -> Tensor:
    """IRG's graph form: vertices, edges and transformation."""

    def relative(values: Tensor) -> Tensor:
        return values / values.max().clamp_min(EPSILON)

    def edges(pooled: Tensor) -> Tensor:
        squares = pooled.square().sum(1)
        return relative((squares[:, None] + squares[None] - 2 * pooled @ pooled.T).clamp_min(0))

    # Logits are unbounded where the other two lie in 0 to 1, so the vertices take a small weight.
    vertices = 0.005 * F.mse_loss(student.logits, teacher.logits)
    transformation = F.mse_loss(relative(student.change), relative(teacher.change))
    return vertices + F.mse_loss(edges(student.pooled), edges(teacher.pooled)) + transformation


def terms(
    logits: Tensor,
    targets: Tensor,
    pairs: Sequence[tuple[Knowledge, Knowledge]],
    peers: Sequence[Tensor],
    settings: ResolvedSettings,
) -> dict[str, tuple[float, Tensor]]:
    """Each term's weight and value, by name.

    `pairs` has the student's and the teacher's outputs for each teacher.
    `peers` has the logits of the other networks in training.
    """
    alpha = settings.alpha if pairs else 0.0
    found = {"ce": (1 - alpha, label_loss(logits, targets))}
    if alpha:
        found["kd"] = alpha, logit_loss(logits, [teacher.logits for _, teacher in pairs], settings.temperature)
    if pairs and settings.irg:
        form = {"relation": relation_loss, "graph": graph_loss}[settings.irg_form]
        found["irg"] = settings.irg, torch.stack([form(*pair) for pair in pairs]).mean()
    if peers:
        found["mutual"] = 1.0, logit_loss(logits, [peer.detach() for peer in peers], 1.0)
    return found
