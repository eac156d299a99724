"""A teacher's outputs for each view: computed once and kept on disk, or computed live."""

import copy
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import torch
from torch import nn

from kdedge.data import cache
from kdedge.data.progress import progress
from kdedge.distill.losses import Knowledge, grid_of, knowledge_of
from kdedge.distill.views import Images, Views
from kdedge.files import fingerprint
from kdedge.models.network import Network
from kdedge.models.storage import tensor_hash

FILE_ROWS = 32_768  # a killed run loses at most this much of the teacher's work


class Teacher:
    def __init__(self, network: Network, images: Images, views: Views, stored: int) -> None:
        """`stored` is the number of views of each row to keep; with 0 the teacher runs live on fresh ones."""
        self._images, self._views, self._stored = images, views, stored
        self._device = device = self._images.device
        self._dtype = device.dtype(network)
        self._batch = images.batch
        self._key = fingerprint(tensor_hash(network.state_dict()), network.preprocess, views.key, str(self._dtype))
        probe = views.render(images, views.draw(np.arange(1), 0))
        self._network = _folded(device.place(copy.deepcopy(network)).eval().requires_grad_(False), probe)
        features = self._network.features(probe)
        for layer in (layer for layer in self._network.modules() if type(layer) is nn.Conv2d):
            layer.to(self._dtype)  # once, where autocast would do it for every batch
        self.grid, self.channels = grid_of(features.last), features.last.shape[1]
        cells = self.grid[0] * self.grid[1]
        self._upper = np.triu_indices(cells)  # the relations are symmetric, so half of them are stored
        spread = np.empty((cells, cells), np.int64)
        spread[self._upper] = spread.T[self._upper] = np.arange(len(self._upper[0]))
        self._spread = device.put(spread)
        shapes = [("f4", features.logits.shape[1]), ("f2", self.channels), ("f2", len(self._upper[0])), ("f4", ())]
        self._record = np.dtype([(name, kind, shape) for name, (kind, shape) in zip(Knowledge._fields, shapes)])
        self._open: tuple[int, list[np.ndarray]] = (-1, [])

    def outputs(self, rows: np.ndarray, number: int) -> Knowledge:
        if not self._stored:
            return self._compute(rows, number)
        if self._open[0] != number:
            self._open = number, [cache.open_entry(path) for path, _ in self._files(number)]
        records = np.empty(len(rows), self._record)
        files, offsets = np.divmod(rows, FILE_ROWS)
        for file in np.unique(files):
            records[files == file] = self._open[1][file][offsets[files == file]]
        logits, pooled, within, change = (self._device.put(records[name].copy()).float() for name in Knowledge._fields)
        return Knowledge(logits, pooled, within[:, self._spread], change)

    def fill(self) -> None:
        """Compute what the store lacks. The ranks share the work, and the first one writes."""
        device = self._device
        wanted = [(number, path, rows) for number in range(self._stored) for path, rows in self._files(number)]
        missing = device.agree([(number, path, rows) for number, path, rows in wanted if not path.exists()])
        total = sum(len(rows) for _, _, rows in missing)
        if device.leads:
            advice = "Free some, set KDEDGE_CACHE to another disk, or store fewer --views."
            cache.require_space(cache.cache_folder(), total * self._record.itemsize, advice)
        step = self._batch * device.ranks
        with progress("teacher's outputs", total) as bar:
            for number, path, rows in missing:
                with cache.writing(path, (len(rows),), self._record) if device.leads else nullcontext() as append:
                    for start in range(0, len(rows), step):
                        share = np.array(rows[start : start + step][device.rank * self._batch :][: self._batch])
                        records = np.concatenate(device.gather(self._records(share, number)))
                        if append:
                            append(records)
                        bar.update(len(records))
        device.agree()
        if self._stored:
            del self._network, self._images  # leave the memory to the student

    def _files(self, number: int) -> list[tuple[Path, range]]:
        rows = range(len(self._views))
        return [(cache.entry("outputs", self._key, number, at), rows[at : at + FILE_ROWS]) for at in rows[::FILE_ROWS]]

    @torch.no_grad()
    def _compute(self, rows: np.ndarray, number: int) -> Knowledge:
        pixels = self._views.render(self._images, self._views.draw(rows, number))
        with self._device.autocast(self._dtype):
            features = self._network.features(pixels)
        return knowledge_of(features, self.grid)

    def _records(self, rows: np.ndarray, number: int) -> np.ndarray:
        records = np.empty(len(rows), self._record)
        if len(rows):
            logits, pooled, within, change = (values.cpu().numpy() for values in self._compute(rows, number))
            records["logits"], records["pooled"], records["change"] = logits, pooled.clip(-6e4, 6e4), change
            records["within"] = within[:, self._upper[0], self._upper[1]]
        return records


@torch.no_grad()
def _folded(network: Network, probe: torch.Tensor) -> Network:
    """With each BatchNorm folded into the convolution declared before it, if that leaves the answer unchanged."""
    folded = copy.deepcopy(network)
    for parent in list(folded.modules()):
        children = list(parent.named_children())
        for (first, conv), (second, norm) in zip(children, children[1:]):
            if type(conv) is nn.Conv2d and type(norm) is nn.BatchNorm2d and conv.out_channels == norm.num_features:
                setattr(parent, first, nn.utils.fuse_conv_bn_eval(conv, norm))
                setattr(parent, second, nn.Identity())
    before, after = (each.features(probe).last for each in (network, folded))
    return folded.to(memory_format=torch.channels_last) if (after - before).norm() <= 1e-2 * before.norm() else network
