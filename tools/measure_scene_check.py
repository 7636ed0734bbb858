"""How often the scene check finds a 2 cm shift, and warns without one: `python tools/measure_scene_check.py [FOOTAGE]`.

FOOTAGE holds a folder for each episode of a real arm, with its scene.mp4. With `--bundle`, the simulator's reference
view is also stored with the bundled policy.
"""

import argparse
from collections.abc import Iterable, Iterator
from contextlib import closing
from pathlib import Path

import cv2
import numpy as np

from adp_ros import jpeg
from adp_ros.cameras.reference import FILE, ReferenceView
from adp_ros.cameras.watch import LOOK_S, SceneWatch
from adp_ros.control.poses import Array
from adp_ros.datasets import trained_on
from adp_ros.files import BUNDLED_POLICY
from adp_ros.sim import disturbances, expert
from adp_ros.sim.camera import SensorNoise, SimCamera
from adp_ros.sim.operator import ScriptedOperator
from adp_ros.sim.task import TIME_LIMIT_S
from adp_ros.sim.tasks import OUR_TASKS
from adp_ros.sim.world import World

EPISODES = 100
REFERENCE_EPISODES = 40
FIRST_SEED = 1000
NOISE_LEVELS = 3
PHYSICS_S = 0.02
FOOTAGE_SHIFT_PX = 7  # 2 cm at 1 m, through a lens that sees 85 degrees


def play(world: World, seed: int) -> list[Array]:
    """A scripted episode's positions, one for each look."""
    task = list(OUR_TASKS.values())[seed % len(OUR_TASKS)]
    world.reset_arm()
    task.arrange(world, seed, distractors=seed % 8 < 4)
    operator = ScriptedOperator(seed, task)
    positions = []
    while not task.succeeded(world) and len(positions) * expert.STEP_S < TIME_LIMIT_S:
        positions.append(world.data.qpos.copy())
        action = operator.act(world)
        for _ in range(round(expert.STEP_S / PHYSICS_S)):
            world.step(action[:6], action[6] > 0.5, PHYSICS_S)
    return positions[:: round(LOOK_S / expert.STEP_S)]


def warns(view: ReferenceView, frames: Iterable[Array]) -> bool:
    """Whether a running graph would, at any time."""
    watch = SceneWatch()
    watch.set_reference(view)
    return any(watch.look(frame) and watch.warnings for frame in frames)


def report(name: str, outcomes: list[bool]) -> None:
    print(f"{name}: a warning in {sum(outcomes)} of {len(outcomes)}", flush=True)


def measure_simulator(camera: SimCamera, bundle: bool) -> None:
    world = World()
    positions = [qpos for seed in range(REFERENCE_EPISODES) for qpos in play(world, seed)[seed % 8 :: 8]]
    view = ReferenceView.of_frames(camera.render(qpos) for qpos in positions)
    if bundle:
        view.write(BUNDLED_POLICY / trained_on.FOLDER / FILE)
    noise = SensorNoise(NOISE_LEVELS, 0)

    def film(episode: list[Array], seed: int, shift_m: float) -> Iterator[Array]:
        camera.shift(seed, shift_m)
        return (noise.add_to(camera.render(qpos)) for qpos in episode)

    episodes = {seed: play(world, seed) for seed in range(FIRST_SEED, FIRST_SEED + EPISODES)}
    for name, shift_m in (("in place", 0.0), ("shifted", disturbances.SHIFT_M)):
        at_start = [warns(view, film(episode[:1] * 2, seed, shift_m)) for seed, episode in episodes.items()]
        report(f"Simulator, {name}, at the start pose", at_start)
        running = [warns(view, film(episode, seed, shift_m)) for seed, episode in episodes.items()]
        report(f"Simulator, {name}, over an episode", running)


def read_video(path: Path) -> list[Array]:
    capture = cv2.VideoCapture(str(path))
    frames = []
    while (frame := capture.read()[1]) is not None:
        frames.append(jpeg.resize(cv2.cvtColor(frame, cv2.COLOR_BGR2RGB)))
    return frames


def measure_footage(folder: Path) -> None:
    """The first half of each episode is its reference. The picture is shifted, since the camera cannot be."""
    rng = np.random.default_rng(0)
    found = []
    for path in sorted(folder.glob("*/scene.mp4")):
        frames = read_video(path)
        half = len(frames) // 2
        view = ReferenceView.of_frames(frames[:half])
        report(f"Footage {path.parent.name}, as it is", [bool(view.compare(each).warnings()) for each in frames[half:]])
        for frame in frames[half:]:
            angle_rad = rng.uniform(0, 2 * np.pi)
            shift_px = FOOTAGE_SHIFT_PX * np.array([np.cos(angle_rad), np.sin(angle_rad)])
            matrix = np.column_stack([np.eye(2), shift_px])
            shifted = cv2.warpAffine(frame, matrix, jpeg.FRAME_SIZE, borderMode=cv2.BORDER_REFLECT)
            found.append(bool(view.compare(shifted).shift_px))
    report("Footage, shifted", found)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("footage", type=Path, nargs="?")
    parser.add_argument("--bundle", action="store_true")
    options = parser.parse_args()
    with closing(SimCamera()) as sim_camera:
        measure_simulator(sim_camera, options.bundle)
    if options.footage:
        measure_footage(options.footage)
