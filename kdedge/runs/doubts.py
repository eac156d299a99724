"""The photos whose labels a run's networks doubt most. Those are the first to check."""

from typing import NamedTuple

import numpy as np

from kdedge.edge.images.names import SPLITS
from kdedge.edge.measures import log_probabilities
from kdedge.edge.summary import ROLES
from kdedge.files import as_text
from kdedge.runs.run import Run, logits_file


class Doubt(NamedTuple):
    path: str
    split: str
    label: str
    probability: float  # of that label, as the geometric mean over the networks
    likeliest: str
    hash: str  # of the pixels


def doubts(run: Run) -> list[Doubt]:
    """Every scored photo, the most doubtful first. On training photos, the teacher has no say.

    The networks have learnt the training labels, and doubt even a wrong one less than a hard photo that is held out.
    So the photos whose label is in doubt come first, and each goes by its place within its own split.
    """
    found: list[Doubt] = []
    places: list[float] = []
    for split in SPLITS:
        roles = [role for role in ROLES if logits_file(run.folder, role, split).exists()]
        beliefs = np.mean([log_probabilities(run.logits(role, split)) for role in roles], axis=0) if roles else []
        for sample, belief in zip(run.split(split), beliefs):
            names = run.classes[sample.label], run.classes[belief.argmax()]
            probability = float(f"{np.exp(belief[sample.label]):.4g}")
            found.append(Doubt(as_text(sample.file), split, names[0], probability, names[1], sample.pixel_hash))
        own = [doubt.probability for doubt in found[len(places) :]]
        places += (np.searchsorted(np.sort(own), own) / max(1, len(own))).tolist()
    order = np.lexsort((places, [doubt.probability >= 0.5 for doubt in found]))
    return [found[index] for index in order]
