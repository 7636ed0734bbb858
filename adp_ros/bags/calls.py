"""Gather what belongs to each recorded call of the model: its trace, frames, poses and chunk."""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from adp_ros.bags.reader import Message
from adp_ros.control.action_space import ActionSpace
from adp_ros.control.chunks import Chunk
from adp_ros.control.history import History
from adp_ros.control.poses import Array
from adp_ros.control.stops import POLICY_STATES
from adp_ros.ros import decode, topics

SETTLE_S = 1.0  # the live planner may have seen poses from this long after a frame's stamp
MAX_WAIT_NS = 10 * 10**9  # a busy recorder stores one topic seconds later than another
FOLLOWING_STATES = [state.value for state in POLICY_STATES]
HELD_FRAMES = 400
HELD_POSES = 60_000
HISTORY_TOPICS = (topics.COMMANDED_POSE, topics.MEASURED_POSE, topics.JOINT_STATES)  # in the order of its series


@dataclass(frozen=True)
class Moment:
    """All that the planner is given for one call."""

    stamp_s: float
    frames: list[Array | bytes]
    instruction: str
    fresh: bool  # the first of an episode
    window: tuple[Array, Array, Array]  # as `History.window` gives it
    proprio: Array | None = None  # None if it follows from the window


@dataclass(frozen=True)
class RecordedCall:
    moment: Moment
    trace: dict[str, str]
    chunk: Chunk
    followed: bool  # False while the arm was stopped, steered or on its way home


class CallReader:
    """A bag's calls, in order, each with the poses that the live planner had seen, and no more."""

    def __init__(self, namespace: str, space: ActionSpace) -> None:
        self.skipped = 0  # calls that lack a frame, the poses or their chunk
        self._prefix = f"{namespace.rstrip('/')}/"
        self._step_s = 1 / space.rate_hz
        self._history = History()
        self._fresh = False  # a skipped call hands this on
        self._followed = True
        self._traces: deque[Message] = deque()
        self._statuses: deque[Message] = deque(maxlen=HELD_POSES)
        self._frames: list[deque[Message]] = []  # by view
        self._queues: dict[str, deque[Message]] = {topics.CHUNK: deque(maxlen=HELD_FRAMES)}
        for view in space.views:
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
                self._fresh = False
                yield call
            else:
                self.skipped += 1

    def _settled_traces(self, messages: Iterable[Message]) -> Iterator[Message]:
        """Each trace, once the other messages of its call have been queued."""
        queues = self._queues | {topics.TRACE: self._traces, topics.STATUS: self._statuses}
        for message in messages:
            topic = message.topic.removeprefix(self._prefix)
            if topic in queues:
                queues[topic].append(message)
            while topic == topics.TRACE and self._traces and self._is_settled(self._traces[0], message.time_ns):
                yield self._traces.popleft()
        yield from self._traces

    def _is_settled(self, trace: Message, now_ns: int) -> bool:
        if abs(now_ns - trace.time_ns) > MAX_WAIT_NS:
            return True
        until_s = trace.stamp_s() + SETTLE_S
        return all(queue and queue[-1].stamp_s() > until_s for queue in self._queues.values())

    def _assemble(self, message: Message) -> RecordedCall | None:
        stamp_s = message.stamp_s()
        report = message.decode()
        trace = decode.report(report)
        self._fresh = self._fresh or trace["fresh"] == "true"
        self._follow_status(until_s=stamp_s + float(trace["sent_ms"]) / 1e3)
        self._fill_history(stamp_s, trace["seen_ms"].split())
        window = self._history.window(stamp_s, self._step_s)
        frames = []
        for queue, frame_stamp_s in zip(self._frames, decode.frame_stamps_s(report), strict=False):
            frame = decode.take_frame(queue, frame_stamp_s)
            if frame:
                frames.append(_pixels(frame))
        chunk_message = decode.take_frame(self._queues[topics.CHUNK], stamp_s)
        chunk = decode.chunk(chunk_message.decode()) if chunk_message else None
        if window is None or chunk is None or len(frames) < len(self._frames):
            return None
        moment = Moment(stamp_s, frames, trace["instruction"], self._fresh, window)
        return RecordedCall(moment, trace, chunk, self._followed)

    def _follow_status(self, until_s: float) -> None:
        while self._statuses and self._statuses[0].stamp_s() <= until_s:
            status = decode.report(self._statuses.popleft().decode())
            if "stop_reason" in status:  # or it is another program's
                self._followed = status["state"] in FOLLOWING_STATES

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
