"""Frames from a video file, a camera or a GStreamer pipeline."""

import os
import re
from typing import Iterator

import cv2
import numpy as np

from kdedge.errors import KdedgeError
from kdedge.files import as_text

VIDEO_SUFFIXES = (".mp4", ".m4v", ".avi", ".mov", ".mkv", ".webm", ".mpg", ".mpeg", ".wmv", ".mjpg", ".mjpeg", ".h264")


def is_stream(source: str) -> bool:
    """A file or folder of that name wins over a camera index or a pipeline."""
    if os.path.exists(source):
        return source.startswith("/dev/video") or (os.path.isfile(source) and source.lower().endswith(VIDEO_SUFFIXES))
    return bool(re.fullmatch(r"[0-9]{1,3}", source)) or ("!" in source and "appsink" in source)


def read_frames(source: str) -> Iterator[np.ndarray]:
    """BGR frames until the source ends. A camera has no end, so one that stops is an error."""
    camera = source.startswith("/dev/video") or (source.isdigit() and not os.path.exists(source))
    if os.path.exists(source):
        capture = cv2.VideoCapture(os.path.abspath(source))
    elif camera:
        capture = cv2.VideoCapture(int(source))
    elif re.search(r"GStreamer:\s+YES", cv2.getBuildInformation()):
        capture = cv2.VideoCapture(source, cv2.CAP_GSTREAMER)
    else:
        raise KdedgeError("This OpenCV was built without GStreamer. JetPack's own has it; the wheels from pip do not.")
    try:
        promised = capture.get(cv2.CAP_PROP_FRAME_COUNT) if os.path.isfile(source) else 0
        count = 0
        while True:
            found, frame = capture.read()
            if not found:
                break
            count += 1
            yield frame
    finally:
        capture.release()
    if camera:
        raise KdedgeError(f"Camera {source} gives no {'more ' * bool(count)}frames. Is it plugged in, and not in use?")
    if not count:
        raise KdedgeError(f"OpenCV gets no frame from {as_text(source)}. It is damaged, or needs a missing codec.")
    if count < 0.9 * promised - 1:  # some containers only estimate their length
        raise KdedgeError(f"{as_text(source)} is damaged or cut short: it ends after {count} of {promised:.0f} frames.")
