"""The optimiser under a gradient scaler, as on a GPU."""

import copy

import torch

from kdedge.distill.device import Device
from kdedge.distill.task import Task
from kdedge.edge.images.pixels import Preprocess
from kdedge.models.network import build
from kdedge.runs.settings import Settings


def test_sgd_after_a_first_step_that_overflows_follows_plain_sgd(monkeypatch):
    monkeypatch.setattr(torch, "empty_like", lambda like: torch.full_like(like, torch.nan))  # memory never written
    settings = Settings(optimizer="sgd", pretrained=False, weight_decay=0, lr=0.1).resolved(2, 8, 8, 8)
    task = Task([build("test_resnet", 2, Preprocess(32, 32, 1))], [], settings, Device("cpu"))
    reference = copy.deepcopy(task.networks)
    optimizer, plain = task.optimizer(settings), torch.optim.SGD(reference.parameters(), 0.1, momentum=0.9)
    scaler = torch.amp.GradScaler("cpu")

    def loss(module):
        return sum(each.square().sum() for each in module.parameters())

    for factor in (torch.inf, 1, 1):
        optimizer.zero_grad()
        scaler.scale(factor * loss(task)).backward()
        scaler.step(optimizer)
        scaler.update()
    for _ in range(2):
        plain.zero_grad()
        loss(reference).backward()
        plain.step()
    torch.testing.assert_close(task.networks.state_dict(), reference.state_dict())
