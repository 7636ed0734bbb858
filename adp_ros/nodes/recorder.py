"""The recorder node, which runs with `record:=`. It stores messages as they came, without decoding them."""

import time
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from diagnostic_msgs.msg import DiagnosticArray
from rclpy.callback_groups import ReentrantCallbackGroup
from rclpy.serialization import deserialize_message
from std_msgs.msg import String

from adp_ros.bags.losses import Losses
from adp_ros.bags.reader import Message
from adp_ros.bags.writer import BagWriter
from adp_ros.errors import AdpError, cure
from adp_ros.files import user_path
from adp_ros.ros import decode, encode, topics
from adp_ros.ros.node import LATCHED, GraphNode
from adp_ros.settings import CAMERAS

COLLECT_S = 0.05
FLUSH_S = 0.25
DRAIN_S = 0.3  # at the end, for the other nodes' last messages
QUEUED = 400  # messages of a topic, while the disk is slow; Fast DDS allows no more by default
HELD_FRAMES = 600  # of a view, until a trace says which the model used
MANY_PUBLISHERS = (topics.TIMING, topics.INSTRUCTION)  # Each numbers its own messages, so no gap can be seen.


class NeverCalled(ReentrantCallbackGroup):
    """Waking for each of 600 messages a second costs rclpy far more than storing them. So we take them in batches."""

    def can_execute(self, entity: object) -> bool:
        return False


class Recorder(GraphNode):
    def __init__(self) -> None:
        super().__init__("recorder")
        self._folder = user_path(str(self.settings.record))
        self._written = 0
        with self._writing():
            self._bag = BagWriter(self._folder)
        self._losses = Losses()
        self._noted_losses = ""
        self._never_called = NeverCalled()
        self._queues = {topic: self._subscribe(topic, kind) for topic, kind in topics.RECORDED.items()}
        self._frame_queues: dict[str, Any] = {}  # this and the next two are by view
        self._held_frames: dict[str, deque[Message]] = {view: deque(maxlen=HELD_FRAMES) for view in CAMERAS}
        self._used_stamps_s: dict[str, deque[float]] = {view: deque() for view in CAMERAS}
        self._subscribe_to_frames("scene")
        self.every(COLLECT_S, self._collect)
        self.every(FLUSH_S, self._flush)

    def health(self) -> tuple[str, Mapping[str, object], bool]:
        values = {"messages": self._written, "lost_frames": self._losses.lost_frames}
        return self._noted_losses or "recording", values, not self._noted_losses

    def close(self) -> None:
        time.sleep(DRAIN_S)
        self._collect()
        self._losses.lost_frames += sum(len(stamps_s) for stamps_s in self._used_stamps_s.values())
        self._flush()
        if self._noted_losses:
            self.get_logger().warning(self._noted_losses)
        with self._writing():
            self._bag.close()

    def _subscribe(self, topic: str, kind: str) -> Any:
        qos = LATCHED if topic == topics.RUN else QUEUED
        message_class = encode.message_class(kind)
        return self.create_subscription(
            message_class, topic, lambda _: None, qos, callback_group=self._never_called, raw=True
        )

    def _subscribe_to_frames(self, view: str) -> None:
        if self.settings.record_frames and view not in self._frame_queues:
            self._frame_queues[view] = self._subscribe(topics.jpeg(view), topics.JPEG_KIND)

    def _collect(self) -> None:
        batch: list[Message] = []
        for topic, queue in self._queues.items():
            for time_ns, number, cdr in _take_all(queue):
                batch.append(Message(topic, topics.RECORDED[topic], time_ns, cdr))
                if number and topic not in MANY_PUBLISHERS:
                    self._losses.received(topic, number)
        for view, queue in self._frame_queues.items():
            for time_ns, _, cdr in _take_all(queue):
                self._held_frames[view].append(Message(topics.jpeg(view), topics.JPEG_KIND, time_ns, cdr))
        for message in sorted(batch, key=lambda message: message.time_ns):
            self._store(message)
            if message.topic == topics.TRACE and self.settings.record_frames:
                self._note_used_frames(deserialize_message(message.stored, DiagnosticArray))
                self._store_used_frames(message.time_ns)
            elif message.topic == topics.RUN:
                self._follow_views(deserialize_message(message.stored, String))
        self._store_used_frames(0)

    def _follow_views(self, run: String) -> None:
        if "wrist" in decode.run(run)["views"]:  # not sooner, or the simulator would draw a view that nobody uses
            self._subscribe_to_frames("wrist")

    def _note_used_frames(self, trace: DiagnosticArray) -> None:
        for used_s, stamp_s in zip(self._used_stamps_s.values(), decode.frame_stamps_s(trace), strict=False):
            used_s.append(stamp_s)
            self._losses.used_frames += 1

    def _store_used_frames(self, trace_ns: int) -> None:
        """A frame stands beside its trace in the bag, however long the model took."""
        for view, held in self._held_frames.items():
            used_s = self._used_stamps_s[view]
            while used_s and held:
                has_arrived = held[-1].stamp_s() > used_s[0] - decode.SAME_STAMP_S
                if not has_arrived:  # a trace may come before its frame
                    break
                frame = decode.take_frame(held, used_s.popleft())
                if frame:
                    self._store(frame._replace(time_ns=max(frame.time_ns, trace_ns)))
                else:
                    self._losses.lost_frames += 1

    def _store(self, message: Message) -> None:
        # Under our own name, by which profile and replay find it even if it is remapped.
        topic = self.resolve_topic_name(message.topic, only_expand=True)
        with self._writing():
            self._bag.write(topic, message.kind, message.time_ns, message.stored)
        self._written += 1

    def _flush(self) -> None:
        self._losses.flushed(time.monotonic())
        losses = self._losses.text()
        with self._writing():
            if losses != self._noted_losses:
                self._bag.note_losses(losses)
            self._bag.flush()
        if losses and not self._noted_losses:
            self.get_logger().warning(losses)
        self._noted_losses = losses

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise AdpError(
                f"Cannot write the bag in {self._folder} ({error.strerror}). What it holds so far can be read. "
                f"{cure(error)}, or choose another record:= folder."
            ) from error


def _take_all(subscription: Any) -> Iterator[tuple[int, int | None, bytes]]:
    """When each waiting message arrived, its publisher's number for it, and its bytes. Humble gives no numbers."""
    with subscription.handle:
        while taken := subscription.handle.take_message(subscription.msg_type, True):
            cdr, info = taken
            arrived_ns = info["received_timestamp"] or time.time_ns()  # older versions of Cyclone give 0
            yield arrived_ns, info.get("publication_sequence_number"), cdr
