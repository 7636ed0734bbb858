"""The controller on an ideal arm and a made-up clock."""

from dataclasses import replace

import numpy as np

from adp_ros.arms.sim import INFO
from adp_ros.assembly import make_controller
from adp_ros.control.chunks import Chunk
from adp_ros.control.poses import ArmState, integrate, lengths
from adp_ros.control.tracking import TICK_S
from adp_ros.control.watchdog import WATCHED_NODES
from adp_ros.settings import resolve

START = np.array([0, -0.45, 0.2, np.pi, 0, 0])
JACO2 = {"delivered": 0.8, "dead_band": (0.02, 0.1), "delay_ticks": 4, "arm": {"falls_short": True}}


def chunk(stamp_s, vx=0.1, gripper=1.0):
    actions = np.zeros((8, 7))
    actions[:, 0], actions[:, 6] = vx, gripper
    return Chunk(stamp_s, 0.1, actions)


class Rig:
    def __init__(self, delivered=1.0, alive=WATCHED_NODES, dead_band=(0, 0), delay_ticks=0, arm=None, **settings):
        self.controller = make_controller(resolve(settings), replace(INFO, urdf="", **arm or {}))
        self.now_s, self.pose, self.delivered, self.alive = 100.0, START, delivered, list(alive)
        self.camera_fault, self._dead_band, self._on_their_way = "", dead_band, [np.zeros(6)] * delay_ticks
        self.run(TICK_S)

    @property
    def state(self):
        return ArmState(self.pose, np.zeros(6), np.zeros(2))

    def run(self, duration_s):
        twists = []
        for _ in range(round(duration_s / TICK_S)):
            self.now_s += TICK_S
            for node in self.alive:
                self.controller.watchdog.heartbeat(node, self.camera_fault if node == "camera" else "")
            self.command = self.controller.tick(self.now_s, self.state)
            twist, *self._on_their_way = *self._on_their_way, self.command.twist
            twist = twist * np.repeat(lengths(twist) >= self._dead_band, 3)
            self.pose = integrate(self.pose, self.delivered * twist, TICK_S)
            twists.append(self.command.twist)
        return np.array(twists)

    def stream(self, duration_s, **options):
        """A chunk every 0.1 s."""
        return np.concatenate([self.send(**options) or self.run(0.1) for _ in range(round(duration_s * 10))])

    def send(self, age_s=0.0, **options):
        self.controller.receive(chunk(self.now_s - age_s, **options), self.now_s)
