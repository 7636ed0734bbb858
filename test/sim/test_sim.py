import itertools
import json
from contextlib import closing
from types import SimpleNamespace

import mujoco
import numpy as np
import pytest
from ideal_arm import Rig
from scipy.spatial.transform import Rotation

from adp_ros.control.poses import difference
from adp_ros.control.stops import State
from adp_ros.policy.preprocess import preprocess
from adp_ros.sim import expert, layout, props, scene
from adp_ros.sim.camera import SimCamera
from adp_ros.sim.episodes import Episodes
from adp_ros.sim.tasks import CARROT, CUBE, OUR_TASKS, POT, WIPE
from adp_ros.sim.world import START_POSE, World
from adp_ros.training import augment
from adp_ros.training.tiny import expert_samples
from adp_ros.training.tiny.bundled import BundledRecipe


@pytest.fixture
def world():
    world = World()
    CUBE.arrange(world, 0)
    return world


each_task = pytest.mark.parametrize("task", OUR_TASKS.values(), ids=OUR_TASKS)


def play(world, task, steps=200, until=None, change=lambda action: action):
    """The target's track, until the task is done."""
    track_m = []
    while not (until or task.succeeded)(world) and len(track_m) < 10 * steps:
        action = change(expert.plan(world, task, steps=1)[0])
        for _ in range(10):
            world.step(action[:6], action[6] > 0.5, 0.01)
            track_m.append(world.position_m(task.target))
    return track_m


def tool_pose(world, joints_rad):
    for name, angle_rad in zip(scene.ARM_JOINTS, joints_rad, strict=True):
        world.data.joint(scene.PREFIX + name).qpos = angle_rad
    mujoco.mj_kinematics(world.model, world.data)
    return world.arm_state().pose


def test_kinematics_match_kinovas_model(shared, world):
    model = json.loads((shared / "hardware/jaco2_fk.json").read_text())["models"][scene.ROBOT]
    for sample in [model["home"], *model["samples"]]:
        expected = np.array([*sample["position"], *Rotation.from_quat(sample["quaternion_xyzw"]).as_rotvec()])
        assert np.abs(difference(expected, tool_pose(world, sample["joint_angles"]))).max() < 1e-6


def test_the_home_joints_give_the_pose_that_the_sdk_reports(world):
    sdk = np.array([0.2123, -0.2572, 0.5096, *Rotation.from_euler("XYZ", [1.6377, 1.1132, 0.1341]).as_rotvec()])
    error = difference(sdk, tool_pose(world, np.radians([275.3, 167.6, 57.4, 240.8, 82.8, 75.8])))
    assert np.linalg.norm(error[:3]) < 0.004 and np.linalg.norm(error[3:]) < 0.01


@pytest.mark.parametrize("axis", range(6))
def test_each_axis_moves_as_told_in_the_base_frame(world, axis):
    twist = np.eye(6)[axis] * 0.06
    for _ in range(100):
        world.step(twist, None, 0.01)
    np.testing.assert_allclose(difference(world.arm_state().pose, START_POSE), twist, atol=0.004)


def test_joints_keep_to_their_speed_limits(world):
    before_rad = world.arm_state().joints_rad
    for _ in range(50):
        world.step(np.array([2.0, 0, 1, 0, 0, 5]), None, 0.01)
    shares = np.abs(world.arm_state().joints_rad - before_rad) / 0.5 / np.radians([36] * 3 + [48] * 3)
    assert 0.9 < shares.max() <= 1.0


def test_the_fingers_close_in_about_a_second(world):
    angles_rad = []
    for _ in range(150):
        world.step(np.zeros(6), False, 0.01)
        angles_rad.append(world.arm_state().fingers_rad.min())
    assert 80 < np.argmax(np.array(angles_rad) > angles_rad[-1] - 0.02) < 120


def test_a_blocked_arm_does_not_wind_up(world):
    for _ in range(500):
        world.step(np.array([0, 0, -0.1, 0, 0, 0]), None, 0.01)
    blocked_m = world.arm_state().pose[2]
    for _ in range(60):
        world.step(np.array([0, 0, 0.1, 0, 0, 0]), None, 0.01)
    assert blocked_m > -0.06 and world.arm_state().pose[2] > blocked_m + 0.02


@each_task
@pytest.mark.parametrize(("seed", "distractors"), [(0, False), (1, True), (2, True)])
def test_the_expert_does_its_task_and_no_other_by_contact(world, task, seed, distractors):
    task.arrange(world, seed, distractors)
    track_m = play(world, task)
    assert [other for other in OUR_TASKS.values() if other.succeeded(world)] == [task] and world.model.neq == 0
    assert np.max(track_m, axis=0)[2] > 0.05 and np.abs(np.diff(track_m, axis=0)).max() < 0.005


