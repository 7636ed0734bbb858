"""The camera node: frames from the simulator, OpenCV or another topic, as 640x480 RGB with a capture stamp."""

import time
from collections.abc import Mapping
from pathlib import Path

import cv2
import numpy as np
from rclpy.qos import QoSProfile, ReliabilityPolicy
from sensor_msgs.msg import Image, JointState
from std_msgs.msg import Header

from adp_ros.control.poses import Array
from adp_ros.errors import AdpError
from adp_ros.nodes import messages, topics
from adp_ros.nodes.base import GraphNode

SIZE = (640, 480)
FIRST_FRAME_S = 15.0


class Camera(GraphNode):
    def __init__(self) -> None:
        super().__init__("camera")
        self._views = {view: self.create_publisher(Image, topics.image(view), 2) for view in ("scene", "wrist")}
        self._frames, self._last_frame_s = 0, time.monotonic()
        self._source = self.settings["camera"] or self.settings["camera_topic"] or "the simulator"
        if self.settings["camera"]:
            self.in_background(self._capture)
        elif self.settings["camera_topic"]:
            self._subscribe()
        else:
            from adp_ros.sim.camera import SimCamera  # a real camera needs no OpenGL

            self._sim = SimCamera()
            self.create_subscription(JointState, topics.SIM_STATE, self._render, 1)
        self.beat_while(lambda: self._frames > 0, "camera")
        self.every(1.0, self._check_first_frame)

    def health(self) -> tuple[str, Mapping[str, object], bool]:
        flowing = self._frames > 0 and time.monotonic() - self._last_frame_s < 1
        return "streaming" if flowing else "no frames", {"frames": self._frames}, flowing

    def _check_first_frame(self) -> None:
        if not self._frames and time.monotonic() - self._last_frame_s > FIRST_FRAME_S:
            raise AdpError(
                f"No frame came from {self._source} in {FIRST_FRAME_S:.0f} s. Check its name and that it runs."
            )

    def _publish(self, view: str, stamp: Header, frame: Array) -> None:
        if frame.shape[1::-1] != SIZE:
            frame = cv2.resize(frame, SIZE, interpolation=cv2.INTER_AREA)
        self._views[view].publish(messages.to_image(Header(stamp=stamp.stamp, frame_id=view), frame))
        self._frames, self._last_frame_s = self._frames + 1, time.monotonic()

    def _render(self, state: JointState) -> None:
        for view, publisher in self._views.items():
            if view == "scene" or publisher.get_subscription_count():
                self._publish(view, state.header, self._sim.render(np.asarray(state.position), view))

    def _subscribe(self) -> None:
        def relay(image: Image) -> None:
            # Stamped here, because another machine's or driver's clock must never time the arm.
            self._publish("scene", messages.header(time.time()), messages.from_image(image))

        if self.resolve_topic_name(self._source) == self._views["scene"].topic_name:
            raise AdpError(f"camera_topic is this node's own output, {self._source}. Name your camera's topic.")
        # Best effort is the one reliability that matches every publisher.
        self.create_subscription(
            Image, self._source, relay, QoSProfile(depth=1, reliability=ReliabilityPolicy.BEST_EFFORT)
        )

    def _capture(self) -> None:
        """Read without pause, so that no old frame waits in a buffer. A file loops at its own rate."""
        path = Path(self._source).expanduser()
        is_file = path.is_file()
        source = int(self._source) if self._source.isdecimal() else str(path) if is_file else self._source
        capture, next_s = cv2.VideoCapture(source), time.monotonic()
        while True:
            ok, frame = capture.read()
            if not ok and is_file and capture.open(source):
                ok, frame = capture.read()
            if not ok:
                raise AdpError(
                    f"Cannot read frames from '{self._source}'. Check the name, the cable and its permissions."
                )
            self._publish("scene", messages.header(time.time()), cv2.cvtColor(frame, cv2.COLOR_BGR2RGB))
            if is_file:
                next_s = max(next_s + 1 / max(capture.get(cv2.CAP_PROP_FPS), 1), time.monotonic())
                time.sleep(max(next_s - time.monotonic(), 0))
