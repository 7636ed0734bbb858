"""Read another program's camera topic, in a process of its own, so that no large frame can delay a heartbeat."""

import time
from collections.abc import Iterator
from multiprocessing.connection import Connection

import cv2
from rclpy.executors import SingleThreadedExecutor
from rclpy.node import Node
from rclpy.qos import QoSProfile, ReliabilityPolicy
from sensor_msgs.msg import CompressedImage, Image

from adp_ros import jpeg
from adp_ros.cameras.child import CameraSubprocess, run_child
from adp_ros.control.poses import Array
from adp_ros.control.stamps import MessageAge
from adp_ros.errors import AdpError
from adp_ros.ros import decode, images

LOOK_S = 0.1  # between looks for the topic's publisher
MIN_GAP_S = 0.01  # a faster topic is thinned, or it would starve the nodes
MESSAGE_TYPES = {"sensor_msgs/msg/Image": Image, "sensor_msgs/msg/CompressedImage": CompressedImage}


class CameraTopic:
    """The camera node's end."""

    def __init__(self, view: str, namespace: str, topic: str, own_clock: bool, environment: dict[str, str]) -> None:
        self._topic = topic
        self._is_closed = False
        self._child = CameraSubprocess(__name__, f"camera_{view}_input", namespace, environment)
        self._child.pipe.send((topic, own_clock))

    def frames(self) -> Iterator[tuple[float, Array]]:
        """Each with its capture time by our clock."""
        while True:
            try:
                received = self._child.pipe.recv()
            except (EOFError, OSError):
                if self._is_closed:
                    return
                raise AdpError(f"The process that read {self._topic} has ended. Launch again.") from None
            if isinstance(received, AdpError):
                raise received
            yield received

    def close(self) -> None:
        self._is_closed = True
        self._child.close()


class FrameRelay:
    """Passes each message on as a frame of our size."""

    def __init__(self, node: Node, camera: Connection, topic: str, own_clock: bool) -> None:
        self._log = node.get_logger()
        self._camera = camera
        self._topic = topic
        self._ages = MessageAge(own_clock)
        self._sent_s: float | None = None

    def on_image(self, message: Image | CompressedImage) -> None:
        if self._sent_s is not None and time.monotonic() - self._sent_s < MIN_GAP_S:
            return
        now_s = time.time()
        age_s = self._ages.age_s(decode.seconds(message.header.stamp), now_s, time.monotonic())
        try:
            frame = images.from_image(message) if isinstance(message, Image) else images.from_compressed(message)
        except (AdpError, cv2.error) as error:
            if self._sent_s is None:
                raise AdpError(f"Cannot use the camera on {self._topic}. {error}") from error
            self._log.warning(f"Dropped a frame of {self._topic}. {error}", throttle_duration_sec=5)
            return
        self._camera.send((now_s - age_s, jpeg.resize(frame)))
        self._sent_s = time.monotonic()


def subscribe(node: Node, topic: str, relay: FrameRelay) -> None:
    """The publisher tells the type, and whether it can be reliable, without which large frames are often lost."""
    sources = node.get_publishers_info_by_topic(topic)
    while not sources:
        time.sleep(LOOK_S)
        sources = node.get_publishers_info_by_topic(topic)
    if sources[0].topic_type not in MESSAGE_TYPES:
        raise AdpError(f"{topic} carries {sources[0].topic_type}. Name an Image or CompressedImage topic.")
    reliability = ReliabilityPolicy.BEST_EFFORT
    if all(source.qos_profile.reliability == ReliabilityPolicy.RELIABLE for source in sources):
        reliability = ReliabilityPolicy.RELIABLE
    qos = QoSProfile(depth=1, reliability=reliability)
    node.create_subscription(MESSAGE_TYPES[sources[0].topic_type], topic, relay.on_image, qos)


def relay_forever(node: Node, camera: Connection) -> None:
    topic, own_clock = camera.recv()
    executor = SingleThreadedExecutor()
    executor.add_node(node)
    try:
        subscribe(node, topic, FrameRelay(node, camera, topic, own_clock))
        while True:
            executor.spin_once(timeout_sec=LOOK_S)
    except AdpError as error:
        camera.send(error)


if __name__ == "__main__":
    run_child(relay_forever)
