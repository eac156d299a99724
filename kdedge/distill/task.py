"""The networks in training and their projectors, as one module whose output is the loss."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import torch
from torch import Tensor, nn

from kdedge.distill.dense import LEARNT
from kdedge.distill.device import Device
from kdedge.distill.losses import Batch, knowledge_of, map_terms, terms
from kdedge.distill.store import Teacher
from kdedge.models.network import Features, Network, has_depthwise, is_depthwise
from kdedge.models.shallow import trunk
from kdedge.runs.settings import ResolvedSettings

HEAD_RATE = 1e-3  # at least


class Task(nn.Module):
    """The first network is the one that is kept. Any other is its peer in mutual learning."""

    def __init__(
        self, networks: Sequence[Network], teachers: Sequence[Teacher], settings: ResolvedSettings, device: Device
    ) -> None:
        super().__init__()
        self.networks = nn.ModuleList(networks)
        self._device, self._grids = device, [teacher.grid for teacher in teachers]
        self.dtypes = [device.dtype(network) for network in networks]
        kind = settings.projector if settings.irg else "none"
        self.projectors = nn.ModuleList(
            nn.ModuleList(_projector(kind, network, teacher.channels) for teacher in teachers) for network in networks
        )
        # Its guess at the map teacher's features, which is not kept.
        guesses = networks[0].has_map and settings.map_teacher != "none" and settings.dense
        self.guess = nn.Conv2d(networks[0].body.places.in_channels, LEARNT, 1) if guesses else nn.Identity()
        self.requires_grad_(True)
        for network in networks:
            freeze(network, settings.freeze)
        self._frozen: list[nn.Module] = []
        self._learning: list[nn.Module] = []
        for network in networks:
            # A depthwise network collapses if it trains without batch statistics.
            keep = settings.freeze_norms and not has_depthwise(network)
            for norm in (layer for layer in network.modules() if isinstance(layer, nn.BatchNorm2d)):
                frozen = keep or (norm.affine and not norm.weight.requires_grad)
                (self._frozen if frozen else self._learning).append(norm)
        device.place(self)

    def forward(self, batch: Batch, settings: ResolvedSettings) -> tuple[Tensor, dict[str, Tensor]]:
        """The loss to descend, and the first network's figures for the log."""
        passes: list[Features] = []
        targets, mapped = batch.targets, {}
        for network, dtype in zip(self.networks, self.dtypes):
            with self._device.autocast(dtype):
                features = network.features(batch.pixels)
            if not passes and features.places is not None:
                mapped = map_terms(
                    network.body, features.places.float(), self.guess(features.last.float()), batch, settings
                )
            count = len(targets)
            deepest = [each[:count] for each in features.deepest]
            passes.append(Features(features.logits[:count].float(), features.last[:count], deepest))
        totals, logs = [], []
        for features, projectors in zip(passes, self.projectors):
            own = [
                knowledge_of(features._replace(last=project(features.last.float())), grid)
                for project, grid in zip(projectors, self._grids)
            ]
            peers = [other.logits for other in passes if other is not features]
            found = terms(features.logits, targets, list(zip(own, batch.teachers)), peers, settings)
            found |= mapped if features is passes[0] else {}
            totals.append(sum(weight * value for weight, value in found.values()))
            logs.append({f"loss_{name}": value for name, (_, value) in found.items()})
        labelled = targets.sum(1) > 0
        right = ((passes[0].logits.argmax(1) == targets.argmax(1)) & labelled).sum() / labelled.sum().clamp_min(1)
        log = {"train_loss": totals[0], "train_acc": 100 * right, **logs[0]}
        return sum(totals), {name: value.detach() for name, value in log.items()}

    def train(self, mode: bool = True) -> "Task":
        super().train(mode)
        for norm in self._frozen:
            norm.eval()
        return self

    @torch.no_grad()
    def recalibrate_batch_norm(self, batches: Iterable[Tensor]) -> None:
        """Set BatchNorm's statistics to these batches' own. A running average lags behind in a short run."""
        self.eval()
        norms = self._learning
        momenta = [norm.momentum for norm in norms]
        for count, pixels in enumerate(batches if norms else (), 1):
            for norm in norms:
                norm.train().momentum = 1 / count
            for network, dtype in zip(self.networks, self.dtypes):
                with self._device.autocast(dtype):
                    network.features(pixels)
        for norm, momentum in zip(norms, momenta):
            norm.eval().momentum = momentum
        self._device.average([values for norm in norms for values in (norm.running_mean, norm.running_var)])

    def optimizer(self, settings: ResolvedSettings) -> torch.optim.Optimizer:
        # A new classifier starts from nothing, where the layers below it are only to be adjusted.
        heads = {each for network in self.networks for each in network.body.get_classifier().parameters()}
        rates = dict.fromkeys(self.projectors.parameters(), settings.projector_lr)
        rates |= dict.fromkeys(heads, max(settings.lr, HEAD_RATE))
        members = defaultdict(list)
        for each in (each for each in self.parameters() if each.requires_grad):
            decay = settings.weight_decay if each.ndim > 1 else 0.0  # biases and BatchNorm's scales do not decay
            members[rates.get(each, settings.lr), decay].append(each)
        groups = [
            {"params": chosen, "lr": rate, "peak": rate, "weight_decay": decay}
            for (rate, decay), chosen in members.items()
        ]
        if settings.optimizer == "sgd":
            sgd = torch.optim.SGD(groups, momentum=0.9, fused=True)
            # Fused SGD leaves its momentum unset until a first step, which the scaler skips if it overflows.
            for each in (each for chosen in members.values() for each in chosen):
                sgd.state[each]["momentum_buffer"] = torch.zeros_like(each)
            return sgd
        return torch.optim.AdamW(groups, fused=True)


def freeze(network: Network, stages: int) -> None:
    """The first stages and, if there are any, all depthwise filters: a sixth of a step's time, for no accuracy."""
    for stage in network.stages()[:-1][:stages]:
        for parameter in stage:
            parameter.requires_grad_(False)
    for layer in filter(is_depthwise, network.modules() if stages else ()):
        layer.requires_grad_(False)
    # The block that follows widens the map before it strides, which is a third of the time of a cut network's step.
    following = trunk(network.body)[stages:] if network.has_map and stages else []
    if following and hasattr(block := following[0][0], "conv_pwl"):
        block.conv_pw.requires_grad_(False)
        block.bn1.requires_grad_(False)


def _projector(kind: str, network: Network, channels: int) -> nn.Module:
    if kind == "none":
        return nn.Identity()
    preprocess = network.preprocess
    with torch.no_grad():
        features = network.eval().features(
            network.offset.new_zeros(1, preprocess.channels, preprocess.height, preprocess.width)
        )
    convolution = nn.Conv2d(features.last.shape[1], channels, 1, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(channels)) if kind == "conv-bn" else convolution
