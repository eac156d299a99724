"""The loss terms, in float32. A method is a weighted set of them; `terms` says which."""

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from kdedge.edge.locate import stride_of
from kdedge.models.maps import MapHead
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


class Batch(NamedTuple):
    pixels: Tensor  # B x C x H x W, from 0 to 255; any marked images come last, and have only `maps`
    targets: Tensor  # label weights for each class; all zero for an unlabelled image
    teachers: Sequence[Knowledge]
    maps: Tensor | None = None  # the map teacher's
    masks: Tensor | None = None


Terms = dict[str, tuple[float, Tensor]]  # each one's weight and value, by name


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


def oddness_loss(student: Tensor, teacher: Tensor) -> Tensor:
    """A frame is judged by its oddest place, so a place counts more the odder either of the two finds it."""
    weights = 1 + torch.maximum(student.detach(), teacher).clamp(0, 8).square() / 4
    return (weights * F.smooth_l1_loss(student, teacher, reduction="none")).sum() / weights.sum()


def mask_loss(evidence: Tensor, masks: Tensor, good: Tensor) -> Tensor:
    """Cross-entropy over a defect's places, and over the worst places away from it or on a `good` part.

    A defective photo that has no annotation adds nothing.
    """
    # A strided network's place is centred on its first pixel, which is half a place before its cell's centre.
    down, across = (side // (2 * places) for side, places in zip(masks.shape[2:], evidence.shape[2:]))
    masks = F.pad(masks, (across, -across, down, -down))
    inside = F.adaptive_max_pool2d(masks, evidence.shape[2:]) > 0.25
    near, annotated = F.max_pool2d(inside.float(), 3, 1, 1) > 0, inside.flatten(1).any(1)
    missed = (F.softplus(-evidence) * inside).sum((1, 2, 3)) / inside.sum((1, 2, 3)).clamp_min(1)
    false = (F.softplus(evidence + 1) * ~near).flatten(1).topk(min(8, near[0].numel())).values.mean(1)
    known = annotated | good
    return missed.sum() / annotated.sum().clamp_min(1) + 2 * (false * known).sum() / known.sum().clamp_min(1)


def map_terms(head: MapHead, places: Tensor, features: Tensor, batch: Batch, settings: ResolvedSettings) -> Terms:
    """Those of a map head. `features` is its guess at the map teacher's."""
    found, labelled = {}, len(batch.targets)
    if batch.maps is not None:
        # The teacher's cells tile the image, where a strided network's place is centred on its first pixel.
        down, across = (
            torch.arange(cells, device=places.device) * 2 / (side / stride_of(side, cells)) - 1
            for side, cells in zip(batch.pixels.shape[2:], places.shape[2:])
        )
        grid = torch.stack(torch.meshgrid(across, down, indexing="xy"), 2).expand(len(places), -1, -1, -1)
        sample = partial(F.grid_sample, grid=grid, padding_mode="border")
        # Each place takes the oddest of the four cells around it, so that no peak falls between two places.
        peaks = sample(F.max_pool2d(batch.maps[:, -1:], 2, 1, 1), mode="nearest", align_corners=True)
        found["oddness"] = 1.0, oddness_loss(places[:, -1], peaks[:, 0])
        if settings.dense:
            found["dense"] = settings.dense, F.mse_loss(features, sample(batch.maps, align_corners=False)[:, :-1])
    if batch.masks is not None:
        good = (batch.targets * (1 - head.defective)).sum(1) == 1
        # The masks grow to the cells that overhang the input.
        below, beside = (
            round(own * (cells * stride_of(side, cells) / side - 1))
            for own, side, cells in zip(batch.masks.shape[2:], batch.pixels.shape[2:], places.shape[2:])
        )
        masks = F.pad(batch.masks, (0, beside, 0, below))
        found["mask"] = 0.5, mask_loss(head.evidence(places[:labelled]), masks, good)
    return found


def terms(
    logits: Tensor,
    targets: Tensor,
    pairs: Sequence[tuple[Knowledge, Knowledge]],
    peers: Sequence[Tensor],
    settings: ResolvedSettings,
) -> Terms:
    """Those of every network.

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
