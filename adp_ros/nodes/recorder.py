"""The recorder node, which runs with `record:=`. It stores messages as they came, without decoding them."""

import os
import time
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial

from diagnostic_msgs.msg import DiagnosticArray
from rclpy.serialization import deserialize_message
from sensor_msgs.msg import CompressedImage
from std_msgs.msg import String

from adp_ros.bags.reader import Message
from adp_ros.bags.writer import BagWriter
from adp_ros.errors import AdpError, cure
from adp_ros.files import user_path
from adp_ros.ros import decode, encode, topics
from adp_ros.ros.node import LATCHED, GraphNode
from adp_ros.settings import CAMERAS

FLUSH_S, DRAIN_S = 0.5, 0.3
QUEUED, QUEUED_FRAMES = 200, 30  # messages of a topic, while the disk is slow
HELD_FRAMES = 300  # of a view, until a trace says which the model used


class Recorder(GraphNode):
    def __init__(self) -> None:
        super().__init__("recorder")
        os.nice(10)  # the loop comes first
        self._folder, self._written = user_path(str(self.settings.record)), 0
        with self._writing():
            self._bag = BagWriter(self._folder)
        self._frames: dict[str, deque[Message]] = {}
        self._used_s: dict[str, deque[float]] = {view: deque(maxlen=QUEUED) for view in CAMERAS}
        for topic, kind in topics.RECORDED.items():
            store = partial(self._store, self.resolve_topic_name(topic), kind)
            qos = LATCHED if topic == topics.RUN else QUEUED
            self.create_subscription(encode.of_kind(kind), topic, store, qos, raw=True)
        if self.settings.record_frames:
            self._watch("scene")
        self.every(FLUSH_S, self._flush)

    def health(self) -> tuple[str, Mapping[str, object], bool]:
        return "recording", {"messages": self._written}, True

    def close(self) -> None:
        end_s = time.monotonic() + DRAIN_S  # for the other nodes' last words
        while time.monotonic() < end_s:
            self.executor.spin_once(timeout_sec=0.01)
        with self._writing():
            self._bag.close()

    def _store(self, topic: str, kind: str, cdr: bytes) -> None:
        with self._writing():
            self._bag.write(topic, kind, time.time_ns(), cdr)
        self._written += 1
        name = topic.rpartition("/")[2] if self._frames else ""
        if name == topics.TRACE:
            stamps_s = decode.frame_stamps_s(deserialize_message(cdr, DiagnosticArray))
            for used_s, stamp_s in zip(self._used_s.values(), stamps_s, strict=False):
                used_s.append(stamp_s)
            self._store_used_frames()
        elif name == topics.RUN and "wrist" in decode.run(deserialize_message(cdr, String))["views"]:
            self._watch("wrist")  # not sooner, or the simulator would draw a view that nobody uses

    def _watch(self, view: str) -> None:
        held = self._frames[view] = deque(maxlen=HELD_FRAMES)

        def hold(cdr: bytes) -> None:
            held.append(Message("", "", 0, cdr))
            self._store_used_frames()

        self.create_subscription(CompressedImage, topics.jpeg(view), hold, QUEUED_FRAMES, raw=True)

    def _store_used_frames(self) -> None:
        for view, held in list(self._frames.items()):
            used_s = self._used_s[view]
            while used_s and held and held[-1].stamp_s() > used_s[0] - decode.SAME_STAMP_S:  # a trace may come first
                if frame := decode.take_frame(held, used_s.popleft()):
                    self._store(self.resolve_topic_name(topics.jpeg(view)), topics.JPEG_KIND, frame.stored)

    def _flush(self) -> None:
        with self._writing():
            self._bag.flush()

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise AdpError(
                f"Cannot write the bag in {self._folder} ({error.strerror}). What it holds so far can be read. "
                f"{cure(error)}, or choose another record:= folder."
            ) from error
