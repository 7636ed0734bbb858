"""The live graph on an SDK double, with a ROS camera that watches it, and every fault that we can give it."""

import mmap
import os
import shutil
import signal
import struct
import subprocess
import sys
import time
from unittest import mock

import numpy as np
from live import Graph
from rigs import DOUBLES
from sensor_msgs.msg import Image

from adp_ros.control.action_space import arm_name
from adp_ros.files import BUNDLED_POLICY
from adp_ros.ros import encode, images, launching
from adp_ros.settings import resolve
from adp_ros.settings.reading import SIM_WORKSPACE_M
from adp_ros.sim import tasks
from adp_ros.sim.camera import SimCamera
from adp_ros.sim.world import START_POSE

FLOOD = """
import sys, time, numpy, rclpy
from std_msgs.msg import String
from adp_ros.control.chunks import Chunk
from adp_ros.ros import images
from adp_ros.ros import encode
rclpy.init()
stamp = encode.header(1.0)
topic, message = {
    "driver": ("chunk", encode.to_chunk(stamp, Chunk(1.0, 0.1, numpy.zeros((8, 7))))),
    "inference": ("instruction", String(data="put the cube on the plate")),
    "camera": ("cam", images.to_image(stamp, numpy.load(sys.argv[3]))),
}[sys.argv[2]]
node = rclpy.create_node("flood", namespace=sys.argv[1])
publisher = node.create_publisher(type(message), topic, 1)
while not publisher.get_subscription_count():
    time.sleep(0.01)
print(flush=True)
try:
    while True:
        publisher.publish(message)
        time.sleep(0.001)  # as fast as it could, it would take one of the two cores by itself
        if topic == "cam":
            message.data[0] = numpy.random.randint(256)
except BaseException:
    node.destroy_node()
"""


def as_real(folder, rig):
    """To the graph, the double is a real arm."""
    checkpoint = shutil.copytree(BUNDLED_POLICY, folder / "as real", dirs_exist_ok=True)
    space = checkpoint / "action_space.yaml"
    text = space.read_text().replace("made_for: sim", "made_for: real")
    space.write_text(text.replace("arm: jaco2", f"arm: {arm_name(resolve(rig.settings).arm_label)}"))
    settings = rig.settings | {"checkpoint": checkpoint, "gripper_open_rad": 0.45}
    settings |= {"workspace": SIM_WORKSPACE_M, "start_pose": START_POSE.tolist()}
    return [f"{name}:={value}" for name, value in settings.items()]


class Station(Graph):
    def __init__(self, folder, rig, *arguments):
        self.rig, self.folder, self.camera, self._frame, self.flooder = rig, folder, "on", None, None
        (folder / "step").write_bytes(bytes(8))
        with (folder / "step").open("r+b") as file:
            self._step = mmap.mmap(file.fileno(), 0)
        environment = os.environ | rig.environment | {"CLOCK_STEP": str(folder / "step")}
        paths = [str(DOUBLES / "clock"), environment.get("PYTHONPATH")]
        with mock.patch.dict(os.environ, environment | {"PYTHONPATH": os.pathsep.join(filter(None, paths))}):
            super().__init__(folder, *as_real(folder, rig), "camera_topic:=cam", *arguments)
        self._renderer, self._frames = SimCamera(), self.node.create_publisher(Image, "cam", 1)
        self.node.create_timer(1 / 15, self._film)  # at 30 Hz, the doubles and the graph together fill two slow cores

    def _film(self):
        if self.camera == "on":
            self._frame = self._renderer.render(self.rig.world.data.qpos.copy())
        if self.camera != "silent":
            self._frames.publish(images.to_image(encode.header(time.time()), self._frame))

    def close(self):
        if self.flooder:
            self.flooder.kill()
        super().close()
        self._renderer.close()

    @property
    def clock_step_s(self):
        return struct.unpack("d", self._step)[0]

    def step_clock(self, by_s):
        self._step[:] = struct.pack("d", self.clock_step_s + by_s)

    def start(self):
        """From a new scene, as an operator would once the fault is cleared."""
        self.until(lambda: self.wait(0.05) or (self.call("start").success and self.moving() and self.rig.twist.any()))

    def reset(self, seed=0):
        with self.rig.lock:
            self.rig.world.reset_arm()
            tasks.CUBE.arrange(self.rig.world, seed)

    def succeeded(self):
        with self.rig.lock:
            return tasks.CUBE.succeeded(self.rig.world)

    def suffer(self, name):
        """Give a fault to a moving arm. Returns the seconds until the command was zero, and until the arm was still."""
        _, cause, cure = FAULTS[name]
        self.reset()
        self.start()
        self.wait(np.random.default_rng().uniform(0.1, 0.2))
        self.seen["commanded_twist"].clear()
        began_s = cause(self)
        self.wait(0.55)
        wall_s = began_s + time.time() - time.monotonic() + self.clock_step_s
        stamps_s, moves = self.stamps_s("commanded_twist"), self.velocities_m_s().reshape(-1, 3).any(axis=1)
        zero_s = None if not len(moves) or moves[-1] else stamps_s[np.flatnonzero([True, *moves])[-1]] - wall_s
        times_s = zero_s, max(self.rig.moved_s - began_s, 0)
        cure(self)
        return times_s


