"""Scripted episodes in lock step, without ROS: `python test/support/demos.py DIR N [FIRST_SEED]`."""

import sys
from contextlib import closing
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from adp_ros import jpeg
from adp_ros.arms.sim import INFO
from adp_ros.assembly import make_controller
from adp_ros.bags.reader import types
from adp_ros.control.action_space import RECIPE, ActionSpace
from adp_ros.control.chunks import CHUNK_STEPS, Chunk
from adp_ros.control.poses import integrate
from adp_ros.control.schedule import Schedule
from adp_ros.control.tracking import TICK_S
from adp_ros.control.watchdog import WATCHED_NODES
from adp_ros.datasets.episodes import EpisodeWriter
from adp_ros.datasets.importing import make_message as make
from adp_ros.files import BUNDLED_POLICY
from adp_ros.ros import decode, topics
from adp_ros.settings import resolve
from adp_ros.sim import expert, task, tasks
from adp_ros.sim.camera import SimCamera
from adp_ros.sim.episodes import LINGER_S
from adp_ros.sim.operator import ScriptedOperator
from adp_ros.sim.scene import FRAME_S
from adp_ros.sim.world import START_POSE, World

SPACE = ActionSpace.read(BUNDLED_POLICY / "action_space.yaml")
EPOCH_NS = 1_800_000_000 * 10**9  # stamps as large as real ones


def vector(xyz):
    return make("geometry_msgs/Vector3", *xyz)


def twist(values):
    return make("geometry_msgs/Twist", vector(values[:3]), vector(values[3:6]))


def shift(x):
    return make("geometry_msgs/Transform", vector([x, 0, 0]), make("geometry_msgs/Quaternion", 0, 0, 0, 1))


class Tape:
    """Writes an episode's messages as the live nodes would."""

    def __init__(self, folder, namespace="adp"):
        self.writer = EpisodeWriter(folder, namespace)

    def put(self, topic, kind, now_s, *fields):
        time_ns = EPOCH_NS + round(now_s * 1e9)
        header = make("std_msgs/Header", make("builtin_interfaces/Time", *divmod(time_ns, 10**9)), INFO.base_frame)
        message = make(kind, header, *fields)
        self.writer.write(
            topic, message.__msgtype__, time_ns, bytes(types().serialize_cdr(message, message.__msgtype__))
        )

    def frame(self, now_s, data, view="scene"):
        pixels = np.frombuffer(data, np.uint8)
        self.put(topics.jpeg(view), "sensor_msgs/CompressedImage", now_s, "rgb8; jpeg compressed bgr8", pixels)

    def pose(self, now_s, pose, topic=topics.MEASURED_POSE):
        turn = make("geometry_msgs/Quaternion", *Rotation.from_rotvec(pose[3:]).as_quat())
        place = make("geometry_msgs/Pose", make("geometry_msgs/Point", *pose[:3]), turn)
        self.put(topic, "geometry_msgs/PoseStamped", now_s, place)

    def joints(self, now_s, joints_rad, fingers_rad):
        angles, none = np.concatenate([joints_rad, fingers_rad]), np.zeros(0)
        self.put(topics.JOINT_STATES, "sensor_msgs/JointState", now_s, INFO.joint_names, angles, none, none)

    def action(self, now_s, wanted, gripper):
        parts = [shift(0), shift(gripper)], [twist(wanted), twist(np.zeros(6))], []
        point = make("trajectory_msgs/MultiDOFJointTrajectoryPoint", *parts, make("builtin_interfaces/Duration", 0, 0))
        self.put(topics.ACTION, "trajectory_msgs/MultiDOFJointTrajectory", now_s, decode.CHUNK_JOINTS, [point])

    def tick(self, now_s, state, command):
        self.pose(now_s, state.pose)
        self.pose(now_s, command.pose, topics.COMMANDED_POSE)
        self.joints(now_s, state.joints_rad, state.fingers_rad)
        self.put(topics.COMMANDED_TWIST, "geometry_msgs/TwistStamped", now_s, twist(command.twist))
        self.action(now_s, command.twist, float(command.gripper_open is not False))  # the simulator has no dead band

    def save(self, space=SPACE, **changes):
        about = {
            "instruction": tasks.CUBE.instruction,
            "outcome": "success",
            "action_space": space.model_dump(mode="json", exclude={"arm", *RECIPE}),
        }
        return self.writer.save(about | {"device": "script", "arm": "sim", "correction": False, "seed": None} | changes)


