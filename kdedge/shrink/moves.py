"""The ways to make a network faster. Each gives a copy, still to be re-distilled, or None where it cannot apply."""

import copy
import math
from collections.abc import Callable

import torch
import torch_pruning
from torch import nn

from kdedge.data.shape import scaled
from kdedge.edge.images.pixels import Preprocess
from kdedge.export.bundling.photos import training_pixels
from kdedge.models.maps import MapHead
from kdedge.models.network import Network
from kdedge.models.plain import drop_gates, gated_blocks, is_smooth, rectify
from kdedge.models.shallow import Shallow, trunk
from kdedge.runs.run import Run

CHANNEL_STEP = 16  # an AVX-512 register of floats, and a multiple of what TensorRT's kernels pack together
PRUNED_SHARE = 0.35
INPUT_SCALE = 0.8
FEWEST_STAGES = 2


def smaller(network: Network, run: Run) -> Network | None:
    """Fewer input pixels, as long as the stated smallest defect stays visible."""
    preprocess = _cheap_to_resize(network.preprocess, run) or scaled(network.preprocess, INPUT_SCALE)
    wide, high = run.record.smallest_input
    fixed = getattr(network.body, "pretrained_cfg", {}).get("fixed_input_size")
    if fixed or preprocess == network.preprocess or preprocess.width < wide or preprocess.height < high:
        return None
    network = copy.deepcopy(network)
    network.preprocess = preprocess
    return network


def _cheap_to_resize(preprocess: Preprocess, run: Run) -> Preprocess | None:
    """The next input down that takes only halvings of the frame, and perhaps one step of two thirds."""
    formats = run.record.familiar.formats
    if preprocess.roi:
        frame = preprocess.roi[2:]
    elif formats and len({*formats.width}) == len({*formats.height}) == 1:
        frame = formats.usual
    else:
        return None
    for divisor in (2**halvings * step for halvings in range(10) for step in (1, 1.5)):
        width, height = (math.ceil(side / divisor) for side in frame)
        if all(0.6 <= share <= 0.85 for share in (width / preprocess.width, height / preprocess.height)):
            return preprocess._replace(width=width, height=height)
    return None


def shallower(network: Network, run: Run) -> Network | None:
    """Without the last stage of blocks. MobileNet's closing 1x1 convolution is no such stage, and goes with it."""
    stages = trunk(network.body)[1:]
    depth = sum(sum(isinstance(layer, nn.Conv2d) for layer in stage.modules()) > 1 for stage in stages) - 1
    if depth < FEWEST_STAGES:
        return None
    network = copy.deepcopy(network)
    defective = [name not in run.good for name in run.classes]
    network.body = (
        MapHead(network.body, depth, defective) if network.has_map else Shallow(network.body, depth, len(defective))
    )
    return network


def narrower(network: Network, run: Run) -> Network | None:
    """Without each layer's weakest channels."""
    if not trunk(network.body):
        return None
    pruned, preprocess = copy.deepcopy(network).cpu().eval().requires_grad_(True), network.preprocess
    torch_pruning.pruner.BasePruner(
        pruned.body,
        torch.zeros(1, pruned.offset.shape[1], preprocess.height, preprocess.width),
        torch_pruning.importance.GroupMagnitudeImportance(p=2),
        pruning_ratio=PRUNED_SHARE,
        round_to=CHANNEL_STEP,
        ignored_layers=[pruned.body.get_classifier(), *([pruned.body.places] if pruned.has_map else [])],
    ).step()
    return pruned if pruned.parameter_count < network.parameter_count else None


def plainer(network: Network, run: Run) -> Network | None:
    """Without squeeze-excite gates, and with ReLU for its activations."""
    if not trunk(network.body) or not (gated_blocks(network) or is_smooth(network)):
        return None
    network = copy.deepcopy(network).cpu()
    drop_gates(network, torch.tensor(training_pixels(run, network.preprocess, 32)).float())
    rectify(network)
    return network


MOVES: dict[str, Callable[[Network, Run], Network | None]] = {
    "smaller": smaller,
    "plainer": plainer,
    "shallower": shallower,
    "narrower": narrower,
}
