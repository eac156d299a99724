"""A network's weights out of the checkpoint that some other trainer wrote, without running any code from it."""

import pickle
import re
from collections import Counter, OrderedDict
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any
from zipfile import is_zipfile

import torch
from torch import Tensor

from kdedge.errors import KdedgeError, some

_WRAPPERS = ("state_dict", "model_state_dict", "model", "net")
_TRAINING_ONLY = re.compile(r"criterion|loss|metric|class_weight|n_averaged")
_AVERAGED = re.compile(r"(?<![a-z])(ema|swa)(?![a-z])")
_ADVICE = "Where it was made, save it with torch.save(model.state_dict(), FILE)."


class _Ignored:
    """Stands in for a class or function that a checkpoint names, such as the trainer's arguments."""

    def __init__(self, *arguments: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        pass


class _IgnoredMapping:
    """The same for one that may be filled with items, which PyTorch allows only for its own few kinds of dict."""

    def __new__(cls, *arguments: Any) -> Any:
        return OrderedDict()


def read_checkpoint(path: Path) -> dict[str, Tensor]:
    try:
        named = torch.serialization.get_unsafe_globals_in_checkpoint(path) if is_zipfile(path) else []
        stand_ins = [
            (_IgnoredMapping if name.lower().endswith("dict") else _Ignored, name)
            for name in {*named, "argparse.Namespace"}
        ]
        with torch.serialization.safe_globals(stand_ins):  # type: ignore[arg-type]
            content = torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError:
        raise KdedgeError(
            f"{path} is damaged, or holds Python objects besides weights; loading those could run code, so kdedge "
            f"does not. {_ADVICE}"
        ) from None
    except (RuntimeError, EOFError, LookupError, ValueError, TypeError, AttributeError, OSError):
        raise KdedgeError(f"{path} is damaged, or is not a file of PyTorch weights. {_ADVICE}") from None
    for wrapper in _WRAPPERS:
        if isinstance(content, dict) and isinstance(content.get(wrapper), dict):
            content = content[wrapper]
    entries: dict[str, Any] = {}
    for outer, value in content.items() if isinstance(content, dict) else ():
        inner = {f"{outer}.{name}": each for name, each in value.items()} if isinstance(value, dict) else {}
        entries |= {str(outer): value} | inner
    tensors = {name: value for name, value in entries.items() if isinstance(value, Tensor)}
    if not tensors:
        raise KdedgeError(
            f"{path} holds no state_dict. Loading a whole pickled model could run code, so kdedge does not. {_ADVICE}"
        )
    return tensors


def unwrapped(path: Path, tensors: Mapping[str, Tensor], keys: Collection[str], head: str) -> dict[str, Tensor]:
    """The tensors of the network that has `keys` and the last layer `head`, under that network's own names.

    DataParallel, torch.compile and Lightning put a prefix on each name, and other modules beside the network.
    """
    starts = ((name, at) for name in tensors for at in (0, *(dot.end() for dot in re.finditer(r"\.", name))))
    votes = Counter(name[:at] for name, at in starts if name[at:] in keys)
    prefixes = [prefix for prefix, count in votes.items() if count == max(votes.values())] or [""]
    prefix, *rivals = [each for each in prefixes if not _AVERAGED.search(each.lower())] or prefixes
    if rivals and votes[prefix] > len(keys) / 2:
        names = some([repr(each) for each in (prefix, *rivals)])
        raise KdedgeError(f"{path} holds several networks, under {names}. Save the teacher alone.")
    inside = {name.removeprefix(prefix): value for name, value in tensors.items() if name.startswith(prefix)}
    found = {name: value for name, value in inside.items() if name in keys or not _TRAINING_ONLY.search(name)}
    if f"{head}.weight" not in found:  # it may be wrapped with a Dropout, or kept beside a headless backbone
        others = {name: value for name, value in tensors.items() if name.removeprefix(prefix) not in keys}
        layers = [name for name, value in others.items() if name.endswith(".weight") and value.ndim == 2]
        if len(layers) == 1:
            for kind in ("weight", "bias"):
                name = layers[0].removesuffix("weight") + kind
                if name in tensors:
                    found.pop(name.removeprefix(prefix), None)
                    found[f"{head}.{kind}"] = tensors[name]
    return found


def misfits(tensors: Mapping[str, Tensor], wanted: Mapping[str, Tensor]) -> str:
    """The keys that keep `tensors` from loading as `wanted`, in words; empty if there are none."""
    kinds = {
        "missing": [name for name in wanted if name not in tensors and not name.endswith("num_batches_tracked")],
        "unexpected": [name for name in tensors if name not in wanted],
        "of another shape": [name for name in wanted if name in tensors and tensors[name].shape != wanted[name].shape],
    }
    return "; ".join(f"{kind}: {some(names, 3)}" for kind, names in kinds.items() if names)
