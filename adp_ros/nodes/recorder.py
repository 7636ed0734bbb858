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

FLUSH_S = 0.5
DRAIN_S = 0.3  # at the end, for the other nodes' last messages
QUEUED = 200  # messages of a topic, while the disk is slow
QUEUED_FRAMES = 30
HELD_FRAMES = 300  # of a view, until a trace says which the model used


class Recorder(GraphNode):
    def __init__(self) -> None:
        super().__init__("recorder")
        os.nice(10)  # the loop comes first
        self._folder = user_path(str(self.settings.record))
        self._written = 0
        with self._writing():
            self._bag = BagWriter(self._folder)
        self._held_frames: dict[str, deque[Message]] = {}
        self._used_stamps_s: dict[str, deque[float]] = {view: deque(maxlen=QUEUED) for view in CAMERAS}
        for topic, kind in topics.RECORDED.items():
            store = partial(self._store, self.resolve_topic_name(topic), kind)
            qos = LATCHED if topic == topics.RUN else QUEUED
            self.create_subscription(encode.message_class(kind), topic, store, qos, raw=True)
        if self.settings.record_frames:
            self._hold_frames_of("scene")
        self.every(FLUSH_S, self._flush)

    def health(self) -> tuple[str, Mapping[str, object], bool]:
        return "recording", {"messages": self._written}, True

    def close(self) -> None:
        end_s = time.monotonic() + DRAIN_S
        while time.monotonic() < end_s:
            self.executor.spin_once(timeout_sec=0.01)
        with self._writing():
            self._bag.close()

    def _store(self, topic: str, kind: str, cdr: bytes) -> None:
        with self._writing():
            self._bag.write(topic, kind, time.time_ns(), cdr)
        self._written += 1
        if not self.settings.record_frames:
            return
        name = topic.rpartition("/")[2]
        if name == topics.TRACE:
            stamps_s = decode.frame_stamps_s(deserialize_message(cdr, DiagnosticArray))
            for used_s, stamp_s in zip(self._used_stamps_s.values(), stamps_s, strict=False):
                used_s.append(stamp_s)
            self._store_used_frames()
        elif name == topics.RUN and "wrist" in decode.run(deserialize_message(cdr, String))["views"]:
            self._hold_frames_of("wrist")  # not sooner, or the simulator would draw a view that nobody uses

    def _hold_frames_of(self, view: str) -> None:
        held: deque[Message] = deque(maxlen=HELD_FRAMES)
        self._held_frames[view] = held

        def hold(cdr: bytes) -> None:
            held.append(Message("", "", 0, cdr))
            self._store_used_frames()

        self.create_subscription(CompressedImage, topics.jpeg(view), hold, QUEUED_FRAMES, raw=True)

    def _store_used_frames(self) -> None:
        for view, held in list(self._held_frames.items()):
            used_s = self._used_stamps_s[view]
            while used_s and held:
                has_arrived = held[-1].stamp_s() > used_s[0] - decode.SAME_STAMP_S
                if not has_arrived:  # a trace may come before its frame
                    break
                frame = decode.take_frame(held, used_s.popleft())
                if frame:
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