def drive(world, act):
    """Play `act(world)` at 10 Hz through the driver's limits, until it gives None. Yields each tick."""
    controller = make_controller(resolve({"blend": "newest"}), INFO)
    for tick in range(sys.maxsize):
        now_s = tick * TICK_S
        for node in WATCHED_NODES:
            controller.watchdog.heartbeat(node)
        if tick % round(expert.STEP_S / TICK_S) == 0:
            if (action := act(world)) is None:
                return
            controller.receive(Chunk(now_s, expert.STEP_S, np.tile(action, (CHUNK_STEPS, 1))), now_s)
        state = world.arm_state()
        command = controller.tick(now_s, state)
        yield now_s, state, command
        world.step(command.twist, command.gripper_open, TICK_S)


def demonstrate(tape, seed, act, draw, taken_over=None):
    """One episode, which ends a little after the task succeeds. `draw(world)` gives a JPEG.

    In a world that is `taken_over` from a policy, it is a correction.
    """
    world, frames, end_s, outcome = taken_over or World(), Schedule(FRAME_S), task.TIME_LIMIT_S, "failure"
    if not taken_over:
        tasks.CUBE.arrange(world, seed)
    for now_s, state, command in drive(world, act):
        tape.tick(now_s, state, command)
        if frames.due(now_s):
            frames.take(now_s)
            tape.frame(now_s, draw(world))
        if outcome == "failure" and tasks.CUBE.succeeded(world):
            outcome, end_s = "success", now_s + LINGER_S
        if now_s >= end_s:
            break
    return tape.save(outcome=outcome, seed=seed, correction=bool(taken_over))


def picture(number, view="scene", size=(64, 48)):
    """A small JPEG whose colour tells its number, up to 30, and its view."""
    return jpeg.encode(
        np.full((size[1], size[0], 3), (8 * (number % 30), 128, 200 if view == "wrist" else 60), np.uint8)
    )


def sketch(
    folder,
    actions,
    *,
    start=START_POSE,
    commanded=True,
    follows=1.0,
    finger_delay_s=0.0,
    noise=0.0,
    frame_s=FRAME_S,
    draw=picture,
    lost=lambda topic, now_s: False,
    space=SPACE,
    **about,
):
    """An ideal arm that plays 10 Hz `actions`, much faster than the simulator. Returns its pose at each tick."""
    tape, rng, fingers_rad, poses = Tape(folder), np.random.default_rng(0), 0.45, [np.array(start)]
    ticks, frames = np.repeat([*actions, actions[-1]], 10, axis=0)[:-9], 0
    for tick, action in enumerate(ticks):
        now_s = tick * TICK_S
        while frames * frame_s <= now_s + 1e-9:
            for view in (view for view in space.views if not lost(view, now_s)):
                tape.frame(frames * frame_s, draw(frames, view), view)
            frames += 1
        if not lost("arm", now_s):
            jitter = noise * rng.standard_normal(6) * np.repeat([1, 10], 3)  # in m and rad
            tape.pose(now_s, integrate(poses[-1], jitter, 1) if noise else poses[-1])
            tape.joints(now_s, np.zeros(6), fingers_rad + 5 * noise * rng.standard_normal(2))
            if commanded:
                tape.action(now_s, action[:6], action[6])
        poses.append(integrate(poses[-1], follows * action[:6], TICK_S) if action[:6].any() else poses[-1])
        opens = ticks[max(tick - round(finger_delay_s / TICK_S), 0), 6]
        fingers_rad = min(max(fingers_rad + (-TICK_S if opens else TICK_S), 0.45), 1.05)
    tape.save(space, **about)
    return np.array(poses[:-1])


def moves(*parts):
    """Rows of actions, from triples of a count, a speed along x and the gripper."""
    return np.array([[speed, 0, 0, 0, 0, 0, gripper] for count, speed, gripper in parts for _ in range(count)], float)


def record(folder, n, first_seed=0):
    with closing(SimCamera()) as camera:

        def draw(world):
            return jpeg.encode(camera.render(world.data.qpos))

        seeds = range(first_seed, first_seed + n)
        return [demonstrate(Tape(Path(folder)), seed, ScriptedOperator(seed).act, draw) for seed in seeds]


if __name__ == "__main__":
    record(sys.argv[1], *map(int, sys.argv[2:]))
