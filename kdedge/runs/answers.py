"""A run's networks as a line would use them, before export has calibrated them."""

from typing import Callable, Sequence

import numpy as np

from kdedge.edge.images.decode import pixel_hash, read_image
from kdedge.edge.images.pixels import Preprocess, to_pixels
from kdedge.edge.measures import Answer, answer
from kdedge.edge.parts import Sample
from kdedge.errors import KdedgeError
from kdedge.runs.run import Run

Forward = Callable[[np.ndarray], np.ndarray]  # from uint8 N x C x H x W pixels to logits


def stored_answers(run: Run, role: str, split: str) -> list[Answer]:
    samples, logits = run.split(split), run.logits(role, split)
    if logits.shape != (len(samples), len(run.classes)):
        raise KdedgeError(f"The run in {run.folder} is damaged: the {role}'s {split} answers do not fit its images.")
    return _answers(run, run, samples, logits)


def fresh_answers(run: Run, role: str, owner: Run, samples: Sequence[Sample]) -> list[Answer]:
    """What one run's network says of images from the data of another, `owner`."""
    forward, preprocess = forward_of(run, role)
    logits = []
    for sample in samples:
        frame = read_image(owner.path(sample))
        if pixel_hash(frame) != sample.pixel_hash:
            raise KdedgeError(f"{owner.path(sample)} has changed since {owner.folder} was trained.")
        logits.append(forward(to_pixels(frame, preprocess)[None])[0])
    return _answers(run, owner, samples, np.array(logits))


def forward_of(run: Run, role: str) -> tuple[Forward, Preprocess]:
    import torch

    network = run.network(role)

    def forward(pixels: np.ndarray) -> np.ndarray:
        with torch.inference_mode():
            return network(torch.from_numpy(pixels).float().contiguous(memory_format=torch.channels_last)).numpy()

    return forward, network.preprocess


def _answers(run: Run, owner: Run, samples: Sequence[Sample], logits: np.ndarray) -> list[Answer]:
    return [
        answer(sample.file, sample.pixel_hash, sample.part, owner.classes[sample.label], prediction)
        for sample, prediction in zip(samples, run.rule.each(logits))
    ]
