"""The real lerobot package is too large for CI. `test/check_lerobot.py` holds both directions to it."""

import errno
import io
import json
import pickle
import shutil
import sys

import numpy as np
import pytest
from common import edit_json
from demos import SPACE, moves, picture, sketch
from PIL import Image

from adp_ros import jpeg
from adp_ros.cli.main import main
from adp_ros.datasets.steps import read_dataset
from adp_ros.errors import AdpError

pytest.importorskip("av")
pa, pq = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
from adp_ros.datasets.lerobot import writer  # noqa: E402
from adp_ros.datasets.lerobot.media import VideoWriter  # noqa: E402

BOTH = SPACE.model_copy(update={"views": ("scene", "wrist")})
DATA, EPISODES = "data/chunk-000/file-000.parquet", "meta/episodes/chunk-000/file-000.parquet"
SCENE, WRIST = "observation.images.scene", "observation.images.wrist"


@pytest.fixture(scope="module")
def demos(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lerobot") / "demos"
    sketch(folder, moves((3, 0.07, 1), (4, 0, 1), (9, 0, 0), (3, 0.1, 0)), space=BOTH)
    sketch(folder, moves((3, 0.1, 1)), space=BOTH, outcome="failure")
    sketch(folder, moves((9, -0.03, 1)), space=BOTH, instruction="schieb's zurück")
    writer.export(folder, folder.with_name("exported"))
    return folder


@pytest.fixture
def exported(demos, tmp_path):
    return shutil.copytree(demos.with_name("exported"), tmp_path / "mön export [1]")


@pytest.fixture
def foreign(exported):
    (exported / "meta/action_space.yaml").unlink()
    return exported


def set_column(path, name, values):
    table = pq.read_table(path)
    kept = [other for other in table.column_names if other != name]
    pq.write_table(table.select(kept).append_column(name, pa.array(values)), path, row_group_size=5)


def assert_same(ours, theirs, levels):
    for a, b in zip(ours, theirs, strict=True):
        assert (a.name, a.instruction, a.space) == (b.name, b.instruction, b.space)
        assert all(np.array_equal(getattr(a, name), getattr(b, name)) for name in ("actions", "proprio", "times_s"))
        pixels = np.array([[jpeg.decode(image) for image in images] for images in a.frames()], int)
        assert np.abs(pixels - np.array(list(b.frames()))).max() <= levels  # neighbouring steps differ by 24


def test_a_round_trip_is_exact_but_for_the_video(demos, exported, adp):
    assert_same(read_dataset(demos), pickle.loads(pickle.dumps(read_dataset(exported))), 6)
    found = adp("dataset", "info", exported)
    assert (found["episodes"], found["steps"], found["wrong"]) == (2, 22, {})


def test_the_files_are_laid_out_as_lerobot_reads_them(exported):
    info, stats = (json.loads((exported / "meta" / name).read_text()) for name in ("info.json", "stats.json"))
    table, rows = pq.read_table(exported / DATA), pq.read_table(exported / EPISODES).to_pylist()
    assert (info["fps"], info["total_frames"], info["total_tasks"], info["splits"]) == (10, 22, 2, {"train": "0:2"})
    assert set(info["features"]) == set(stats) == {*table.column_names, SCENE, WRIST}
    assert table["action"].type == pa.list_(pa.float32(), 7)
    assert table["index"].to_pylist() == list(range(22))
    assert table["timestamp"].to_numpy() == pytest.approx(table["frame_index"].to_numpy() / 10)
    assert table["recorded_s"].to_numpy()[2:4] == pytest.approx([0.2, 0.7])
    assert [(r["episode_index"], r["dataset_from_index"], r["dataset_to_index"]) for r in rows] == [
        (0, 0, 13),
        (1, 13, 22),
    ]
    assert pq.read_schema(exported / "meta/tasks.parquet").pandas_metadata["index_columns"] == ["task"]
    assert (stats["action"]["min"][0], stats["action"]["count"]) == (pytest.approx(-0.03, abs=1e-6), [22])
    pixels = np.array([images[1] for steps in read_dataset(exported) for images in steps.frames()]) / 255
    for name, function in {"min": np.min, "max": np.max, "mean": np.mean, "std": np.std}.items():
        assert np.array(stats[WRIST][name]) == pytest.approx(function(pixels, (0, 1, 2)).reshape(3, 1, 1), abs=0.025)


def test_episodes_may_share_a_video_or_keep_images_in_parquet(demos, exported):
    frames = [[jpeg.decode(image) for image in images] for steps in read_dataset(demos) for images in steps.frames()]
    video, cells = VideoWriter(exported / f"videos/{SCENE}/chunk-000/file-007.mp4", 10, 48, 64), []
    for scene, wrist in frames:
        video.add(scene)
        Image.fromarray(wrist).save(png := io.BytesIO(), "PNG")
        cells.append({"bytes": png.getvalue(), "path": "frame.png"})
    video.close()
    set_column(exported / EPISODES, f"videos/{SCENE}/file_index", [7, 7])
    set_column(exported / EPISODES, f"videos/{SCENE}/from_timestamp", [0, 1.3])
    set_column(exported / DATA, WRIST, cells)
    edit_json(exported / "meta/info.json", lambda info: info["features"][WRIST].update(dtype="image"))
    assert_same(read_dataset(demos), read_dataset(exported), 6)


def test_a_foreign_data_set_is_listed_but_not_guessed_at(foreign, adp):
    with pytest.raises(AdpError, match="--action-space"):
        read_dataset(foreign)
    found = adp("dataset", "info", foreign)
    assert (found["episodes"], found["idle_share"], found["wrong"]) == (2, None, {})
    actions = np.array(pq.read_table(foreign / DATA)["action"].to_pylist())
    actions[15:18, :6] = 0
    set_column(foreign / DATA, "action", actions.tolist())
    first, second = read_dataset(foreign, BOTH)
    assert (len(first.actions), len(second.actions)) == (13, 6)  # waiting for the fingers stays
    assert [round(images[0][0, 0, 0] / 24) for images in second.frames()] == [0, 1, 5, 6, 7, 8]
    assert adp("dataset", "info", foreign, "--action-space", "jaco2")["steps"] == 19


@pytest.mark.parametrize(
    ("space", "change", "cure"),
    [
        ({"gripper_closed": 0.5}, None, "Correct gripper_closed"),
        ({"linear_m_s_per_unit": 100.0}, None, "Correct its units"),
        ({}, lambda info: info["features"]["action"].update(shape=[6]), r"shape \[6\], and we need \[7\]"),
        ({}, lambda info: info["features"].pop("observation.state"), "proprio: none"),
        ({}, lambda info: info["features"].pop(WRIST), "which camera is the wrist view"),
        ({}, lambda info: info["features"].update(dict.fromkeys("ab", info["features"].pop(SCENE))), "the scene view"),
        ({}, lambda info: info.update(codebase_version="v4.0"), "update adp_ros"),
        ({}, lambda info: info.update(total_episodes=3), "2 of 3 episodes"),
        ({}, lambda info: info.pop("fps"), "info.json is missing or damaged"),
    ],
)
def test_a_data_set_that_does_not_fit_is_refused_with_the_cure(foreign, space, change, cure):
    if change:
        edit_json(foreign / "meta/info.json", change)
    with pytest.raises(AdpError, match=cure):
        read_dataset(foreign, BOTH.model_copy(update=space))


def test_a_damaged_video_costs_its_episode(exported, adp):
    (exported / f"videos/{WRIST}/chunk-000/file-001.mp4").write_bytes(b"half")
    assert [steps.name for steps in read_dataset(exported)] == ["episode_000000"]
    assert "file-001.mp4 is missing or damaged" in adp("dataset", "info", exported)["wrong"]["episode_000002"][0]


def test_export_takes_either_spelling_and_never_overwrites(demos, tmp_path, adp, capsys):
    found = adp("dataset", "export", demos, tmp_path)
    assert (found["episodes"], found["steps"], len(found["notes"])) == (2, 22, 1)
    before = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}
    assert main(["dataset", "export", str(demos), "--out", str(tmp_path)]) == 2
    assert "nothing is overwritten" in capsys.readouterr().err
    assert before == {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}
    assert main(["dataset", "export", str(demos)]) == 2


