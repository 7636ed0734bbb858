"""One episode in lock step: the live graph's planner, gate and limits on simulated time, without ROS."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from adp_ros.arms.sim import INFO
from adp_ros.assembly import make_controller
from adp_ros.control.planner import Plan, Planner
from adp_ros.control.poses import Array
from adp_ros.control.schedule import Schedule
from adp_ros.control.stops import State
from adp_ros.control.tracking import TICK_S
from adp_ros.control.watchdog import WATCHED_NODES
from adp_ros.settings import Settings
from adp_ros.sim.camera import SimCamera
from adp_ros.sim.scene import FRAME_S
from adp_ros.sim.task import TIME_LIMIT_S, Task
from adp_ros.sim.world import World

LATENCY_S = 0.02  # from frame to chunk; about what the live graph takes with the bundled policy
STRESS_AT_S, HELD_S = 1.2, 1.0  # in the middle of the reach
JUDGE_TICKS = 5


@dataclass(frozen=True)
class Scene:
    task: Task
    seed: int
    distractors: bool
    stress: str = "none"  # or moved, or held


@dataclass(frozen=True)
class SimRollout:
    """What episodes share, since it is slow to make."""

    world: World
    camera: SimCamera

    def play(
        self,
        scene: Scene,
        planner: Planner,
        settings: Settings,
        on_plan: Callable[[Plan, Array], None],
    ) -> tuple[str, float]:
        """The outcome, which is success, timeout or the reason for a stop, and when it came."""
        world, controller, frames = self.world, make_controller(settings, INFO), Schedule(FRAME_S)
        world.reset_arm()
        scene.task.arrange(world, scene.seed, scene.distractors)
        latency_s, on_its_way = LATENCY_S + settings.extra_latency_s, None
        for tick in range(round(TIME_LIMIT_S / TICK_S)):
            now_s = tick * TICK_S
            for node in WATCHED_NODES:
                controller.watchdog.heartbeat(node)
            if on_its_way and now_s > on_its_way.stamp_s + latency_s - TICK_S / 2:
                controller.receive(on_its_way, now_s)
                on_its_way = None
            if scene.stress == "moved" and tick == round(STRESS_AT_S / TICK_S):
                scene.task.displace(world, scene.seed)
            state = world.arm_state()
            command = controller.tick(now_s, state)
            if controller.state is State.STOPPED:
                return controller.stop_reason, now_s
            planner.history.commanded.add(now_s, command.pose)
            planner.history.measured.add(now_s, state.pose)
            planner.history.fingers_rad.add(now_s, state.fingers_rad)

            if frames.due(now_s):
                frames.take(now_s)
                if on_its_way is None and planner.due(now_s):
                    images = [self.camera.render(world.data.qpos, view) for view in planner.space.views]
                    if plan := planner.plan(now_s, images, scene.task.instruction):
                        on_plan(plan, images[0])
                        on_its_way = plan.chunk
                        planner.sent(now_s, latency_s)
            held = scene.stress == "held" and 0 <= now_s - STRESS_AT_S < HELD_S
            world.step(np.zeros(6) if held else command.twist, command.gripper_open, TICK_S)
            if tick % JUDGE_TICKS == 0 and scene.task.succeeded(world):
                return "success", now_s
        return "timeout", TIME_LIMIT_S
