"""Noticing a bumped camera or another light, and nothing else."""

from contextlib import closing

import cv2
import numpy as np
import pytest
from demos import moves, sketch
from PIL import Image

from adp_ros import jpeg
from adp_ros.cameras.reference import FILE, ReferenceView, SceneChange
from adp_ros.cameras.watch import SceneWatch
from adp_ros.datasets import reference, trained_on
from adp_ros.datasets.scene_check import SceneChanged, check_scene
from adp_ros.errors import AdpError
from adp_ros.files import BUNDLED_POLICY
from adp_ros.sim import disturbances
from adp_ros.sim.camera import SensorNoise, SimCamera
from adp_ros.sim.tasks import CUBE
from adp_ros.sim.world import World


def room(seed=0):
    return cv2.resize(np.random.default_rng(seed).integers(60, 200, (24, 32, 3), np.uint8), jpeg.FRAME_SIZE)


def with_box(frame, left):
    changed = frame.copy()
    changed[150:400, left : left + 200] = room(1)[150:400, :200]
    return changed


def shifted(frame, right_px, down_px):
    return np.roll(frame, (down_px, right_px), axis=(0, 1))


def test_the_bundled_view_finds_a_shift_of_2_cm_and_not_the_objects_or_the_arm():
    view, world, noise = ReferenceView.read(BUNDLED_POLICY / trained_on.FOLDER), World(), SensorNoise(3, 0)
    rng, found = np.random.default_rng(0), []
    with closing(SimCamera()) as camera:
        for seed in range(20):
            world.reset_arm()
            CUBE.arrange(world, seed, distractors=True)
            camera.shift(seed, disturbances.SHIFT_M)
            found.append(bool(view.compare(noise.add_to(camera.render(world.data.qpos))).shift_px))
            camera.shift(seed, 0)
            twist = np.append(rng.uniform([-0.2, -0.15, -0.15], [0.2, 0.05, 0]), np.zeros(3))
            for _ in range(20):
                world.step(twist, None, 0.05)
            frame = noise.add_to(camera.render(world.data.qpos))
            assert view.compare(frame).warnings() == {}
    assert sum(found) >= 18
    assert list(view.compare(disturbances.dim(frame)).warnings().values()) == [
        "The picture is 50% darker than the reference view."
    ]


def test_the_amount_is_told_and_a_moved_object_is_no_shift():
    view = ReferenceView.from_png(ReferenceView.of_frames([with_box(room(), 100)] * 2).to_png())
    assert view.compare(with_box(room(), 120)).warnings() == {}
    (warning,) = view.compare(shifted(room(), -16, 12)).warnings().values()
    assert "by 20 pixels" in warning and "16 left, 12 down" in warning
    assert list(view.compare(room(2)).warnings()) == ["scene"]


def test_real_footage_warns_only_between_its_camera_positions(shared):
    def some_frames(name):
        capture = cv2.VideoCapture(str(shared / "samples/footage" / name / "scene.mp4"))
        frames = [frame for _ in range(80) if (frame := capture.read()[1]) is not None]
        return [jpeg.resize(frame) for frame in frames[::16]]

    view = ReferenceView.of_frames(some_frames("0010") + some_frames("0012"))
    assert not any(view.compare(frame).warnings() for frame in some_frames("0013"))
    assert all(view.compare(frame).shift_px for frame in some_frames("0006"))


def test_a_warning_needs_two_looks_and_ends_with_its_cause():
    watch, bumped, verdicts = SceneWatch(), shifted(room(), 10, 0), []
    watch.set_reference(ReferenceView(room()))
    for frame in [room(), room(), bumped, room(), bumped, bumped, 0 * bumped, room(), room()]:
        watch.look(frame)
        verdicts.append(watch.verdict)
    assert verdicts == ["unchecked", *["matches"] * 4, *["changed"] * 3, "matches"]


def test_a_look_at_hidden_landmarks_neither_confirms_nor_clears_a_shift(monkeypatch):
    view, watch, verdicts = ReferenceView(room()), SceneWatch(), []
    in_place, moved, hidden = (SceneChange(shift_px, 0, 0, 1, False) for shift_px in (0, 29, None))
    looks = [in_place, in_place, moved, hidden, hidden, moved, moved, hidden, hidden]
    monkeypatch.setattr(view, "compare", lambda _: looks.pop(0))
    watch.set_reference(view)
    while looks:
        watch.look(room())
        verdicts.append(watch.verdict)
    assert verdicts == ["unchecked", *["matches"] * 5, *["changed"] * 3]


def test_a_data_set_keeps_its_first_view_and_the_doctor_compares_with_it(tmp_path, monkeypatch):
    monkeypatch.setattr(reference, "EPISODES", 2)
    monkeypatch.setattr(reference, "FRAMES", 4)
    usual, bumped = jpeg.encode(room()), jpeg.encode(shifted(room(), 10, 0))
    assert "not compared" in check_scene([usual] * 4, None, tmp_path)
    for frame in (usual, usual, bumped, bumped):
        sketch(tmp_path, moves((3, 0.1, 1)), draw=lambda *_, frame=frame: frame)
        reference.keep(tmp_path)
    assert check_scene([usual] * 4, None, tmp_path) == "matches the reference view"
    with pytest.raises(SceneChanged, match="shifted by 10 pixels"):
        check_scene([bumped] * 4, None, tmp_path)
    with pytest.raises(AdpError, match="is dark"):
        check_scene([jpeg.encode(0 * room())], None, tmp_path)

    monkeypatch.setattr(reference, "EPISODES", 10)
    Image.fromarray(room(2)).save(tmp_path / FILE)  # the user's own, which is never replaced
    assert reference.keep(tmp_path).compare(room(2)).shift_px == 0
