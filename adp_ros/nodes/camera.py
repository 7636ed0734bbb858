"""The camera node: frames from the simulator, OpenCV or another topic, as 640x480 JPEGs with a capture stamp."""

import time
from collections.abc import Mapping
from functools import partial

import numpy as np
from sensor_msgs.msg import CompressedImage, JointState

from adp_ros import jpeg
from adp_ros.cameras import capture
from adp_ros.cameras.feed import FAULTS, FeedHealth
from adp_ros.cameras.raw_images import RawImagePublisher
from adp_ros.cameras.topic import CameraTopic
from adp_ros.cameras.watch import ADVICE, LOOK_S, SceneWatch
from adp_ros.control.poses import Array
from adp_ros.errors import AdpError
from adp_ros.nodes.reference_topic import subscribe_to_reference
from adp_ros.ros import decode, discovery, encode, images, topics
from adp_ros.ros.node import GraphNode
from adp_ros.settings import CAMERAS
from adp_ros.settings.schema import without_password

FIRST_FRAME_S = 15.0
REOPEN_S = 1.0


class Camera(GraphNode):
    def __init__(self) -> None:
        super().__init__("camera")
        self._started_s = time.monotonic()
        self._feeds: dict[str, FeedHealth] = {}
        self._logged_faults: dict[str, str] = {}
        self._camera_topics: list[CameraTopic] = []
        self._watch = SceneWatch()
        self._scene_frame: Array | None = None  # the newest
        self._jpegs = {
            view: self.create_publisher(CompressedImage, topics.jpeg(view), images.JPEG_DEPTH) for view in CAMERAS
        }
        self._raw_topics = {view: self.resolve_topic_name(topics.image(view)) for view in CAMERAS}
        environment = discovery.environment(self.settings, shared_memory=True)
        self._raw = RawImagePublisher(self, list(self._raw_topics.values()), environment)
        self.in_background(self._raw.send_forever)

        for view, source in self.settings.camera_sources.items():
            self._add_feed(view, without_password(source))
            self.in_background(partial(self._capture, view, source))
        for view, topic in self.settings.camera_topics.items():
            self._add_feed(view, topic)
            self._read_topic(view, self.resolve_topic_name(topic))
        if not self._feeds:
            from adp_ros.sim.camera import SensorNoise, SimCamera  # a real camera needs no OpenGL

            self._sim = SimCamera()
            self._noise = SensorNoise(self.settings.camera_noise or 0.0, self.settings.seed)
            self._add_feed("scene", "the simulator", can_freeze=False)
            self.create_subscription(JointState, topics.SIM_STATE, self._render, 1)
        self.send_heartbeats(self._heartbeat)
        subscribe_to_reference(self, self._watch.set_reference)
        self.in_background(self._watch_scene)

    def health(self) -> tuple[str, Mapping[str, object], bool]:
        faults = {view: fault for view, fault in self._faults().items() if fault != "camera_frozen"}
        text = ", ".join(f"{view}: {fault}" for view, fault in faults.items()) or "streaming"
        frame_counts = {f"{view}_frames": feed.frames for view, feed in self._feeds.items()}
        scene = {"scene": self._watch.verdict, "scene_change": " ".join(self._watch.warnings)}
        return text, frame_counts | scene, not faults

    def close(self) -> None:
        self._scene_frame = None  # which leaves the watching thread nothing to do
        self._raw.close()
        for camera_topic in self._camera_topics:
            camera_topic.close()

    def _add_feed(self, view: str, source: str, can_freeze: bool = True) -> None:
        timeout_s = self.settings.camera_timeout_s
        self._feeds[view] = FeedHealth(source, timeout_s, self.settings.max_frame_age_s, can_freeze)

    def _faults(self) -> dict[str, str]:
        faults = {view: feed.fault(time.monotonic()) for view, feed in self._feeds.items()}
        return {view: fault for view, fault in faults.items() if fault}

    def _heartbeat(self) -> str | None:
        """None until every camera has sent a frame."""
        for feed in self._feeds.values():
            if feed.frames:
                continue
            if time.monotonic() - self._started_s > FIRST_FRAME_S:
                raise AdpError(
                    f"No frame came from {feed.source} in {FIRST_FRAME_S:.0f} s. Check its name, and that it runs at "
                    f"10 Hz or more. {discovery.terminal_advice(self.settings)}"
                )
            return None
        faults = self._faults()
        self._log_new_faults(faults)
        if faults:
            gravest = min(faults.values(), key=FAULTS.index)
            return f"camera/{gravest}"
        return "camera"

    def _log_new_faults(self, faults: dict[str, str]) -> None:
        for view, fault in faults.items() - self._logged_faults.items():
            feed = self._feeds[view]
            state = f"{feed.age_s:.2f} s late" if fault == "camera_late" else fault.removeprefix("camera_")
            self.get_logger().warning(f"The {view} camera, {feed.source}, is {state}.")
        self._logged_faults = faults

    def _watch_scene(self) -> None:
        """On a thread of its own, so that no frame waits for it."""
        while True:
            time.sleep(LOOK_S)
            if self._scene_frame is None or not self._watch.look(self._scene_frame):
                continue
            if self._watch.warnings:
                self.get_logger().warning(f"{' '.join(self._watch.warnings)} {ADVICE}")
            else:
                self.get_logger().info("The picture matches the reference view.")

    def _is_watched_raw(self, view: str) -> bool:
        return bool(self.count_subscribers(self._raw_topics[view]))

    def _publish(self, view: str, stamp_s: float, frame: Array) -> None:
        header = encode.header(stamp_s, view)
        message = images.to_jpeg(header, frame)
        sent_s = time.time()
        self._jpegs[view].publish(message)
        if view == "scene":
            self.publish_timing("camera", header, sent_ms=sent_s)
            self._scene_frame = frame
        if view in self._feeds:
            self._feeds[view].add(frame, sent_s - stamp_s, time.monotonic())
        if self._is_watched_raw(view):
            self._raw.offer(self._raw_topics[view], header, frame)

    def _render(self, state: JointState) -> None:
        for view, publisher in self._jpegs.items():
            if view == "scene" or publisher.get_subscription_count() or self._is_watched_raw(view):
                frame = self._noise.add_to(self._sim.render(np.asarray(state.position), view))
                self._publish(view, decode.seconds(state.header.stamp), frame)

    def _capture(self, view: str, source: str) -> None:
        feed = self._feeds[view]
        while True:
            for frame in capture.frames(source, live_only=self.settings.moves_real_arm):
                self._publish(view, time.time(), jpeg.resize(frame))
            if not feed.frames:
                raise AdpError(f"Cannot read frames from '{feed.source}'. {capture.advice(source)}")
            feed.unplugged = True
            time.sleep(REOPEN_S)

    def _read_topic(self, view: str, topic: str) -> None:
        jpeg_topics = [publisher.topic_name for publisher in self._jpegs.values()]
        if topic in jpeg_topics or topic in self._raw_topics.values():
            raise AdpError(f"{topic} is this node's own output. Name your camera's topic.")
        own_clock = self.settings.camera_clock == "own"
        environment = discovery.environment(self.settings)
        camera_topic = CameraTopic(view, self.get_namespace(), topic, own_clock, environment)
        self._camera_topics.append(camera_topic)

        def publish_frames() -> None:
            for stamp_s, frame in camera_topic.frames():
                self._publish(view, stamp_s, frame)

        self.in_background(publish_frames)