@pytest.mark.parametrize(("fault", "code"), [(KeyboardInterrupt(), 130), (OSError(errno.ENOSPC, "No space"), 2)])
def test_an_unfinished_export_never_looks_whole(demos, tmp_path, monkeypatch, fault, code):
    def stop(*_):
        with pytest.raises(AdpError, match="did not finish"):  # what a kill at the last moment would leave
            read_dataset(tmp_path / "out")
        raise fault

    monkeypatch.setattr(writer, "sync", stop)
    assert main(["dataset", "export", str(demos), str(tmp_path / "out")]) == code
    assert list(tmp_path.iterdir()) == []


def test_frames_of_another_size_are_refused(tmp_path):
    for size in ((64, 48), (32, 24)):
        sketch(tmp_path / "demos", moves((2, 0.1, 1)), draw=lambda number, view, size=size: picture(number, view, size))
    with pytest.raises(AdpError, match="Cannot export episode_000001"):
        writer.export(tmp_path / "demos", tmp_path / "out")


def test_a_missing_extra_is_named(demos, exported, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "av", None)
    for arguments in (["export", demos, exported / "new"], ["info", exported]):
        assert main(["dataset", *map(str, arguments)]) == 2
        assert "needs av. In the checkout, run: pip install -e '.[lerobot]'" in capsys.readouterr().err


def test_an_export_names_its_arm_and_the_user_may_name_that_of_an_earlier_one(exported):
    assert json.loads((exported / "meta/info.json").read_text())["robot_type"] == "jaco2"
    path = exported / "meta/action_space.yaml"
    text = path.read_text()
    assert "arm: jaco2\n" in text
    path.write_text(text.replace("arm: jaco2\n", "").replace("made_for: sim", "made_for: real"))
    assert read_dataset(exported)[0].space.arm is None
    gen3 = BOTH.model_copy(update={"made_for": "real", "arm": "kortex"})
    assert [steps.space for steps in read_dataset(exported, gen3)] == [gen3] * 2
