"""Weights files as other trainers save them."""

import argparse
import shutil
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest
import timm
import torch

from kdedge import KdedgeError
from kdedge.distill import plan
from kdedge.distill.supplied import find_supplied, load_supplied
from kdedge.edge.images.pixels import Preprocess
from kdedge.runs.run import Run
from kdedge.runs.settings import Settings

CALLS = []
OWN = timm.create_model("test_resnet", num_classes=2).state_dict()
OTHER = {name: value + 1 for name, value in OWN.items()}
FILE = {"teacher_arch": "test_resnet", "teacher_size": "32"}


class AttributeDict(dict):
    """As Lightning keeps its hyperparameters."""


class Callback:
    def __reduce__(self):
        return called, ("on loading",)


def called(when):
    CALLS.append(when)


def under(prefix, weights=OWN):
    return {prefix + name: value for name, value in weights.items()}


def loaded(content, folder):
    torch.save(content, folder / "teacher.ckpt")
    supplied = find_supplied(str(folder / "teacher.ckpt"))
    return load_supplied(supplied, ["a", "b"], Preprocess(32, 32, 3), Settings(**FILE)).body.state_dict()


CHECKPOINTS = {
    "timm": {"state_dict": OWN, "state_dict_ema": OTHER, "args": argparse.Namespace(lr=0.1), "metric": np.float64(9)},
    "a prefix": {"state_dict": under("net._orig_mod.backbone.")},
    "a loss's weights": {"state_dict": under("model.") | {"criterion.weight": torch.ones(2)}},
    "a loss's weights and no prefix": OWN | {"loss_fn.weight": torch.ones(2)},
    "an averaged copy": {"state_dict": under("model_ema.module.", OTHER) | under("model.")},
    "a head of its own": {name.replace("backbone.fc.", "head.1."): each for name, each in under("backbone.").items()},
    "another wrapper": {"best_weights": OWN, "history": np.arange(3.0)},
    "objects": {
        "state_dict": OWN,
        "hyper_parameters": AttributeDict(data=Path("parts"), counts=defaultdict(list, a=[1])),
        "callbacks": [Callback()],
    },
}


@pytest.mark.parametrize("content", CHECKPOINTS.values(), ids=CHECKPOINTS)
def test_a_trainers_checkpoint_loads_and_none_of_its_code_runs(content, tmp_path):
    torch.testing.assert_close(loaded(content, tmp_path), OWN)
    assert not CALLS


@pytest.mark.parametrize(
    "content, cause",
    [
        (under("model.", OWN | {"layer9.conv.weight": torch.ones(1)}), "unexpected: layer9.conv.weight"),
        ({name: each for name, each in OWN.items() if name != "bn1.bias"}, "missing: bn1.bias"),
        ({name: each for name, each in OWN.items() if "fc." not in name}, "missing: fc.weight, fc.bias"),
        (OWN | {"bn1.bias": torch.ones(1)}, "of another shape: bn1.bias"),
        (under("student.") | under("teacher.", OTHER), "several networks, under 'student.', 'teacher.'"),
        (torch.nn.Linear(2, 2), r"torch.save\(model.state_dict"),
    ],
)
def test_what_does_not_fit_is_named(content, cause, tmp_path):
    with pytest.raises(KdedgeError, match=cause):
        loaded(content, tmp_path)


def test_a_weights_file_is_not_scored_on_splits_that_it_may_have_seen(parts, small, tmp_path, monkeypatch):
    monkeypatch.setattr(plan, "check_teacher", lambda *arguments: None)  # these weights are untrained
    torch.save(OWN, tmp_path / "teacher.pth")

    def planned(data, out, teacher=tmp_path / "teacher.pth", **stated):
        (tmp_path / out).mkdir(exist_ok=True)
        plan.plan(data, tmp_path / out, Settings(**small | FILE | stated | {"teacher": teacher}), stated)
        return Run(tmp_path / out)

    with pytest.raises(KdedgeError, match="hold out as val and test.*--teacher-unseen"):
        planned(parts / "train", "run")
    assert planned(parts, "own").split("test") and planned(parts / "train", "stated", teacher_unseen=True).split("test")
    with pytest.raises(KdedgeError, match="--teacher-unseen"):
        planned(parts / "train", "run", shutil.copy(tmp_path / "teacher.pth", tmp_path / "own"))
