"""What the page shows, from the newest messages. One thread may add while another reads."""

from collections import deque
from typing import Any

import numpy as np

from adp_ros import jpeg
from adp_ros.bags.timeline import STAGE_ENDS
from adp_ros.control.poses import Array
from adp_ros.display.token_overlay import TokenOverlay
from adp_ros.ros import decode, topics
from adp_ros.settings import CAMERAS, Settings
from adp_ros.teleop.devices import KEYS
from adp_ros.web.console.overlay import Lens, draw_chunk

SILENT_S = 2.5  # nodes report once a second
SPEED_SPAN_S = 0.1
POSES, TIMED_FRAMES = 600, 60  # enough for a slow model's chunk, and for two seconds


class ConsoleState:
    def __init__(self, settings: Settings, nodes: list[str]) -> None:
        self._settings, self._nodes, self._lens = settings, nodes, Lens.of_scene(settings)
        self._prefix = f"{settings.namespace.rstrip('/')}/"
        self._newest: dict[str, tuple[float, Any]] = {}  # by topic, or for health by node, with its arrival
        self._positions_m: deque[tuple[float, Array]] = deque(maxlen=POSES)
        self._times_ms: dict[float, dict[str, str]] = {}  # by a frame's stamp
        self._drawn: dict[str, tuple[Any, Array]] = {}
        self._sight = TokenOverlay()

    def add(self, topic: str, message: Any, now_s: float) -> None:
        if topic == topics.DIAGNOSTICS:  # which other programs use too
            ours = (status for status in message.status if status.name.startswith(self._prefix))
            self._newest |= {status.name: (now_s, status) for status in ours if self._is_node(status.name)}
            return
        self._newest[topic] = now_s, message
        if topic == topics.MEASURED_POSE:
            position = message.pose.position
            self._positions_m.append(
                (decode.seconds(message.header.stamp), np.array([position.x, position.y, position.z]))
            )
        elif topic in (topics.TRACE, topics.TIMING):
            stamp_s, report = decode.seconds(message.header.stamp), decode.report(message)
            if topic == topics.TRACE:
                self._sight.add_trace(stamp_s, report)
            times_ms = self._times_ms.setdefault(stamp_s, {})
            times_ms |= {f"{message.status[0].name}.{key}": value for key, value in report.items()}
            if len(self._times_ms) > TIMED_FRAMES:
                del self._times_ms[next(iter(self._times_ms))]

    def views(self) -> list[str]:
        """The simulator draws a wrist view only if asked, so we ask only if the policy or a real camera has one."""
        run = self._newest.get(topics.RUN)
        used = decode.run(run[1]).get("views", []) if run else []
        return [view for view in CAMERAS if view in ("scene", *used, *self._settings.camera_views)]

    def state(self, now_s: float) -> dict[str, Any]:
        settings, status = self._settings, self._fresh(topics.STATUS, now_s)
        trace, collection = self._report(topics.TRACE, now_s), self._report(topics.COLLECTION, now_s)
        health = {name: self._fresh(self._prefix + name, now_s) for name in self._nodes}
        said = {pair.key: pair.value for node in health.values() if node for pair in node.values}
        return {
            "arm": settings.arm + " (dry run)" * settings.dry_run,
            "namespace": settings.namespace,
            "simulated": settings.is_simulated,
            "has_policy": settings.role != "teleop",
            "keys": KEYS if settings.device not in (None, "script", "joystick") else [],
            "views": self.views(),
            "status": status and decode.report(status) | {"message": status.status[0].message},
            "instruction": trace.get("instruction") or collection.get("instruction") or said.get("instruction", ""),
            "gate": {key: trace[key] for key in ("pruned", "reason", "tokens")} if trace else None,
            "speed_m_s": self._speeds_m_s(now_s),
            "stages_ms": self._stages_ms() if trace else {},
            "collection": collection or None,
            "nodes": {
                name: {"ok": bool(node) and node.level == node.OK, "text": node.message if node else "silent"}
                for name, node in health.items()
            },
        }

    def picture(self, view: str, now_s: float) -> tuple[Any, Array] | None:
        """The newest frame's header, and its RGB pixels under the recent calls' mask and the newest chunk."""
        image = self._fresh(topics.jpeg(view), now_s)
        if image is None:
            return None
        drawn = self._drawn.get(view)
        if drawn and drawn[0] is image.header:
            return drawn
        frame = jpeg.decode(bytes(image.data))
        if self._fresh(topics.TRACE, now_s):
            frame = self._sight.dim(frame, list(CAMERAS).index(view))
        message, positions_m = self._fresh(topics.CHUNK, now_s), list(self._positions_m)
        if view == "scene" and self._lens and positions_m and (chunk := message and decode.chunk(message)):
            draw_chunk(frame, self._lens, min(positions_m, key=lambda p: abs(p[0] - chunk.stamp_s))[1], chunk)
        self._drawn[view] = image.header, frame
        return image.header, frame

    def _is_node(self, name: str) -> bool:
        return name.removeprefix(self._prefix) in self._nodes

    def _fresh(self, name: str, now_s: float) -> Any:
        came_s, message = self._newest.get(name, (0.0, None))
        return message if now_s - came_s < SILENT_S else None

    def _report(self, topic: str, now_s: float) -> dict[str, str]:
        message = self._fresh(topic, now_s)
        return decode.report(message) if message else {}

    def _speeds_m_s(self, now_s: float) -> dict[str, float] | None:
        twist, positions_m = self._fresh(topics.COMMANDED_TWIST, now_s), list(self._positions_m)
        if not (twist and positions_m and self._fresh(topics.MEASURED_POSE, now_s)):
            return None
        (last_s, last_m), linear = positions_m[-1], twist.twist.linear
        then_s, then_m = next((p for p in reversed(positions_m) if last_s - p[0] >= SPEED_SPAN_S), positions_m[0])
        return {
            "commanded": float(np.linalg.norm([linear.x, linear.y, linear.z])),
            "measured": float(np.linalg.norm(last_m - then_m) / max(last_s - then_s, SPEED_SPAN_S)),
        }

    def _stages_ms(self) -> dict[str, float]:
        """Medians of the recent calls. While the arm is stopped, the driver's two stages are missing."""
        calls = [times for times in list(self._times_ms.values()) if "inference.model_ms" in times]
        ends_ms = np.array([[float(times.get(key, "nan")) for key in STAGE_ENDS.values()] for times in calls])
        stages_ms = np.diff(ends_ms.reshape(-1, len(STAGE_ENDS)), axis=1, prepend=0).T
        known = {name: ms[~np.isnan(ms)] for name, ms in zip(STAGE_ENDS, stages_ms, strict=True)}
        return {name: float(np.median(ms)) for name, ms in known.items() if len(ms)}
