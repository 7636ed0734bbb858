"""Gather what belongs to each recorded call of the model: its trace, frames, poses and chunk."""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from adp_ros.bags.reader import Message
from adp_ros.control.chunks import Chunk
from adp_ros.control.history import History
from adp_ros.control.poses import Array
from adp_ros.ros import decode, topics

SETTLE_NS = 10**9  # a call's other messages may be stored this much later than its trace
HELD_FRAMES = 400
HELD_POSES = 60_000
HISTORY_TOPICS = (topics.COMMANDED_POSE, topics.MEASURED_POSE, topics.JOINT_STATES)  # in the order of its series


@dataclass(frozen=True)
class RecordedCall:
    stamp_s: float
    trace: dict[str, str]
    frames: list[Array | bytes]
    chunk: Chunk


class CallReader:
    """A bag's calls, in order. As each is given out, `history` holds what the live planner had seen, and no more."""

    def __init__(self, namespace: str, views: Iterable[str], history: History) -> None:
        self.skipped = 0  # calls that lack a frame or their chunk
        self._prefix = f"{namespace.rstrip('/')}/"
        self._history = history
        self._frames: list[deque[Message]] = []  # by view
        self._queues: dict[str, deque[Message]] = {topics.CHUNK: deque(maxlen=HELD_FRAMES), topics.TRACE: deque()}
        for view in views:
            frames: deque[Message] = deque(maxlen=HELD_FRAMES)
            self._frames.append(frames)
            self._queues[topics.image(view)] = frames
            self._queues[topics.jpeg(view)] = frames
        for topic in HISTORY_TOPICS:
            self._queues[topic] = deque(maxlen=HELD_POSES)

    def calls(self, messages: Iterable[Message]) -> Iterator[RecordedCall]:
        for trace in self._settled_traces(messages):
            call = self._assemble(trace)
            if call:
                yield call
            else:
                self.skipped += 1

    def _settled_traces(self, messages: Iterable[Message]) -> Iterator[Message]:
        """Each trace, once the other messages of its call have been queued."""
        traces = self._queues[topics.TRACE]
        for message in messages:
            topic = message.topic.removeprefix(self._prefix)
            if topic in self._queues:
                self._queues[topic].append(message)
            while traces and abs(message.time_ns - traces[0].time_ns) > SETTLE_NS:
                yield traces.popleft()
        yield from traces

    def _assemble(self, message: Message) -> RecordedCall | None:
        stamp_s = message.stamp_s()
        report = message.decode()
        trace = decode.report(report)
        self._fill_history(stamp_s, trace["seen_ms"].split())
        frames = []
        for queue, frame_stamp_s in zip(self._frames, decode.frame_stamps_s(report), strict=False):
            frames.append(decode.take_frame(queue, frame_stamp_s))
        chunk_message = decode.take_frame(self._queues[topics.CHUNK], stamp_s)
        if chunk_message is None or None in frames:
            return None
        chunk = decode.chunk(chunk_message.decode())
        if chunk is None:
            return None
        return RecordedCall(stamp_s, trace, [_pixels(frame) for frame in frames if frame], chunk)

    def _fill_history(self, stamp_s: float, seen_ms: list[str]) -> None:
        """`seen_ms` says how far past the frame's stamp each series reached when the live planner read it."""
        for series, topic, newest_ms in zip(self._history.series, HISTORY_TOPICS, seen_ms, strict=True):
            queue = self._queues[topic]
            until_s = stamp_s + float(newest_ms) / 1e3 + decode.SAME_STAMP_S
            while queue and queue[0].stamp_s() < until_s:
                sample = queue.popleft().decode()
                values = decode.fingers_rad(sample) if topic == topics.JOINT_STATES else decode.pose(sample)
                series.add(decode.seconds(sample.header.stamp), values)


def _pixels(message: Message) -> Array | bytes:
    image = message.decode()
    if message.kind == topics.JPEG_KIND:
        return bytes(image.data)
    return image.data.reshape(image.height, image.width, 3)