@each_task
def test_the_expert_recovers_from_a_moved_and_then_a_dropped_target(world, task):
    task.arrange(world, 3, distractors=True)
    play(world, task, steps=12)
    before_m = world.position_m(task.target)
    assert task.displace(world, 3) == pytest.approx(np.linalg.norm((world.position_m(task.target) - before_m)[:2]))
    assert np.linalg.norm(world.position_m(task.target) - before_m) > 0.05
    play(world, task, until=lambda world: world.position_m(task.target)[2] > 0.04)
    play(world, task, steps=8, change=lambda action: np.eye(7)[6])
    assert world.touching(task.target) == {"world"}
    play(world, task)
    assert task.succeeded(world)


@pytest.mark.slow
def test_without_friction_nothing_is_carried(world):
    world.model.geom_friction[:, 0] = 1e-3
    world.model.body("cube").mass = 2.0
    play(world, CUBE, steps=100)
    assert not CUBE.succeeded(world)


@pytest.mark.parametrize(
    ("task", "dish", "aside_m", "on_its_side", "done"),
    [
        (CUBE, "plate", 0.045, False, True),
        (CUBE, "plate", 0.055, False, False),
        (CUBE, "pan", 0, False, False),
        (POT, "plate", 0.04, False, True),
        (POT, "plate", 0.055, False, False),
        (POT, "plate", 0, True, False),
        (CARROT, "pan", 0.035, False, True),
        (CARROT, "pan", 0.095, False, False),
        (CARROT, "plate", 0, False, False),
    ],
)
def test_a_near_miss_fails(world, task, dish, aside_m, on_its_side, done):
    world.clear_table()
    world.place(dish, np.array([0, -0.5, props.REST_Z_M[dish]]))
    world.place(task.target, np.array([aside_m, -0.5, 0.04]))
    if on_its_side:
        world.data.joint(task.target).qpos[3:] = np.sqrt([0.5, 0.5, 0, 0])
    assert not task.succeeded(world)
    world.step(np.zeros(6), True, 1.0)
    assert task.succeeded(world) == done


def test_only_a_gripped_sponge_that_slides_on_the_stain_wipes(world):
    WIPE.arrange(world, 0)
    world.place("sponge", world.spots_m()[0] + (0, 0, 0.02))
    world.data.joint("sponge").qvel[0] = 0.4
    for _ in range(50):
        world.step(np.zeros(6), True, 0.01)
    assert world.position_m("sponge")[0] > world.position_m("stain")[0] and len(world.spots_m()) == 4

    WIPE.arrange(world, 0)
    play(world, WIPE, until=lambda world: len(world.spots_m()) < 4)
    play(world, WIPE, steps=3, change=lambda action: np.eye(7)[2] * 0.08)
    play(world, WIPE, steps=15, change=lambda action: np.eye(7)[0] * 0.06)  # over the rest, a little too high
    assert len(world.spots_m()) == 3 and not WIPE.succeeded(world)
    play(world, WIPE)
    assert WIPE.succeeded(world)


def test_seeds_place_the_cube_and_the_plate_as_stored_data_expects(world):
    CUBE.arrange(world, 1)
    places_m = [*world.position_m("cube")[:2], *world.position_m("plate")[:2]]
    np.testing.assert_allclose(places_m, [-0.135739, -0.426015, 0.006427, -0.596827], atol=1e-6)


def test_the_scene_tells_the_task_only_without_distractors(world):
    scenes = set()
    for seed, task in itertools.product((1, 2), OUR_TASKS.values()):
        world.reset_arm()
        task.arrange(world, seed, distractors=True)
        scenes.add(world.data.qpos.tobytes())
        task.arrange(world, seed)
        world.step(np.zeros(6), True, 0.5)
        assert {name for name in props.REST_Z_M if world.position_m(name)[2] < 0.9} == {task.target, task.goal}
    assert len(scenes) == 2


def test_the_policy_sees_every_object_at_the_start(world):
    with closing(SimCamera()) as camera:

        def look():
            return preprocess(camera.render(world.data.qpos), 112, center_crop=True).astype(int)

        for seed, name in itertools.product(range(4), layout.FOOTPRINTS):
            CUBE.arrange(world, seed, distractors=True)
            whole = look()
            world.place(name, np.array([50.0, 0, 0]))
            assert (np.abs(look() - whole).max(axis=-1) > 50).sum() > 35, (seed, name)


