"""Frames from a video file, a camera or a GStreamer pipeline."""

import os
import re
import threading
from collections import deque
from itertools import count
from typing import Deque, Iterator, NamedTuple, Optional, Tuple, Union

import cv2
import numpy as np

from kdedge.errors import KdedgeError
from kdedge.files import as_text

VIDEO_SUFFIXES = (".mp4", ".m4v", ".avi", ".mov", ".mkv", ".webm", ".mpg", ".mpeg", ".wmv", ".mjpg", ".mjpeg", ".h264")
FROZEN = 3  # frames in a row with the very same pixels; a sensor's noise makes even two differ


class Frame(NamedTuple):
    image: np.ndarray  # BGR
    number: int
    dropped: int  # frames since the last one that nobody took in time
    reason: Optional[str]  # why it cannot be trusted


def is_stream(source: str) -> bool:
    """A file or folder of that name wins over a camera index or a pipeline."""
    if os.path.exists(source):
        return source.startswith("/dev/video") or (os.path.isfile(source) and source.lower().endswith(VIDEO_SUFFIXES))
    return bool(re.fullmatch(r"[0-9]{1,3}", source)) or ("!" in source and "appsink" in source)


class Stream:
    """Iterate over it once. A file gives every frame. A camera gives its newest, and one that stops is an error."""

    def __init__(self, source: Union[int, str]) -> None:
        self.source = source = str(source)
        self._file = os.path.isfile(source)
        if os.path.exists(source):
            self._capture = cv2.VideoCapture(os.path.abspath(source))
        elif source.isdigit():
            self._capture = cv2.VideoCapture(int(source))
        elif not is_stream(source):
            raise KdedgeError(f"{as_text(source)} is no file, camera index or pipeline that ends in appsink.")
        elif re.search(r"GStreamer:\s+YES", cv2.getBuildInformation()):
            self._capture = cv2.VideoCapture(source, cv2.CAP_GSTREAMER)
            self._file = bool(re.search(r"filesrc\b|file://|num-buffers", source))
        else:
            raise KdedgeError(
                "This OpenCV was built without GStreamer. JetPack's own has it; the wheels from pip do not."
            )

    def __iter__(self) -> Iterator[Frame]:
        return self._every_frame() if self._file else self._newest_frames()

    def _read(self) -> Iterator[Tuple[int, np.ndarray]]:
        try:
            for number in count():
                found, image = self._capture.read()
                if not found:
                    return
                yield number, image
        finally:
            self._capture.release()

    def _every_frame(self) -> Iterator[Frame]:
        name, read = as_text(self.source), 0
        promised = self._capture.get(cv2.CAP_PROP_FRAME_COUNT) if os.path.isfile(self.source) else 0
        for number, image in self._read():
            read = number + 1
            yield Frame(image, number, 0, None)
        if not read:
            raise KdedgeError(f"OpenCV gets no frame from {name}. It is damaged, or needs a missing codec.")
        if read < 0.9 * promised - 1:  # some containers only estimate their length
            raise KdedgeError(f"{name} is damaged or cut short: it ends after {read} of {promised:.0f} frames.")

    def _newest_frames(self) -> Iterator[Frame]:
        """OpenCV queues frames, so a thread takes each as it comes. Else a verdict could be for an earlier part."""
        newest: Deque[Frame] = deque(maxlen=1)
        changed, ended = threading.Condition(), threading.Event()

        def grab() -> None:
            last, repeats = None, 1
            try:
                for number, image in self._read():
                    # Two frames nearly always differ in their middle row, which spares comparing the rest.
                    rows = len(image) // 2, slice(None)
                    same = last is not None and all(np.array_equal(image[each], last[each]) for each in rows)
                    last, repeats = image, repeats + 1 if same else 1
                    reason = (
                        f"frozen: the camera has sent the same picture {repeats} times" if repeats >= FROZEN else None
                    )
                    with changed:
                        newest.append(Frame(image, number, 0, reason))
                        changed.notify()
                    if ended.is_set():
                        return
            finally:
                with changed:
                    ended.set()
                    changed.notify()

        grabber, taken = threading.Thread(target=grab, daemon=True), -1
        grabber.start()
        try:
            while True:
                with changed:
                    changed.wait_for(lambda: newest or ended.is_set())
                    if not newest:
                        break
                    frame = newest.pop()
                yield frame._replace(dropped=frame.number - taken - 1)
                taken = frame.number
        finally:
            ended.set()
            grabber.join(1)
        more = "more " * (taken >= 0)
        raise KdedgeError(f"Camera {as_text(self.source)} gives no {more}frames. Is it plugged in, and not in use?")
