"""Saves the frames that are worth labelling, on a thread of its own, so that no decision waits for the disk."""

import logging
import os
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Optional, Union

import cv2
import numpy as np

from kdedge.edge.decision import Prediction
from kdedge.files import PathLike, sha256, write_bytes

log = logging.getLogger(__name__)

NEAR = 3.0  # times the odds, within which an accepted part is near the threshold
WAITING_BYTES = 128 << 20  # of frames not yet saved; further ones are passed over


class Keeper:
    """It stops at `cap_mb`, and never deletes: what is in the folder may already have been labelled."""

    def __init__(self, folder: PathLike, cap_mb: float, threshold: float) -> None:
        self._folder, self._cap_mb = Path(folder), cap_mb
        self._folder.mkdir(parents=True, exist_ok=True)
        self._room = cap_mb * 1e6 - sum(path.stat().st_size for path in self._folder.rglob("*") if path.is_file())
        self._near = threshold / (threshold + NEAR * (1 - threshold))
        self._pool, self._stopped = ThreadPoolExecutor(1), False
        self._offered = self._handled = self._passed_over = 0  # each is written by one thread only

    def offer(self, image: Union[bytes, np.ndarray], suffix: str, prediction: Prediction, name: str = "") -> None:
        """`image` is a file's content or a frame. The file's name begins with `name`, or else with the time."""
        kind, size = self._kind(prediction), len(image) if isinstance(image, bytes) else image.nbytes
        if kind and not self._stopped:
            if self._offered - self._handled > WAITING_BYTES:
                self._passed_over += 1
            else:
                self._offered += size
                name = name or time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
                self._pool.submit(self._save, image, size, kind, name, suffix)

    def _kind(self, prediction: Prediction) -> Optional[str]:
        if prediction.reason or prediction.accepted is False:
            return "unfamiliar" if prediction.reason else "rejected"
        return "borderline" if (prediction.not_good or 0) > self._near else None

    def _save(self, image: Union[bytes, np.ndarray], size: int, kind: str, name: str, suffix: str) -> None:
        content = image if isinstance(image, bytes) else cv2.imencode(suffix, image)[1].tobytes()
        try:
            if len(content) > self._room:
                raise OSError(f"it has reached its cap of {self._cap_mb:g} MB")
            path = self._folder / kind / f"{name}-{sha256(content)[:12]}{suffix}"
            os.makedirs(str(path.parent), exist_ok=True)
            write_bytes(path, content)
            self._room -= len(content)
        except OSError as error:
            if not self._stopped:
                log.warning("No more frames are kept in %s: %s.", self._folder, error)
            self._stopped = True
        self._handled += size

    def __enter__(self) -> "Keeper":
        return self

    def __exit__(self, *error: Any) -> None:
        self._pool.shutdown()
        if self._passed_over:
            log.warning("%d frames were not kept, as the disk was too slow.", self._passed_over)
