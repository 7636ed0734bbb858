"""One episode in lock step: the live graph's planner, gate and limits on simulated time, without ROS."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from adp_ros.arms.sim import INFO
from adp_ros.assembly import make_controller
from adp_ros.control.chunks import Chunk
from adp_ros.control.planner import Plan, Planner
from adp_ros.control.poses import Array
from adp_ros.control.schedule import Schedule
from adp_ros.control.stops import State
from adp_ros.control.tracking import TICK_S
from adp_ros.control.watchdog import WATCHED_NODES
from adp_ros.evaluation.reaction import ReactionTimer
from adp_ros.evaluation.variants import Variant
from adp_ros.settings import Settings
from adp_ros.sim import disturbances
from adp_ros.sim.camera import SensorNoise, SimCamera
from adp_ros.sim.scene import FRAME_S
from adp_ros.sim.task import TIME_LIMIT_S
from adp_ros.sim.tasks import make_task
from adp_ros.sim.world import World

DEFAULT_CAMERA_NOISE = 3.0
HELD_AT_S = 1.2  # in the middle of the reach
HELD_S = 1.0
# Not at one fixed time, or a policy that looks seldom could always happen to look just after the move.
MOVED_BETWEEN_S = (0.9, 1.5)
JUDGE_TICKS = 5  # between two checks for success


@dataclass(frozen=True)
class Scene:
    """What is on the table, and what the policy is told."""

    task: str  # as `task:=` names it, since a lab's class cannot be sent to a worker process
    instruction: str
    seed: int
    distractors: bool

    @property
    def task_name(self) -> str:
        return make_task(self.task).name


class Ending(NamedTuple):
    outcome: str  # success, timeout or the reason for a stop
    time_s: float
    reaction_s: float | None  # to a moved object


class SimRollout:
    """Episodes share one, since the world and the camera are slow to make."""

    def __init__(self) -> None:
        self._world = World()
        self._camera = SimCamera()

    def close(self) -> None:
        self._camera.close()

    def play(
        self,
        scene: Scene,
        variant: Variant,
        planner: Planner,
        settings: Settings,
        on_plan: Callable[[Plan, Array], None],
    ) -> Ending:
        """`settings` already have the variant's changes."""
        stress = variant.stress
        world = self._world
        task = make_task(scene.task)
        controller = make_controller(settings, INFO)
        frames = Schedule(FRAME_S)
        world.reset_arm()
        task.arrange(world, scene.seed, scene.distractors)
        self._camera.shift(scene.seed, disturbances.SHIFT_M if stress == "shifted" else 0)
        noise_levels = DEFAULT_CAMERA_NOISE if settings.camera_noise is None else settings.camera_noise
        noise = SensorNoise(noise_levels, scene.seed)
        moved_tick = round(np.random.default_rng(scene.seed).uniform(*MOVED_BETWEEN_S) / TICK_S)
        reaction = ReactionTimer()
        latency_s = 0.0
        in_flight: Chunk | None = None  # planned, and not yet received by the controller
        for tick in range(round(TIME_LIMIT_S / TICK_S)):
            now_s = tick * TICK_S
            for node in WATCHED_NODES:
                controller.watchdog.heartbeat(node)
            if in_flight and now_s > in_flight.stamp_s + latency_s - TICK_S / 2:
                controller.receive(in_flight, now_s)
                in_flight = None
            if stress == "moved" and tick == moved_tick:
                from_m = world.position_m(task.target).copy()
                task.displace(world, scene.seed)
                reaction.moved(now_s, from_m, world.position_m(task.target).copy())
            state = world.arm_state()
            command = controller.tick(now_s, state)
            if controller.state is State.STOPPED:
                return Ending(controller.stop_reason, now_s, reaction.delay_s)
            reaction.tick(now_s, state.pose, command.twist)
            planner.history.commanded.add(now_s, command.pose)
            planner.history.measured.add(now_s, state.pose)
            planner.history.fingers_rad.add(now_s, state.fingers_rad)

            if frames.due(now_s):
                frames.take(now_s)
                if in_flight is None and planner.due(now_s):
                    images = [self._picture(view, stress, noise) for view in planner.space.views]
                    plan = planner.plan(now_s, images, scene.instruction)
                    if plan:
                        on_plan(plan, images[0])
                        in_flight = plan.chunk
                        latency_s = variant.latency.of(plan) + settings.extra_latency_s
                        planner.sent(now_s, latency_s)
            is_held = stress == "held" and 0 <= now_s - HELD_AT_S < HELD_S
            twist = np.zeros(6) if is_held else command.twist
            world.step(twist, command.gripper_open, TICK_S)
            if tick % JUDGE_TICKS == 0 and task.succeeded(world):
                return Ending("success", now_s, reaction.delay_s)
        return Ending("timeout", TIME_LIMIT_S, reaction.delay_s)

    def _picture(self, view: str, stress: str, noise: SensorNoise) -> Array:
        frame = self._camera.render(self._world.data.qpos, view)
        if stress == "dim":
            frame = disturbances.dim(frame)
        return noise.add_to(frame)
