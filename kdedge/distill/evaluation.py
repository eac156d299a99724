"""A network's answers for a set of images."""

import numpy as np
import torch

from kdedge.distill.views import Images
from kdedge.models.network import Network


@torch.no_grad()
def evaluate(network: Network, images: Images, dtype: torch.dtype = torch.float32) -> np.ndarray:
    """Logits for every image, once each and in order, with the work shared among the ranks."""
    device = images.device
    if not network.offset.is_cuda:  # placing it again would move weights from under a replayed pass
        device.place(network)
    network.eval()
    share, size = np.array_split(np.arange(len(images)), device.ranks)[device.rank], images.batch
    logits = []
    for batch in (share[at : at + size] for at in range(0, len(share), size)):
        with device.autocast(dtype):  # on a GPU, filling the last batch up is cheaper than compiling for its size
            answers = network.features(images[np.resize(batch, size) if device.cuda else batch]).logits
        logits.append(answers[: len(batch)].float())
    found = device.gather(torch.cat(logits).cpu().numpy() if logits else None)
    return np.concatenate([each for each in found if each is not None])
