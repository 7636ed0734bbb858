"""The simulator's part in the driver node: an arm, episodes, and the scene for the camera node to draw."""

import itertools
import time
from collections.abc import Iterator
from contextlib import suppress

from sensor_msgs.msg import JointState
from std_msgs.msg import String

from adp_ros.arms.sim import SimArm
from adp_ros.control.controller import Controller
from adp_ros.control.schedule import Schedule
from adp_ros.errors import AdpError
from adp_ros.files import user_path
from adp_ros.ros import decode, encode, topics
from adp_ros.ros.node import LATCHED, GraphNode
from adp_ros.settings import Settings
from adp_ros.sim.episodes import Episodes
from adp_ros.sim.scene import FRAME_S
from adp_ros.sim.table import has_distractors
from adp_ros.sim.tasks import meant_by
from adp_ros.sim.world import FINGERS_OPEN_RAD, START_POSE, World

DEMO_SEEDS = 2**31  # beyond any `seed`, so that no evaluation meets a demonstrated scene


class Simulation:
    open_rad = FINGERS_OPEN_RAD

    def __init__(self, node: GraphNode) -> None:
        self._world, self._frames, self._log = World(), Schedule(FRAME_S), node.get_logger()
        settings = node.settings
        self.arm, self.start_pose = SimArm(self._world), settings.start_pose or START_POSE
        attended = settings.device not in (None, "script")  # by someone who can answer a fault
        repeat, task = bool(settings.duration or attended), meant_by(settings.instruction)
        self.episodes = Episodes(self._world, _seeds(settings), repeat, task, has_distractors(settings))
        self.episodes.judged = settings.role != "teleop"
        self._states = node.create_publisher(JointState, topics.SIM_STATE, 1)
        node.create_subscription(String, topics.INSTRUCTION, lambda message: self._instruct(message.data), 4)
        if settings.role != "teleop":
            node.create_subscription(
                String, topics.RUN, lambda m: self._instruct(decode.run(m)["instruction"]), LATCHED
            )

    def _instruct(self, instruction: str) -> None:
        if instruction.strip():
            self.episodes.change_task(meant_by(instruction))

    def publish_scene(self, stamp_s: float) -> None:
        if self._frames.due(now_s := time.monotonic()):
            self._frames.take(now_s)
            self._states.publish(JointState(header=encode.header(stamp_s), position=self._world.data.qpos.tolist()))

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
            "seed": str(episodes.seed),
        }


def _seeds(settings: Settings) -> Iterator[int]:
    """A recording that is resumed does not repeat its scenes."""
    if not settings.dataset:
        return itertools.count(settings.seed)
    from adp_ros.datasets import episodes

    used = set()
    for episode in episodes.saved(user_path(settings.dataset)):
        with suppress(AdpError):  # `adp dataset info` names a damaged one
            used.add(episodes.about(episode).get("seed"))
    return (seed for seed in itertools.count(DEMO_SEEDS + settings.seed) if seed not in used)
