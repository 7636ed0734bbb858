"""Fresh frames from a device, a video file or a stream, through OpenCV."""

import itertools
import os
import time
from collections.abc import Iterator

import cv2

from adp_ros.control.poses import Array
from adp_ros.errors import AdpError
from adp_ros.files import user_path
from adp_ros.jpeg import FRAME_SIZE
from adp_ros.ros.roles import NOT_LIVE
from adp_ros.settings.schema import without_password

# One decoding thread, since each further one holds back a frame.
STREAM_OPTIONS = [cv2.CAP_PROP_OPEN_TIMEOUT_MSEC, 5000, cv2.CAP_PROP_READ_TIMEOUT_MSEC, 2000, cv2.CAP_PROP_N_THREADS, 1]
MIN_WAIT_S = 0.0015
MIN_WAIT_SHARE = 0.2  # of the frame period
MAX_WAIT_S = 0.25
MAX_PERIOD_S = 0.04
MIN_FILE_RATE_HZ = 10


def is_device(source: str) -> bool:
    return source.isdecimal() or source.startswith("/dev/")


def advice(source: str) -> str:
    """For a source that gives no frame at all."""
    if is_device(source):
        return (
            "Check the name, the cable and its permissions. If it works alone but not beside another camera, their "
            "USB bus lacks the bandwidth: plug it into a port on another bus, which `lsusb -t` shows."
        )
    return "Check the name, and that FFmpeg can play it."


def frames(source: str, live_only: bool = False) -> Iterator[Array]:
    """RGB, each as soon as it exists. Ends when the source can no longer be read."""
    if os.path.isfile(user_path(source)):
        if live_only:
            raise AdpError(f"{source} is a file. {NOT_LIVE}")
        yield from _play_file(str(user_path(source)))
        return
    capture = _open_device(source) if is_device(source) else _open_stream(source)
    try:
        if live_only and capture.get(cv2.CAP_PROP_FRAME_COUNT) > 1:
            raise AdpError(f"{without_password(source)} has an end, so it is not live. {NOT_LIVE}")
        yield from _fresh_frames(capture)
    finally:
        capture.release()


def _open_stream(url: str) -> cv2.VideoCapture:
    return cv2.VideoCapture(url, cv2.CAP_FFMPEG, STREAM_OPTIONS)


def _open_device(source: str) -> cv2.VideoCapture:
    device = int(source) if source.isdecimal() else os.path.realpath(source)
    capture = cv2.VideoCapture(device, cv2.CAP_V4L2)
    # OpenCV would choose YUYV, and two such streams fill a USB 2 bus. A camera without MJPEG keeps its format.
    capture.set(cv2.CAP_PROP_FOURCC, cv2.VideoWriter.fourcc(*"MJPG"))
    capture.set(cv2.CAP_PROP_FRAME_WIDTH, FRAME_SIZE[0])
    capture.set(cv2.CAP_PROP_FRAME_HEIGHT, FRAME_SIZE[1])
    return capture


def _fresh_frames(capture: cv2.VideoCapture) -> Iterator[Array]:
    """A frame that we did not have to wait for lay in a buffer, and so may one that we slept through. Skip both."""
    began_s = time.monotonic()
    for grabs in itertools.count(1):
        asked_s = time.monotonic()
        cpu_before_s = time.thread_time()
        if not capture.grab():
            return
        now_s = time.monotonic()
        decoding_s = time.thread_time() - cpu_before_s
        waited_s = now_s - asked_s - decoding_s
        period_s = min((now_s - began_s) / grabs, MAX_PERIOD_S)
        if max(MIN_WAIT_S, MIN_WAIT_SHARE * period_s) < waited_s < MAX_WAIT_S:
            ok, frame = capture.retrieve()
            if ok:
                yield cv2.cvtColor(frame, cv2.COLOR_BGR2RGB)


def _play_file(path: str) -> Iterator[Array]:
    """A file plays at its own rate, again and again."""
    capture = cv2.VideoCapture(path)
    next_s = time.monotonic()
    while True:
        ok, frame = capture.read()
        if not ok and capture.open(path):
            ok, frame = capture.read()
        if not ok:
            return
        yield cv2.cvtColor(frame, cv2.COLOR_BGR2RGB)
        rate_hz = max(capture.get(cv2.CAP_PROP_FPS), MIN_FILE_RATE_HZ)
        next_s = max(next_s + 1 / rate_hz, time.monotonic())
        time.sleep(max(next_s - time.monotonic(), 0))
