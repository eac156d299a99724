"""A timm network together with its input: it takes pixels from 0 to 255 and normalises them itself."""

from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import timm
import torch
from timm.layers import SelectAdaptivePool2d
from torch import Tensor, nn

from kdedge.edge.images.pixels import Preprocess
from kdedge.errors import KdedgeError
from kdedge.models.maps import MapHead, map_depth
from kdedge.models.shallow import Shallow

TIMM_NAMES = {
    "mobilenet_v3_small": "mobilenetv3_small_100.lamb_in1k",
    "mobilenet_v3_minimal": "tf_mobilenetv3_small_minimal_100.in1k",  # with no squeeze-excite, and ReLU
    "resnet18": "resnet18.a1_in1k",
    "resnet50": "resnet50.tv_in1k",  # fine-tunes in fewer steps than the newer a1 weights
    "dinov2": "vit_small_patch14_reg4_dinov2.lvd142m",
}


class Features(NamedTuple):
    """One pass of a network. Each map is B x C x H x W."""

    logits: Tensor
    last: Tensor  # the map that the head pools
    deepest: Sequence[Tensor] = ()  # after the first and the last block of the deepest stage, where it has two
    places: Tensor | None = None  # of a map head: each class's evidence, then the oddness


class Network(nn.Module):
    def __init__(
        self, architecture: str, body: nn.Module, preprocess: Preprocess, mean: Sequence[float], std: Sequence[float]
    ) -> None:
        """`mean` and `std` are on a scale of 0 to 1. Three of each turn a mono input into a colour body's."""
        super().__init__()
        self.architecture, self.body, self.preprocess = architecture, body, preprocess
        self.register_buffer("offset", 255 * torch.tensor(mean, dtype=torch.float32).view(1, -1, 1, 1))
        self.register_buffer("scale", 1 / (255 * torch.tensor(std, dtype=torch.float32).view(1, -1, 1, 1)))

    def forward(self, pixels: Tensor) -> Tensor:
        return self.body((pixels - self.offset) * self.scale)

    def features(self, pixels: Tensor) -> Features:
        # timm gives a map for each stage. IRG's graph form also needs one from inside a stage, which takes a hook.
        taps: list[Tensor] = []
        stage = _deepest_stage(self.body)
        with ExitStack() as hooks:
            for block in (stage[0], stage[-1]) if stage else ():
                hooks.enter_context(block.register_forward_hook(lambda _block, _input, output: taps.append(output)))
            normalised = ((pixels - self.offset) * self.scale).contiguous(memory_format=torch.channels_last)
            final, (last,) = self.body.forward_intermediates(normalised, indices=1, norm=True)
        if final.ndim == 4 and final.shape[2:] == last.shape[2:]:  # with any convolution after the last stage
            last = final
        alike = len(taps) == 2 and taps[0].shape == taps[1].shape
        deepest = [tap if tap.ndim == 4 else tap[:, None] for tap in taps] if alike else []
        if isinstance(self.body, MapHead):
            places = self.body.places(final)
            return Features(self.body.logits(final, places), last, deepest, places)
        return Features(self.body.forward_head(final), last, deepest)

    def stage_maps(self, pixels: Tensor) -> tuple[Tensor, list[Tensor]]:
        """What the head takes, and each stage's map."""
        return self.body.forward_intermediates((pixels - self.offset) * self.scale)

    @property
    def has_map(self) -> bool:
        return isinstance(self.body, MapHead)

    def stages(self) -> list[list[nn.Parameter]]:
        """The parameters of the stem, then of each stage in turn, then of the head."""
        matcher = self.body.group_matcher(coarse=True)
        groups = timm.models.group_parameters(self.body, matcher, return_values=True)
        return [groups[number] for number in sorted(groups)]

    @property
    def pool(self) -> str | None:
        """How the head pools the last feature map, in timm's words; None in a network that has no such layer."""
        return getattr(getattr(self.body, "global_pool", None), "pool_type", None)

    @property
    def parameter_count(self) -> int:
        return sum(parameter.numel() for parameter in self.parameters())


