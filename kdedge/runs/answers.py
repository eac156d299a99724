"""A run's networks as a line would use them, before export has calibrated them."""

from typing import Callable, Sequence

import numpy as np

from kdedge.edge.decision import Output
from kdedge.edge.images.decode import pixel_hash, read_image
from kdedge.edge.images.pixels import Preprocess, to_pixels
from kdedge.edge.measures import Answer, answer
from kdedge.edge.parts import Sample
from kdedge.errors import KdedgeError
from kdedge.runs.run import Run

Forward = Callable[[np.ndarray], Output]  # from uint8 C x H x W pixels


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
        logits.append(forward(to_pixels(frame, preprocess)).logits)
    return _answers(run, owner, samples, np.array(logits))


def forward_of(run: Run, role: str) -> tuple[Forward, Preprocess]:
    import torch

    network = run.network(role)

    @torch.inference_mode()
    def forward(pixels: np.ndarray) -> Output:
        found = network.features(torch.from_numpy(pixels[None]).float().contiguous(memory_format=torch.channels_last))
        defect_map = network.body.defect_map(found.places)[0].numpy() if network.has_map else None
        return Output(found.logits[0].numpy(), None, defect_map)

    return forward, network.preprocess


def _answers(run: Run, owner: Run, samples: Sequence[Sample], logits: np.ndarray) -> list[Answer]:
    return [
        answer(sample.file, sample.pixel_hash, sample.part, owner.classes[sample.label], prediction)
        for sample, prediction in zip(samples, run.rule.each(logits))
    ]
