import json
import os
import subprocess
import sys

import numpy as np
import pytest
from demos import SPACE, moves, picture, sketch
from PIL import Image

from adp_ros import jpeg
from adp_ros.cli.main import main
from adp_ros.datasets import episodes

GOOD = moves((2, 0, 1), (4, 0.1, 1), (10, -0.1, 0))
BLACK = jpeg.encode(np.full((48, 64, 3), 5, np.uint8))
ODD = {
    "outcome is failure": (GOOD, {"outcome": "failure"}),
    "a gap of 0.33 s in camera/scene": (GOOD, {"lost": lambda topic, now_s: topic == "scene" and now_s > 1.28}),
    "scene camera is frozen for 0.8 s from 0.7 s": (GOOD, {"draw": lambda number, _: picture(min(number, 21))}),
    "scene camera is dark for 1.6 s": (GOOD, {"draw": lambda *_: BLACK}),
    "mostly idle": (np.vstack([moves((20, 0, 1)), GOOD]), {}),
    "far too long": (moves((20, 0.1, 1), (20, 0.1, 0)), {}),
    "far too short": (moves((2, 0.1, 1), (2, 0.1, 0)), {}),
    "never uses the gripper": (moves((14, 0.1, 1)), {}),
    "does not follow": (GOOD, {"follows": 0.1}),
    "no instruction": (GOOD, {"instruction": ""}),
    "made_for real against sim": (GOOD, {"space": SPACE.model_copy(update={"made_for": "real"})}),
    "no whole JPEG": (GOOD, {"draw": lambda *_: b"not a picture"}),
    "cut off or damaged": (GOOD, {}),
}


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("info") / "mes démos [1]"
    sketch(folder, GOOD, draw=lambda number, _: picture(max(number, 6)))  # a still scene is no frozen camera
    sketch(folder, moves((9, 0.1, 1)), correction=True)
    sketch(folder, moves((9, 0.1, 1)), instruction="push [red]it\x1b[2J {x}")  # another task needs no gripper
    for actions, options in ODD.values():
        sketch(folder, actions, **options)
    os.truncate(next(episodes.saved(folder)[-1].glob("*.mcap")), 2000)
    return folder


def test_each_odd_episode_is_named_for_its_own_fault_and_no_other(mixed, adp):
    wrong = adp("dataset", "info", mixed)["wrong"]
    assert list(wrong) == [episode.name for episode in episodes.saved(mixed)[3:]]
    for fault, reasons in zip(ODD, wrong.values(), strict=True):
        assert fault in reasons[-1]
        assert len(reasons) == 1 + (fault == "far too short")  # which holds no chunk either


def test_the_text_lists_episodes_and_leaves_their_words_harmless(mixed, capsys):
    assert main(["dataset", "info", str(mixed)]) == 0
    text = capsys.readouterr().out
    assert "push [red]it?[2J {x}" in text
    assert "success (correction)" in text
    assert "episode_000003: its outcome is failure" in text


def test_the_figures_and_the_sheet_come_without_torch_or_mujoco(tmp_path):
    for outcome in ("success", "success", "failure"):
        sketch(tmp_path, GOOD, outcome=outcome)
    code = "import sys; from adp_ros.cli.main import main; main(); assert not {'torch', 'mujoco'} & set(sys.modules)"
    command = [sys.executable, "-c", code, "dataset", "--json", "info", tmp_path]
    found = json.loads(subprocess.run(command, check=True, capture_output=True).stdout)
    assert (found["episodes"], found["steps"], found["gaps"], found["idle_share"]) == (2, 28, 0, 2 / 16)
    assert found["tasks"] == {"put the cube on the plate": {"successes": 2, "failures": 1}}
    assert (found["action_ranges"]["min"][0], found["action_ranges"]["max"][0]) == pytest.approx((-0.1, 0.1), abs=1e-6)
    size_bytes = sum(path.stat().st_size for path in tmp_path.glob("episode_*/*"))
    assert found["megabytes_per_minute"] == pytest.approx(size_bytes / 1e6 / (3 * 1.6 / 60))
    sheet = np.array(Image.open(found["contact_sheet"]), int)
    assert sheet[60, 64] == pytest.approx(jpeg.decode(picture(6))[0, 0], abs=6)  # the first step that is not idle
    assert sheet[4, -9, 0] < 60 < sheet[2 * len(sheet) // 3 + 4, -9, 0]  # the failure's caption is red


def test_an_empty_data_set_is_no_error_but_an_unreadable_one_is(tmp_path, adp, capsys):
    found = adp("dataset", "info", tmp_path)
    assert (found["episodes"], found["steps"], found["contact_sheet"]) == (0, 0, None)
    (tmp_path / "episode_000000").mkdir()
    assert main(["dataset", "info", str(tmp_path)]) == 1
    assert "episode_000000: unreadable" in capsys.readouterr().out


def test_the_sheet_overwrites_no_other_file_and_may_be_unwritable(tmp_path, adp):
    sketch(tmp_path, GOOD)
    (tmp_path / "contact_sheet.jpg").mkdir()
    assert "--sheet" in adp("dataset", "info", tmp_path)["notes"][0]
    adp("dataset", "info", tmp_path, "--sheet", tmp_path / "mine.PNG")
    assert Image.open(tmp_path / "mine.PNG").format == "PNG"
    assert main(["dataset", "info", str(tmp_path), "--sheet", str(tmp_path / "mine.PNG")]) == 2