def _deepest_stage(body: nn.Module) -> nn.Sequential | None:
    """The last run of two or more like blocks."""
    for module in reversed(list(body.modules())):
        alike = isinstance(module, nn.Sequential) and len(module) > 1 and len({type(block) for block in module}) == 1
        if alike and next(module[0].children(), None) is not None and not isinstance(module[0], nn.Sequential):
            return module
    return None


def is_depthwise(layer: nn.Module) -> bool:
    return isinstance(layer, nn.Conv2d) and layer.groups == layer.in_channels > 1


def has_depthwise(network: nn.Module) -> bool:
    return any(map(is_depthwise, network.modules()))


def is_architecture(name: str) -> bool:
    """Only timm's built-in networks: a name with a source prefix would make timm fetch and follow a foreign config."""
    return ":" not in name and timm.is_model(TIMM_NAMES.get(name, name))


def build(
    architecture: str,
    classes: int,
    preprocess: Preprocess,
    pretrained: bool = False,
    weights: str | None = None,
    channels: int | None = None,
    depth: int | None = None,
    normalisation: Sequence[float] = (0.45, 0.225),
    pool: str | None = None,
    defective: Sequence[bool] | None = None,
) -> Network:
    """A new network. `weights` is a folder to take pretrained ones from; `depth` keeps only the first stages.

    `normalisation` is the images' mean and deviation, from 0 to 1.
    `pool` replaces average pooling, where there is that. `defective` marks the classes of a map head.
    """
    if not is_architecture(architecture):
        raise KdedgeError(f"{architecture!r} is not {', '.join(TIMM_NAMES)} or the name of a timm network.")
    name, channels = TIMM_NAMES.get(architecture, architecture), channels or preprocess.channels
    config = timm.models.get_pretrained_cfg(name)
    options: dict[str, object] = {"num_classes": classes, "in_chans": channels}
    if architecture == "mobilenet_v3_minimal":
        options["pad_type"] = ""  # even on both sides, as in the others: TensorFlow's takes a layer of its own
    if config.fixed_input_size:
        options["img_size"] = (preprocess.height, preprocess.width)
    if pretrained and weights:
        options["pretrained_cfg_overlay"] = {"file": _local_weights(Path(weights), name), "custom_load": False}
    try:
        body = timm.create_model(name, pretrained=pretrained, **options)
    except Exception as error:  # the hub's client raises many kinds
        if not pretrained:
            raise
        raise KdedgeError(
            f"Cannot load the pretrained weights of {name} ({str(error).strip().splitlines()[0]}). {_supply(name)}"
        ) from None
    if isinstance(head := body.get_classifier(), nn.Linear):
        nn.init.normal_(head.weight, std=1e-3)  # timm's is large for few classes, and would scramble the features
    layer = getattr(body, "global_pool", None)
    if pool and layer and getattr(layer, "pool_type", None) == "avg":
        body.global_pool = SelectAdaptivePool2d(pool_type=pool, flatten=isinstance(layer.flatten, nn.Flatten))
    mean, std = ([value] * channels for value in normalisation)
    if defective is not None:
        depth = depth or map_depth(body, channels)
        if not depth:
            raise KdedgeError(f"{architecture} cannot be cut for a map head. Use --head whole, or another --student.")
        body = MapHead(body, depth, defective)
    elif depth is not None:
        body = Shallow(body, depth, classes)
    return Network(architecture, body, preprocess, mean, std)


def has_weights(folder: str | None, architecture: str) -> bool:
    """Whether that --weights folder has this network. Without one, any can be downloaded."""
    return not folder or any(
        path.is_file() for path in _places(Path(folder), TIMM_NAMES.get(architecture, architecture))
    )


def _places(folder: Path, name: str) -> tuple[Path, Path]:
    return folder / f"{name}.safetensors", folder / name / "model.safetensors"


def _local_weights(folder: Path, name: str) -> str:
    for path in _places(folder, name):
        if path.is_file():
            return str(path)
    raise KdedgeError(f"{folder} has no weights for {name}. {_supply(name)}")


def _supply(name: str) -> str:
    return (
        f"On a machine with a network, download model.safetensors from https://huggingface.co/timm/{name}, "
        f"save it as FOLDER/{name}.safetensors, and pass --weights FOLDER."
    )
