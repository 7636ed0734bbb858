"""Run a bag's frames and poses through the live planner again, and compare its chunks with the recorded ones."""

from array import array
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from adp_ros.bags.profile import spread
from adp_ros.bags.reader import Message
from adp_ros.control.chunks import Chunk
from adp_ros.control.history import History
from adp_ros.control.planner import Planner
from adp_ros.control.poses import Array, lengths
from adp_ros.errors import AdpError
from adp_ros.policy import Policy
from adp_ros.ros import decode, topics

SETTLE_NS = 10**9  # a call's other messages may be stored this much later than its trace
HELD_FRAMES, HELD_POSES = 400, 60_000
HISTORY_TOPICS = (topics.COMMANDED_POSE, topics.MEASURED_POSE, topics.JOINT_STATES)  # in the order of its series


@dataclass(frozen=True)
class Call:
    stamp_s: float
    trace: dict[str, str]
    frames: list[Array | bytes]
    chunk: Chunk


class Recording:
    """A bag's calls, in order. As each is given out, `history` holds what the live planner had seen, and no more."""

    def __init__(self, namespace: str, views: Iterable[str], history: History) -> None:
        self.skipped = 0
        self._prefix, self._history = f"{namespace.rstrip('/')}/", history
        self._frames: list[deque[Message]] = []
        self._queues: dict[str, deque[Message]] = {topics.CHUNK: deque(maxlen=HELD_FRAMES), topics.TRACE: deque()}
        for view in views:
            self._frames.append(deque(maxlen=HELD_FRAMES))
            self._queues[topics.image(view)] = self._queues[topics.jpeg(view)] = self._frames[-1]
        for topic in HISTORY_TOPICS:
            self._queues[topic] = deque(maxlen=HELD_POSES)

    def calls(self, messages: Iterable[Message]) -> Iterator[Call]:
        traces = self._queues[topics.TRACE]
        for message in messages:
            if (queue := self._queues.get(message.topic.removeprefix(self._prefix))) is not None:
                queue.append(message)
            while traces and abs(message.time_ns - traces[0].time_ns) > SETTLE_NS:
                yield from self._assemble(traces.popleft())
        while traces:
            yield from self._assemble(traces.popleft())

    def _assemble(self, message: Message) -> Iterator[Call]:
        stamp_s, report = message.stamp_s(), message.decode()
        trace = decode.report(report)
        for series, topic, seen_ms in zip(self._history.series, HISTORY_TOPICS, trace["seen_ms"].split(), strict=True):
            queue = self._queues[topic]
            while queue and queue[0].stamp_s() < stamp_s + float(seen_ms) / 1e3 + decode.SAME_STAMP_S:
                sample = queue.popleft().decode()
                values = decode.fingers_rad(sample) if topic == topics.JOINT_STATES else decode.pose(sample)
                series.add(decode.seconds(sample.header.stamp), values)
        taken = [decode.take_frame(*pair) for pair in zip(self._frames, decode.frame_stamps_s(report), strict=False)]
        stored = decode.take_frame(self._queues[topics.CHUNK], stamp_s)
        chunk = stored and decode.chunk(stored.decode())
        if chunk and all(taken):
            yield Call(stamp_s, trace, [_pixels(frame) for frame in taken if frame], chunk)
        else:
            self.skipped += 1


def _pixels(message: Message) -> Array | bytes:
    image = message.decode()
    frame: Array | bytes = (
        image.data.tobytes() if message.kind == topics.JPEG_KIND else image.data.reshape(image.height, image.width, 3)
    )
    return frame


def replay(
    messages: Iterable[Message], namespace: str, policy: Policy, planner: Planner, instruction: str | None
) -> dict[str, Any]:
    """`instruction` replaces the recorded ones."""
    recording, rows = Recording(namespace, planner.space.views, planner.history), array("d")
    for call in recording.calls(messages):
        if call.trace["fresh"] == "true":
            planner.reset()
        plan = planner.plan(call.stamp_s, call.frames, instruction or call.trace["instruction"])
        if plan is None:
            recording.skipped += 1
            continue
        if abs(plan.chunk.step_s - call.chunk.step_s) > 1e-6:
            raise AdpError("This checkpoint's rate differs from the recorded one's, so their steps cannot be compared.")
        change, kept = plan.chunk.actions - call.chunk.actions, plan.kept
        flips = (plan.chunk.actions[:, 6] > 0.5) != (call.chunk.actions[:, 6] > 0.5)
        rows.extend([*lengths(change[:, :6]).max(axis=0), flips.mean(), np.abs(change).max()])
        rows.extend(
            [call.trace["pruned"] == "true", *(float(call.trace[k]) for k in ("tokens", "llm_gflops", "model_ms"))]
        )
        gflops = policy.shape.llm_flops(plan.prediction.sequence) / 1e9
        rows.extend([kept is not None, len(kept) if kept else policy.visual_tokens, gflops, plan.model_s * 1e3])
    if not rows:
        raise AdpError(
            f"None of the bag's {recording.skipped} calls has its frames, poses and chunk. "
            "Record with record_frames:=true, and replay a checkpoint with the same views."
        )
    table = np.frombuffer(rows).reshape(-1, 12)
    costs = {
        name: {
            "pruned_share": float(part[:, 0].mean()),
            "tokens": float(part[:, 1].mean()),
            "llm_gflops": float(part[:, 2].mean()),
            "model_ms": float(np.median(part[:, 3])),
        }
        for name, part in (("recorded", table[:, 4:8]), ("replayed", table[:, 8:]))
    }
    return {
        "calls": len(table),
        "skipped": recording.skipped,
        "max_difference": float(table[:, 3].max()),
        "linear_change_m_s": spread(table[:, 0]),
        "angular_change_rad_s": spread(table[:, 1]),
        "gripper_flipped_share": float(table[:, 2].mean()),
    } | costs
