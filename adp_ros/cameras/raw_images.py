"""Serve `image_raw` to viewers, from a process of its own.

Raw frames need shared memory, through which a viewer that joins or dies can hang their publisher.
"""

import os
import queue
import signal
import time
from contextlib import suppress
from multiprocessing.connection import Connection

from rclpy.node import Node
from sensor_msgs.msg import Image
from std_msgs.msg import Header

from adp_ros.cameras.child import CameraSubprocess, run_child
from adp_ros.control.poses import Array
from adp_ros.ros import images

HUNG_S = 3.0  # in one publish; then an alarm ends the process, and a new one takes its place
RESTART_S = 1.0
QUEUED_FRAMES = 4


class RawImagePublisher:
    """The camera node's end, which never makes its caller wait."""

    def __init__(self, node: Node, topics: list[str], environment: dict[str, str]) -> None:
        self._node = node
        self._topics = topics
        self._environment = environment
        self._frames: queue.Queue[tuple[str, Header, Array]] = queue.Queue(QUEUED_FRAMES)
        self._child = self._start()

    def offer(self, topic: str, header: Header, frame: Array) -> None:
        with suppress(queue.Full):
            self._frames.put_nowait((topic, header, frame))

    def send_forever(self) -> None:
        while True:
            try:
                self._child.pipe.send(self._frames.get())
            except OSError:
                self._child.close()
                time.sleep(RESTART_S)
                self._child = self._start()

    def close(self) -> None:
        self._child.close()

    def _start(self) -> CameraSubprocess:
        child = CameraSubprocess(__name__, "camera_raw", self._node.get_namespace(), self._environment)
        child.pipe.send(self._topics)
        return child


def publish_forever(node: Node, camera: Connection) -> None:
    os.nice(5)  # the loop comes first
    publishers = {topic: node.create_publisher(Image, topic, 2) for topic in camera.recv()}
    while True:
        topic, header, frame = camera.recv()
        signal.setitimer(signal.ITIMER_REAL, HUNG_S)
        publishers[topic].publish(images.to_image(header, frame))
        signal.setitimer(signal.ITIMER_REAL, 0)


if __name__ == "__main__":
    run_child(publish_forever)
