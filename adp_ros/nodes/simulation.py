"""The simulator's part in the driver node: an arm, episodes, and the scene for the camera node to draw."""

import time

from sensor_msgs.msg import JointState

from adp_ros.arms.sim import SimArm
from adp_ros.control.controller import Controller
from adp_ros.control.schedule import Schedule
from adp_ros.data import topics
from adp_ros.nodes import messages
from adp_ros.nodes.base import GraphNode
from adp_ros.sim.episodes import Episodes
from adp_ros.sim.scene import FRAME_S
from adp_ros.sim.world import START_POSE, World


class Simulation:
    def __init__(self, node: GraphNode) -> None:
        self._world, self._frames, self._log = World(), Schedule(FRAME_S), node.get_logger()
        self.arm, self.start_pose = SimArm(self._world), node.settings["start_pose"] or START_POSE
        self.episodes = Episodes(self._world, node.settings["seed"], repeat=node.settings["duration"] is not None)
        self._states = node.create_publisher(JointState, topics.SIM_STATE, 1)

    def publish_scene(self, stamp_s: float) -> None:
        if self._frames.due(now_s := time.monotonic()):
            self._frames.take(now_s)
            self._states.publish(JointState(header=messages.header(stamp_s), position=self._world.data.qpos.tolist()))

    def tick(self, controller: Controller, now_s: float) -> bool:
        """Whether the run is over."""
        episodes, finished = self.episodes, self.episodes.finished
        episodes.tick(controller, now_s)
        if episodes.finished != finished:
            self._log.info(f"Episode {episodes.finished}: {episodes.outcome}")
        return episodes.over

    def score(self) -> dict[str, str]:
        episodes = self.episodes
        return {
            "episodes": str(episodes.finished),
            "successes": str(episodes.successes),
            "success_time_s": f"{episodes.success_time_s:.2f}",
        }
