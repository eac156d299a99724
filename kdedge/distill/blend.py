"""How much a map head's defect logits take from the evidence that it learnt from labels, and how much from oddness."""

import numpy as np
import torch
from scipy.optimize import minimize
from scipy.special import ndtri

from kdedge.distill.views import Images
from kdedge.edge.measures import auroc
from kdedge.models.network import Network
from kdedge.models.scores import prediction_bound
from kdedge.runs.settings import FEW_DEFECTIVE

UNTESTED = 0.5  # the evidence's share with many, where val has no defect to tell


def unblend(network: Network) -> None:
    """The labels train the evidence alone."""
    if network.has_map:
        network.body.blend.copy_(torch.tensor([1.0, 0.0, 0.0]))


@torch.no_grad()
def set_blend(network: Network, images: Images, labels: np.ndarray, trained_labels: np.ndarray) -> None:
    """Each score is measured in the deviations of the good validation parts, and weighed by how well it ranks."""
    head, batches = network.eval().body, np.array_split(np.arange(len(images)), -(-len(images) // images.batch))
    passes = (network.features(images[batch]) for batch in batches)
    logits, oddness = (torch.cat(each).cpu() for each in zip(*(head.scores(each.last, each.places) for each in passes)))
    kinds = head.defective[0].bool().cpu()
    evidence, oddness = (logits[:, kinds].logsumexp(1) - logits[:, ~kinds].logsumexp(1)).numpy(), oddness[:, 0].numpy()
    defective, learnt = kinds.numpy()[labels], kinds.numpy()[trained_labels[trained_labels >= 0]].sum()
    good = ~defective if not defective.all() else defective
    share = UNTESTED * learnt / (learnt + FEW_DEFECTIVE)
    if learnt and defective.any() and not defective.all():
        share = _share(evidence, oddness, defective)
    spreads = [max(float(each[good].std()), 0.1) for each in (evidence, oddness)]
    weights = np.array([share, 1 - share]) / spreads
    slope, offset = _calibrated(weights[0] * evidence + weights[1] * oddness, defective)
    head.blend.copy_(torch.tensor([*slope * weights, offset]))


def _share(evidence: np.ndarray, oddness: np.ndarray, defective: np.ndarray) -> float:
    """The evidence's, by Fisher's discriminant: what the two have in common counts once. Each keeps some say."""
    skills = ndtri(np.clip([auroc(each, defective) / 100 for each in (evidence, oddness)], 0.55, 0.998))
    spread = np.cov(evidence[~defective], oddness[~defective], ddof=0)
    alike = np.clip(spread[0, 1] / (np.sqrt(spread[0, 0] * spread[1, 1]) + 1e-9), 0, 0.9)
    own = skills - alike * skills[::-1]
    return float(np.clip(own[0] / own.sum(), 0.2, 0.8))


def _calibrated(score: np.ndarray, defective: np.ndarray) -> tuple[float, float]:
    """The slope and offset that make it a logit, by Platt scaling."""
    if defective.all() or not defective.any():  # a twentieth of the good parts is rejected
        return 1.0, -max(prediction_bound(score), float(np.quantile(score, 0.95)))
    centre, counts = float(score.mean()), np.bincount(defective)
    targets = np.where(defective, (counts[1] + 1) / (counts[1] + 2), 1 / (counts[0] + 2))

    def loss(line: np.ndarray) -> float:
        logits = line[0] * (score.astype(float) - centre) + line[1]
        return float((np.logaddexp(0, logits) - targets * logits).mean())

    slope, offset = minimize(loss, [1.0, 0.0], bounds=[(0.1, 10), (None, None)]).x
    return slope, offset - slope * centre
