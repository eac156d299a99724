"""A MobileNet or EfficientNet without its refinements, which cost a third of its time for very little arithmetic."""

import torch
from torch import Tensor, nn

SMOOTH = (nn.Hardswish, nn.SiLU)


def gated_blocks(network: nn.Module) -> list[tuple[nn.Module, nn.Conv2d]]:
    """Each block with a squeeze-excite gate, and the 1x1 convolution that reads the gated channels."""
    blocks = [block for block in network.modules() if hasattr(getattr(block, "se", None), "conv_expand")]
    return [(block, getattr(block, "conv_pwl", None) or block.conv_pw) for block in blocks]


@torch.no_grad()
def drop_gates(network: nn.Module, pixels: Tensor | None = None) -> None:
    """With `pixels`, each gate's mean opening on those images is kept, in the weights that follow it."""
    blocks, openings = gated_blocks(network), []
    if pixels is not None:
        for block, _ in blocks:
            block.se.gate.register_forward_hook(lambda _gate, _input, output: openings.append(output.mean(0)))
        network.eval()(pixels)
    for (_, reader), opening in zip(blocks, openings):
        reader.weight *= opening
    for block, _ in blocks:
        block.se = nn.Identity()


def is_smooth(network: nn.Module) -> bool:
    return any(isinstance(layer, SMOOTH) for layer in network.modules())


def rectify(network: nn.Module) -> None:
    """ReLU in place of each smooth activation: every back end folds it into the convolution before it."""
    for parent in list(network.modules()):
        for name, layer in list(parent.named_children()):
            if isinstance(layer, SMOOTH):
                setattr(parent, name, nn.ReLU(inplace=True))
