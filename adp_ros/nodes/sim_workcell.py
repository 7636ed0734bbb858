"""The simulator's workcell: it lays the table, judges episodes, and publishes the scene for the camera node to draw."""

import itertools
import time
from collections.abc import Iterator
from contextlib import suppress

from sensor_msgs.msg import JointState
from std_msgs.msg import String

from adp_ros.control.controller import Controller
from adp_ros.control.schedule import Schedule
from adp_ros.errors import AdpError
from adp_ros.files import user_path
from adp_ros.nodes.workcell import Workcell
from adp_ros.ros import decode, encode, topics
from adp_ros.ros.node import LATCHED, GraphNode
from adp_ros.settings import Settings
from adp_ros.sim.episodes import Episodes
from adp_ros.sim.scene import FRAME_S
from adp_ros.sim.table import has_distractors
from adp_ros.sim.tasks import OUR_TASKS, chosen_task, is_scorable
from adp_ros.sim.world import FINGERS_OPEN_RAD, START_POSE, World

DEMO_SEEDS = 2**31  # beyond any `seed`, so that no evaluation meets a demonstrated scene


class SimWorkcell(Workcell):
    can_do_harm = False

    def __init__(self, node: GraphNode, world: World) -> None:
        settings = node.settings
        super().__init__(settings)
        self.gripper_open_rad = FINGERS_OPEN_RAD
        if self.start_pose is None:
            self.start_pose = START_POSE
        self._world = world
        self._frames = Schedule(FRAME_S)
        self._log = node.get_logger()

        is_attended = settings.device not in (None, "script")  # by someone who can answer a fault
        has_policy = settings.role != "teleop"
        self._episodes = Episodes(
            world,
            _seeds(settings),
            repeat=bool(settings.duration) or is_attended or settings.keep_scene,
            task=chosen_task(settings.task, settings.instruction),
            distractors=has_distractors(settings),
            judged=has_policy,
            keep_scene=settings.keep_scene,
        )
        self._has_policy = has_policy
        self.waits_for_tasks = settings.keep_scene and has_policy
        self._follow(settings.instruction or "")
        self._scenes = node.create_publisher(JointState, topics.SIM_STATE, 1)
        node.create_subscription(String, topics.INSTRUCTION, self._on_instruction, 4)
        if has_policy:
            node.create_subscription(String, topics.RUN, self._on_run, LATCHED)

    def reset(self, controller: Controller, now_s: float) -> None:
        self._episodes.reset(controller, now_s)

    def expect_task(self) -> None:
        self._episodes.keeps_scene = True

    def begin_task(self, instruction: str) -> None:
        self._follow(instruction)
        self._episodes.begin_given_task()

    def before_command(self, now_s: float) -> None:
        monotonic_s = time.monotonic()
        if self._frames.due(monotonic_s):
            self._frames.take(monotonic_s)
            self._scenes.publish(JointState(header=encode.header(now_s), position=self._world.data.qpos.tolist()))

    def after_command(self, controller: Controller, now_s: float) -> None:
        episodes = self._episodes
        ended_before = episodes.ended
        episodes.tick(controller, now_s)
        if episodes.ended != ended_before:
            self._log.info(f"Episode {episodes.ended}: {episodes.outcome}")

    def is_finished(self) -> bool:
        return self._episodes.over

    def status(self) -> dict[str, str]:
        episodes = self._episodes
        return {
            "episodes": str(episodes.finished),
            "successes": str(episodes.successes),
            "success_time_s": f"{episodes.success_time_s:.2f}",
            "steered": str(episodes.steered),
            "scored": str(episodes.is_scored).lower(),
            "seed": str(episodes.seed),
        }

    def _on_instruction(self, message: String) -> None:
        self._follow(message.data)

    def _on_run(self, message: String) -> None:
        self._follow(decode.run(message)["instruction"])

    def _follow(self, instruction: str) -> None:
        """A task that the user named stays, whatever the policy is told."""
        if not instruction.strip():
            return
        name = self._settings.task
        is_scored = is_scorable(name, instruction)
        if self._has_policy and self._episodes.is_scored and not is_scored:
            known = "; ".join(task.instruction for task in OUR_TASKS.values())
            self._log.warning(f"The simulator cannot score '{instruction}'. Name a task:=, or use one of: {known}.")
        self._episodes.change_task(chosen_task(name, instruction), is_scored)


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