def now(action):
    def cause(station):
        began_s = time.monotonic()
        action(station)
        return began_s

    return cause


def signalled(number, node):
    def cause(station):
        pid, began_s = station.pids()[node], time.monotonic()
        os.kill(pid, number)
        return began_s

    return cause


def flooded(node):
    def cause(station):
        station.call("stop")
        station.reset()
        station.wait(0.1)
        np.save(station.folder / "frame.npy", station._frame)
        command = [sys.executable, "-c", FLOOD, station.namespace, node, station.folder / "frame.npy"]
        profile = launching.environment(resolve({}))
        station.flooder = subprocess.Popen(command, stdout=subprocess.PIPE, env=os.environ | profile)
        os.set_blocking(station.flooder.stdout.fileno(), False)
        station.until(station.flooder.stdout.read)
        station.start()
        station.wait(0.4)
        return now(lambda s: s.call("stop"))(station)

    def cure(station):
        station.flooder.send_signal(signal.SIGINT)
        station.until(lambda: station.flooder.poll() is not None)
        station.flooder.stdout.close()

    return "requested", cause, cure


def nothing(station):
    pass


def of_rig(name, reason="arm_lost"):
    return reason, now(lambda s: getattr(s.rig, name)()), lambda s: getattr(s.rig, name)(False)


def of_camera(state):
    return f"camera_{state}", now(lambda s: setattr(s, "camera", state)), lambda s: setattr(s, "camera", "on")


NODES = {"camera": "camera_lost", "inference": "inference_lost", "driver": "driver_stalled"}
# The stop reason, what causes it, and what clears it. A killed node ends the graph, so it has no reason to read.
FAULTS = {
    "stop called": ("requested", now(lambda s: s.call("stop")), nothing),
    **{
        f"{node} frozen": (reason, signalled(signal.SIGSTOP, node), signalled(signal.SIGCONT, node))
        for node, reason in NODES.items()
    },
    **{f"{node} flooded, then stop": flooded(node) for node in NODES},
    "picture silent": of_camera("silent"),
    "picture frozen": of_camera("frozen"),
    "SDK hangs": of_rig("hang"),
    "SDK crashes": of_rig("crash"),
    "arm unplugged": of_rig("unplug"),
    "control lost": of_rig("take_control", "arm_fault"),
    "clock back an hour": ("clock_stepped", now(lambda s: s.step_clock(-3600)), nothing),
    "clock on an hour": ("clock_stepped", now(lambda s: s.step_clock(3600)), nothing),
    **{f"{node} killed": (None, signalled(signal.SIGKILL, node), nothing) for node in NODES},
}
