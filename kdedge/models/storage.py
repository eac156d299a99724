"""Tensors on disk, as safetensors with JSON beside them in the file: opening one cannot run code."""

import json
from collections.abc import Mapping
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

from kdedge.edge.images.pixels import Preprocess
from kdedge.errors import KdedgeError
from kdedge.files import PathLike, blaming, sha256, write_bytes
from kdedge.models.network import Network, build
from kdedge.models.plain import drop_gates, gated_blocks, is_smooth, rectify
from kdedge.records import load

FORMAT = 3  # 1 has no `pool`, `gated` or `smooth`, and 2 no map head


def save_tensors(path: PathLike, tensors: Mapping[str, Tensor], about: dict[str, Any]) -> None:
    plain = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    about = {"format": FORMAT, "hash": tensor_hash(plain), **about}
    write_bytes(path, safetensors.torch.save(plain, {"kdedge": json.dumps(about)}))


def load_tensors(path: PathLike) -> tuple[dict[str, Tensor], dict[str, Any] | None]:
    """The tensors, and what `save_tensors` recorded with them, which is None in a file from elsewhere."""
    try:
        with safetensors.safe_open(path, "pt") as file:
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
            about = (file.metadata() or {}).get("kdedge")
    except safetensors.SafetensorError as error:
        raise KdedgeError(f"{path} is damaged ({error}).") from None
    if about is None:
        return tensors, None
    with blaming(path):
        about = json.loads(about)
        if about["format"] > FORMAT:
            raise KdedgeError(f"{path} has the newer format {about['format']}. Upgrade kdedge.")
        if about["hash"] != tensor_hash(tensors):
            raise ValueError("the weights do not match their hash")
    return tensors, about


def tensor_hash(tensors: Mapping[str, Tensor]) -> str:
    flat = ((name, tensors[name].detach().cpu().reshape(-1).view(torch.uint8)) for name in sorted(tensors))
    return sha256("".join(name + sha256(values.numpy().data) for name, values in flat).encode())


def save_network(path: PathLike, network: Network) -> None:
    about = {
        "architecture": network.architecture,
        "depth": getattr(network.body, "depth", None) if hasattr(network.body, "trunk") else None,
        "pool": network.pool,
        "gated": bool(gated_blocks(network)),
        "smooth": is_smooth(network),
        "classes": network.body.get_classifier().out_features,
        "preprocess": network.preprocess._asdict(),
    }
    save_tensors(path, network.state_dict(), about)


def load_network(path: PathLike) -> Network:
    return restore_network(path, *load_tensors(path))


def restore_network(path: PathLike, tensors: dict[str, Tensor], about: Any) -> Network:
    with blaming(path):
        preprocess, channels = load(Preprocess, about["preprocess"]), tensors["offset"].shape[1]
        if about["classes"] > max(len(tensor) for tensor in tensors.values() if tensor.ndim):
            raise ValueError("it claims more classes than it has weights for")
        network = build(
            about["architecture"],
            about["classes"],
            preprocess,
            channels=channels,
            depth=about["depth"],
            pool=about.get("pool"),
            defective=tensors["body.defective"][0].bool().tolist() if "body.defective" in tensors else None,
        )
        if not about.get("gated", True):
            drop_gates(network)
        if not about.get("smooth", True):
            rectify(network)
        _take_widths(network, tensors)
        try:
            network.load_state_dict(tensors)
        except RuntimeError:
            raise ValueError(f"its weights do not fit {about['architecture']}") from None
    return network.eval()


def _take_widths(network: Network, tensors: Mapping[str, Tensor]) -> None:
    """Narrow each layer to the stored one, so that a pruned network needs no description but its weights."""
    for prefix, module in network.named_modules():
        if not isinstance(module, (nn.Conv2d, nn.BatchNorm2d, nn.Linear)) or module.weight is None:
            continue
        shape = tensors[f"{prefix}.weight"].shape
        if shape == module.weight.shape:
            continue
        for name, own in module.state_dict().items():
            blank = own.new_empty(tensors[f"{prefix}.{name}"].shape)
            setattr(module, name, nn.Parameter(blank) if name in ("weight", "bias") else blank)
        if isinstance(module, nn.Conv2d):
            module.groups = shape[0] if module.groups == module.out_channels > 1 else module.groups
            module.out_channels, module.in_channels = shape[0], shape[1] * module.groups
        elif isinstance(module, nn.Linear):
            module.out_features, module.in_features = shape
        else:
            module.num_features = shape[0]
