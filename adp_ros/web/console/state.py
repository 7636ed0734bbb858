"""What the page shows, from the newest messages. One thread may add while another reads."""

import json
from collections import deque
from typing import Any, NamedTuple

import numpy as np

from adp_ros import jpeg
from adp_ros.bags.timeline import STAGE_ENDS
from adp_ros.cameras.reference import ReferenceView
from adp_ros.control.poses import Array
from adp_ros.datasets.trained_on import TrainedOn
from adp_ros.display.token_overlay import TokenOverlay, describe_tokens, legend
from adp_ros.ros import decode, topics
from adp_ros.settings import CAMERAS, Settings
from adp_ros.teleop.devices import KEYS, TWIN_KEYS
from adp_ros.web.console import guidance
from adp_ros.web.console.overlay import PinholeCamera, draw_chunk, with_ghost

SILENT_S = 2.5  # nodes report once a second
SPEED_SPAN_S = 0.1
HELD_POSITIONS = 600  # enough for a slow model's chunk
TIMED_FRAMES = 60  # two seconds


class ConsolePicture(NamedTuple):
    header: Any
    frame: Array  # RGB


class ToolPosition(NamedTuple):
    stamp_s: float
    position_m: Array


class ConsoleState:
    def __init__(self, settings: Settings, nodes: list[str]) -> None:
        self._settings = settings
        self._nodes = nodes
        self._camera = PinholeCamera.of_scene(settings)
        self._prefix = f"{settings.namespace.rstrip('/')}/"
        self._newest: dict[str, tuple[float, Any]] = {}  # by topic, or for health by node, with its arrival
        self._positions: deque[ToolPosition] = deque(maxlen=HELD_POSITIONS)
        self._times_ms: dict[float, dict[str, str]] = {}  # by a frame's stamp
        self._pictures: dict[str, ConsolePicture] = {}  # the last one drawn of each view
        self._overlay = TokenOverlay()
        self._trained_on: TrainedOn | None = None
        self._reference: ReferenceView | None = None

    def set_reference(self, reference: ReferenceView) -> None:
        self._reference = reference

    def add(self, topic: str, message: Any, now_s: float) -> None:
        if topic == topics.DIAGNOSTICS:  # which other programs use too
            self._newest |= {status.name: (now_s, status) for status in message.status if self._is_ours(status.name)}
            return
        self._newest[topic] = (now_s, message)
        if topic == topics.TRAINED_TASKS:
            self._trained_on = TrainedOn.model_validate_json(message.data)
        elif topic == topics.MEASURED_POSE:
            position = message.pose.position
            position_m = np.array([position.x, position.y, position.z])
            self._positions.append(ToolPosition(decode.seconds(message.header.stamp), position_m))
        elif topic in (topics.TRACE, topics.TIMING):
            stamp_s = decode.seconds(message.header.stamp)
            report = decode.report(message)
            if topic == topics.TRACE:
                self._overlay.add_trace(stamp_s, report)
            self._add_times(stamp_s, message.status[0].name, report)

    def views(self) -> list[str]:
        """The simulator draws a wrist view only if asked, so we ask only if the policy or a real camera has one."""
        wanted = {"scene", *self._settings.camera_views}
        if topics.RUN in self._newest:
            _, run = self._newest[topics.RUN]
            wanted.update(decode.run(run).get("views", []))
        return [view for view in CAMERAS if view in wanted]

    def state(self, now_s: float) -> dict[str, Any]:
        """All that the page shows but the frames, in JSON's own types."""
        settings = self._settings
        trace = self._report(topics.TRACE, now_s)
        collection = self._report(topics.COLLECTION, now_s)
        nodes = {name: _describe_health(self._fresh(self._prefix + name, now_s)) for name in self._nodes}
        instruction = trace.get("instruction") or collection.get("instruction") or _instruction_in(nodes)
        trained_on = self._trained_on
        state = {
            "arm": f"{settings.arm} (dry run)" if settings.dry_run else settings.arm,
            "namespace": settings.namespace,
            "simulated": settings.is_simulated,
            "has_policy": settings.role != "teleop",
            "has_dataset": bool(settings.dataset),
            "has_spectator": settings.is_simulated,
            "has_reference": self._reference is not None,
            "device": settings.device,
            "keys": [*KEYS, *TWIN_KEYS] if settings.device not in (None, "script", "joystick") else [],
            "views": self.views(),
            "status": self._driver_status(now_s),
            "scene": nodes["camera"]["values"].get("scene"),
            "instruction": instruction,
            "tasks": self._offered_tasks(collection),
            "is_new_task": bool(instruction and trained_on and not trained_on.knows(instruction)),
            "gate": _describe_gate(trace) if trace else None,
            "legend": legend(trace.get("pruning", settings.pruning)),
            "speed_m_s": self._speeds_m_s(now_s),
            "stages_ms": self._stages_ms() if trace else {},
            "collection": collection | {"next_step": guidance.next_in_recording(collection)} if collection else None,
            "nodes": nodes,
        }
        return state | {"next_step": guidance.next_step(state), "notices": guidance.notices(state)}

    def simulator_qpos(self, now_s: float) -> Array | None:
        message = self._fresh(topics.SIM_STATE, now_s)
        return np.array(message.position) if message else None

    def ghost(self, now_s: float) -> Array | None:
        """The newest scene frame, under the reference view."""
        image = self._fresh(topics.jpeg("scene"), now_s)
        if image is None:
            return None
        frame = jpeg.decode(bytes(image.data))
        return with_ghost(frame, self._reference.picture) if self._reference else frame

    def picture(self, view: str, now_s: float) -> ConsolePicture | None:
        """The newest frame, under the recent calls' mask and the newest chunk."""
        image = self._fresh(topics.jpeg(view), now_s)
        if image is None:
            return None
        last = self._pictures.get(view)
        if last and last.header is image.header:
            return last
        frame = jpeg.decode(bytes(image.data))
        if self._fresh(topics.TRACE, now_s):
            frame = self._overlay.dim(frame, CAMERAS.index(view))
            self._overlay.outline(frame, CAMERAS.index(view))
        if view == "scene":
            self._draw_newest_chunk(frame, now_s)
        picture = ConsolePicture(image.header, frame)
        self._pictures[view] = picture
        return picture

    def _offered_tasks(self, collection: dict[str, str]) -> list[str]:
        if self._settings.role != "teleop":
            return self._trained_on.tasks if self._trained_on else []
        return [task for task in json.loads(collection.get("tasks", "{}")) if task]

    def _draw_newest_chunk(self, frame: Array, now_s: float) -> None:
        message = self._fresh(topics.CHUNK, now_s)
        positions = list(self._positions)
        if not (self._camera and positions and message):
            return
        chunk = decode.chunk(message)
        if chunk is None:
            return
        start = min(positions, key=lambda position: abs(position.stamp_s - chunk.stamp_s))
        draw_chunk(frame, self._camera, start.position_m, chunk)

    def _add_times(self, stamp_s: float, node: str, report: dict[str, str]) -> None:
        times_ms = self._times_ms.setdefault(stamp_s, {})
        times_ms |= {f"{node}.{key}": value for key, value in report.items()}
        if len(self._times_ms) > TIMED_FRAMES:
            oldest_s = next(iter(self._times_ms))
            del self._times_ms[oldest_s]

    def _is_ours(self, full_name: str) -> bool:
        return full_name.startswith(self._prefix) and full_name.removeprefix(self._prefix) in self._nodes

    def _fresh(self, name: str, now_s: float) -> Any:
        """The newest message of a topic or a node, or None if that has fallen silent."""
        received_s, message = self._newest.get(name, (0.0, None))
        return message if now_s - received_s < SILENT_S else None

    def _report(self, topic: str, now_s: float) -> dict[str, str]:
        message = self._fresh(topic, now_s)
        return decode.report(message) if message else {}

    def _driver_status(self, now_s: float) -> dict[str, str] | None:
        message = self._fresh(topics.STATUS, now_s)
        if message is None:
            return None
        return decode.report(message) | {"message": message.status[0].message}

    def _speeds_m_s(self, now_s: float) -> dict[str, float] | None:
        twist = self._fresh(topics.COMMANDED_TWIST, now_s)
        positions = list(self._positions)
        if not (twist and positions and self._fresh(topics.MEASURED_POSE, now_s)):
            return None
        last = positions[-1]
        old_enough = [position for position in positions if last.stamp_s - position.stamp_s >= SPEED_SPAN_S]
        earlier = old_enough[-1] if old_enough else positions[0]
        travel_m = np.linalg.norm(last.position_m - earlier.position_m)
        span_s = max(last.stamp_s - earlier.stamp_s, SPEED_SPAN_S)
        linear = twist.twist.linear
        return {
            "commanded": float(np.linalg.norm([linear.x, linear.y, linear.z])),
            "measured": float(travel_m / span_s),
        }

    def _stages_ms(self) -> dict[str, float]:
        """Medians of the recent calls. While the arm is stopped, the driver's two stages are missing."""
        rows = []
        for times_ms in list(self._times_ms.values()):
            if "inference.model_ms" in times_ms:  # the model saw this frame
                rows.append([float(times_ms.get(key, "nan")) for key in STAGE_ENDS.values()])
        ends_ms = np.array(rows).reshape(-1, len(STAGE_ENDS))
        durations_ms = np.diff(ends_ms, axis=1, prepend=0)
        medians_ms = {}
        for stage, stage_ms in zip(STAGE_ENDS, durations_ms.T, strict=True):
            known_ms = stage_ms[~np.isnan(stage_ms)]
            if len(known_ms):
                medians_ms[stage] = float(np.median(known_ms))
        return medians_ms


def _instruction_in(nodes: dict[str, Any]) -> str:
    """From the nodes' health reports, which name it before there is any trace."""
    values: dict[str, str] = {}
    for node in nodes.values():
        values |= node["values"]
    return values.get("instruction", "")


def _describe_gate(trace: dict[str, str]) -> dict[str, str]:
    mode = "pruned" if trace["pruned"] == "true" else "full vision"
    return {"mode": mode, "text": f"{trace['reason']}, {describe_tokens(trace)}"}


def _describe_health(status: Any) -> dict[str, Any]:
    if status is None:
        return {"ok": False, "text": "silent", "values": {}}
    values = {pair.key: pair.value for pair in status.values}
    return {"ok": status.level == status.OK, "text": status.message, "values": values}
