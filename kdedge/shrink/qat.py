"""Quantisation-aware training: the forward pass rounds as the Q/DQ graph will, and gradients pass straight through."""

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize

from kdedge.export.bundling.qdq import SMALLEST_SCALE, STEPS, activation_range
from kdedge.models.network import Network, is_depthwise

FLOAT_SHARE = 0.25


def _rounded(values: Tensor, scale: Tensor | float) -> Tensor:
    clipped = torch.clamp(values, -STEPS * scale, STEPS * scale)
    return clipped + ((clipped / scale).round() * scale - clipped).detach()


class _Weights(nn.Module):
    """One scale for each output channel. Folding in BatchNorm scales whole channels, and so changes nothing."""

    def forward(self, weight: Tensor) -> Tensor:
        largest = weight.detach().abs().amax(tuple(range(1, weight.ndim)), keepdim=True)
        return _rounded(weight, (largest / STEPS).clamp_min(SMALLEST_SCALE))


class _Inputs:
    """One scale for a layer's input, set from the first batch by the rule that export uses."""

    scale: float | None = None

    def __call__(self, layer: nn.Module, inputs: tuple[Tensor]) -> Tensor:
        if self.scale is None:
            self.scale = max(activation_range(inputs[0].numpy()) / STEPS, SMALLEST_SCALE)
        return _rounded(inputs[0], self.scale)


def _quantisable(network: Network) -> list[nn.Module]:
    """As in export, a depthwise convolution counts only before a ReLU."""
    steps = [each for each in network.modules() if isinstance(each, nn.Conv2d | nn.Linear | nn.ReLU)]
    return [
        layer
        for layer, after in zip(steps, [*steps[1:], None])
        if not isinstance(layer, nn.ReLU) and (not is_depthwise(layer) or isinstance(after, nn.ReLU))
    ]


@torch.no_grad()
def simulate_int8(network: Network, pixels: Tensor, float_share: float = FLOAT_SHARE) -> Network:
    """Round in every layer but those whose rounding moves the logits for `pixels` most, which export leaves in float.

    Trained through those too, a network comes to rely on their distortion, and fails without it.
    """
    exact, noise = network.eval()(pixels), {}
    for layer in _quantisable(network):
        rounding = _Inputs()
        with layer.register_forward_pre_hook(rounding):
            noise[layer, rounding] = float((network(pixels) - exact).var(dim=1).mean())
    for layer, rounding in sorted(noise, key=noise.__getitem__, reverse=True)[round(float_share * len(noise)) :]:
        layer.rounding = layer.register_forward_pre_hook(rounding)
        parametrize.register_parametrization(layer, "weight", _Weights())
    return network


def back_to_float(network: Network) -> Network:
    """An ordinary network again, whose weights lie on the INT8 grid."""
    for layer in [layer for layer in network.modules() if hasattr(layer, "rounding")]:
        parametrize.remove_parametrizations(layer, "weight")
        layer.rounding.remove()
        del layer.rounding
    return network