def test_training_crops_as_the_live_policy_does():
    pixels = np.random.default_rng(0).integers(256, size=(3, 1, 112, 112, 3), dtype=np.uint8)
    cropped = BundledRecipe(expert_samples.source(1, 0)).inputs(SimpleNamespace(pixels=pixels, proprio=None))[0]
    assert np.array_equal(cropped, augment.centred(pixels))


def test_a_wordings_length_does_not_tell_the_task():
    assert len({tuple(len(text.split()) for text in (t.instruction, *t.paraphrases)) for t in OUR_TASKS.values()}) == 1


@pytest.mark.parametrize(
    ("order", "state"), [(None, State.WAITING), ("start", State.WAITING), ("home", State.HOME), ("stop", State.STOPPED)]
)
def test_a_users_order_between_episodes_is_kept_and_the_next_still_comes(monkeypatch, order, state):
    rig, episodes = Rig(), Episodes(World(), itertools.count(), repeat=True)

    def run(duration_s):
        for _ in range(round(duration_s * 100)):
            rig.run(0.01)
            episodes.tick(rig.controller, rig.now_s)

    def succeed():
        with monkeypatch.context() as patch:
            patch.setattr(type(CUBE), "succeeded", lambda *_: True)
            run(0.01)

    succeed()
    run(0.6)
    assert rig.controller.state is State.HOMING
    if order:
        arguments = {"start": [rig.now_s], "home": [rig.now_s, START_POSE], "stop": ["requested"]}[order]
        getattr(rig.controller, order)(*arguments)
    run(3)
    assert rig.controller.state is state
    rig.controller.start(rig.now_s)
    run(3)
    succeed()
    assert episodes.finished == 2


def run_episodes(rig, episodes, duration_s):
    for _ in range(round(duration_s * 100)):
        rig.run(0.01)
        episodes.tick(rig.controller, rig.now_s)


@pytest.mark.parametrize("state", [state for state in State if state is not State.RUNNING])
def test_reset_gives_the_arm_to_the_policy_only_if_it_had_it(state):
    rig, episodes = Rig(), Episodes(World(), itertools.count(), repeat=True)
    rig.controller.state = state
    for _ in range(2):
        episodes.reset(rig.controller, rig.now_s)
    run_episodes(rig, episodes, 3)
    assert rig.controller.state is (state if state in (State.WAITING, State.STOPPED) else State.HOME)
    assert episodes.seed == 2


@pytest.mark.parametrize(("why", "outcome"), [("unknown", "settled, and not scored"), ("steered", "steered")])
def test_what_was_not_asked_or_not_the_policys_work_is_not_scored(monkeypatch, why, outcome):
    rig, episodes = Rig(), Episodes(World(), itertools.count(), repeat=False)
    monkeypatch.setattr(type(CUBE), "succeeded", lambda *_: True)
    if why == "steered":
        rig.controller.steer(np.zeros(7), rig.now_s, rig.now_s)
        run_episodes(rig, episodes, 0.1)
        rig.controller.start(rig.now_s)
    episodes.change_task(CUBE, is_scored=why != "unknown")
    run_episodes(rig, episodes, 0.1)
    rig.controller.rest(State.SETTLED)
    run_episodes(rig, episodes, 1)
    assert (episodes.outcome, episodes.finished, episodes.successes, episodes.over) == (outcome, 0, 0, True)


def test_a_given_task_is_scored_and_leaves_the_scene_and_the_arm_as_they_are(monkeypatch):
    rig, episodes = Rig(), Episodes(World(), itertools.count(), repeat=True)
    for succeeds in (True, False):
        monkeypatch.setattr(type(CUBE), "succeeded", lambda *_, answer=succeeds: answer)
        rig.controller.start(rig.now_s)
        episodes.begin_given_task()
        run_episodes(rig, episodes, 1)
        rig.controller.rest(State.SETTLED)
        run_episodes(rig, episodes, 1)
    assert (episodes.finished, episodes.successes, episodes.seed, rig.controller.state) == (2, 1, 0, State.SETTLED)


def test_a_task_that_timed_out_on_the_way_home_is_never_played():
    rig, episodes = Rig(), Episodes(World(), itertools.count(), repeat=True)
    rig.controller.start(rig.now_s)
    episodes.reset(rig.controller, rig.now_s)
    episodes.keeps_scene = True  # as when a task is given
    run_episodes(rig, episodes, 2)
    assert rig.controller.state is State.HOME and episodes.keeps_scene
