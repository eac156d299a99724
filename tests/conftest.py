import logging
import os

import pytest
from hypothesis import settings

os.environ["OMP_NUM_THREADS"] = "1"  # the same arithmetic in tests and in the commands that they start
os.environ["HF_HUB_OFFLINE"] = "1"
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def cache_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cache")
    os.environ["KDEDGE_CACHE"] = str(folder)
    return folder


@pytest.fixture(autouse=True)
def logger():
    """A command logs to the standard error of the test that ran it, which is closed afterwards."""
    yield
    log = logging.getLogger("kdedge")
    log.handlers, log.propagate = [], True


@pytest.fixture(scope="session")
def weights(tmp_path_factory):
    """A --weights folder with random weights in place of pretrained ones, so that no test needs a network."""
    import timm
    import torch
    from safetensors.torch import save_file

    from kdedge.models.network import TIMM_NAMES

    folder = tmp_path_factory.mktemp("weights")
    torch.manual_seed(0)
    for name in (
        TIMM_NAMES["mobilenet_v3_small"],
        TIMM_NAMES["resnet18"],
        "test_resnet",
        "test_efficientnet",
        "test_vit",
    ):
        save_file(timm.create_model(name).state_dict(), folder / f"{name}.safetensors")
    return folder


@pytest.fixture(scope="session")
def small(weights):
    """Settings for a run of a few seconds."""
    return {
        "weights": str(weights),
        "teacher": "test_resnet",
        "student": "test_efficientnet",
        "size": "32",
        "epochs": 4,
        "teacher_epochs": 4,
        "views": 2,
        "lr": 0.01,
        "teacher_lr": 0.01,
        "freeze": 0,
        "teacher_freeze": 0,
        "batch_size": 16,
        "amp": "off",
        "good": "good",
    }


@pytest.fixture(scope="session")
def parts(tmp_path_factory):
    from tests.photos import write_parts

    return write_parts(tmp_path_factory.mktemp("parts"), train=32, val=10, test=10)


@pytest.fixture(scope="session")
def trained(tmp_path_factory, parts, small):
    """A finished run. Tests that change it work on a copy."""
    from kdedge.distill import distill

    return distill(parts, tmp_path_factory.mktemp("trained") / "run", **small)


@pytest.fixture(scope="session")
def exported(tmp_path_factory, trained):
    """That run's bundle. Tests that change it work on a copy."""
    from kdedge.export import export

    return export(trained.folder, tmp_path_factory.mktemp("exported") / "bundle", "student").folder
