import dataclasses
import errno
import os
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest

from adp_ros.cli.main import main
from adp_ros.datasets.collection import Collection
from adp_ros.errors import AdpError
from adp_ros.settings import SPECS, resolve

LONG = "x" * 300


def test_values_as_people_type_them():
    settings = resolve({"GATE": "Off", "keep": "1", "replan_steps": "8.0", "workspace": "[-1, 1, -1, 1, 0 .5]"})
    assert (settings.gate, settings.keep, settings.replan_steps) == ("off", 1.0, 8)
    assert settings.workspace == (-1, 1, -1, 1, 0, 0.5)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("head", ["", "/**:\r\n ros__parameters:\r\n"])
def test_arguments_override_the_params_file(tmp_path, encoding, head):
    path = tmp_path / "my réglages.yaml"
    path.write_bytes(f"{head}  gate: off\r\n  keep: 0.3\r\n  instruction: café\r\n  seed: 4\r\n".encode(encoding))
    settings = resolve({"params_file": str(path), "seed": "0", "keep": ""})
    assert [getattr(settings, name) for name in ("gate", "keep", "instruction", "seed")] == ["off", 0.3, "café", 0]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("max_sped_m_s: 0.05", "Did you mean 'max_speed_m_s'"),
        ("/**:\n ros__parameters:\n  max_sped_m_s: 0.05", "Did you mean 'max_speed_m_s'"),
        ("/adp/driver:\n ros__parameters:\n  exposure: 3", "Unknown setting"),
        ("a:\n  keep: 0.3\nb:\n  keep: 0.4", "both 0.3 and 0.4"),
        ("max_speed_m_s: 0.05\nkeep: 0.5\nmax_speed_m_s: 0.2", "max_speed_m_s stands on both line 1 and line 3"),
        ("/**: {ros__parameters: {keep: 1}}\n/**: {ros__parameters: {seed: 1}}", "stands on both"),
        ("keep: 0.3\nKeep: 0.4", "both 0.3 and 0.4"),
        ("/left/driver: {ros__parameters: {max_speed_m_s: 0.05}}", "only for /left/driver"),
        ("/a/*: {ros__parameters: {namespace: a}}\n/b/*: {ros__parameters: {namespace: b}}", "Choose one"),
        ("dry_run: maybe", "true or false"),
        ("keep:=0.3", "name: value"),
    ],
)
def test_a_faulty_params_file_is_named(tmp_path, text, message):
    (tmp_path / "p.yaml").write_text(text)
    with pytest.raises(AdpError, match=message):
        resolve({"params_file": str(tmp_path / "p.yaml")})


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("run chekpoint:=x", "Did you mean 'checkpoint'?"),
        ("run checkpoint:=gone", "no checkpoint folder at 'gone'"),
        ("run gate:=papr", "Did you mean 'paper'?"),
        ("run --vidoe x.mp4", "Did you mean '--video'?"),
        ("run keep=0.5", "name:=value"),
        ("run keep:=50", "from 0.001 to 1.0"),
        ("run keep:=nan", "from 0.001 to 1.0"),
        ("run replan_steps:=2.5", "whole number"),
        ("run max_speed_m_s:=20", "to 0.2"),
        ("run workspace:=-300,300,-600,-300,40,400", "in metres"),
        ("run workspace:=0.3,-0.3,0,1,0,1", "x_min,x_max"),
        ("run namespace:=my-arm", "underscores"),
        (f"run namespace:={LONG}", "up to 64"),
        *((f"run camera_topic:={name}", "underscores") for name in ("my-cam", "/a//b", "a/", "1cam", "caméra", LONG)),
        ("teleop device:=gamepad device_topic:=joy!", "underscores"),
        *(
            (f"run {name}:=~nosuchuser/x", "does not exist")
            for name in ("record", "checkpoint", "params_file", "camera")
        ),
        *((f"{words}{LONG}", "shorter name") for words in ("run record:=", "run checkpoint:=", "profile ", "replay ")),
        (f"eval --out {LONG}", "too long"),
        (f"dataset info {LONG}", "too long"),
        (f"predict --instruction go --image {LONG}", "shorter name"),
        ("run arm:=jaco2 camera:=0", "needs a workspace"),
        ("run arm:=kortex workspace:=0,1,0,1,0,1", "needs a camera"),
        ("run wrist_camera:=1", "scene camera too"),
        ("run table_z_m:=0.5", "below the table"),
        ("run start_pose:=0,-440,260,180,0,0", "in metres"),
        ("run start_pose:=0,-0.44,0.4,3.14,0,0", "inside the workspace"),
        ("bringup", "arm:=jaco2"),
        ("bringup arm:=jaco2", "needs a terminal"),
        ("eval arm:=jaco2", "no effect in lock step"),
        ("run record:=/", "overwrites nothing"),
        ("run peer:=gpu-box role:=robot", "IPv4 address"),
        ("run peer:=127.0.0.2", "role:=robot"),
        ("run camera_pose:=0,0,1,3,0,0", "go together"),
        ("run dataset:=d", "needs an operator"),
        ("run episodes:=3", "use duration"),
        ("run device:=script dataset:=d", "adp teleop"),
        ("teleop device:=script", "Give it a dataset"),
        ("teleop device:=joystick", "real arm's own"),
        ("teleop device:=gampad", "Did you mean 'gamepad'?"),
        ("teleop console:=off", "works in the console"),
        ("teleop dataset:=d dry_run:=true", "nothing to record"),
        ("teleop dataset:=d arm:=jaco2", "task in words"),
        ("serve --port 70000", "65535"),
        ("run camera:=0 camera_topic:=/image", "Choose one"),
        ("run params_file:=nowhere.yaml", "nowhere.yaml"),
        ("eval --gate random", "--pruned-share"),
        ("bench --dtype float8 --compute cpu", "RTX 40"),
        ("bench --all --views 2", "Leave out --views"),
        ("flops --sequence 345 --views 2", "512 visual tokens"),
        ("flops --sequence 604 --views 2 --pruned-share 44", "from 0 to 1"),
        ("eval --task cub", "Did you mean 'cube'?"),
        ("predict --image nowhere.png --instruction go --proprio -2e-05", "nowhere.png"),
    ],
)
def test_a_bad_command_line_names_the_cure(command, message, capsys):
    assert main(command.split()) == 2
    printed = capsys.readouterr()
    assert message in printed.err and not printed.out


def test_a_pasted_no_break_space_is_a_space():
    assert resolve({"instruction": "cube\xa0on plate"}).instruction == "cube on plate"


@pytest.mark.parametrize(
    ("nodes", "namespace", "is_ours"),
    [
        *((nodes, "adp", True) for nodes in ("/**", "/adp/driver", "adp/driver", "/adp/*", "/**/driver", "driver")),
        *((nodes, "adp", False) for nodes in ("/second_arm/driver", "/adp/rviz", "/*", "/driver", "/adp2/**", "rviz")),
        ("/lab/*/driver", "lab/left", True),
        ("/adp/driver", "left", False),
        ("/*", "/", True),
    ],
)
def test_a_section_counts_if_it_addresses_one_of_our_nodes(adp, tmp_path, nodes, namespace, is_ours):
    (tmp_path / "p.yaml").write_text(f"keep: 0.3\n{nodes}:\n  ros__parameters:\n    table_z_m: -0.3\n")
    found = adp("settings", f"params_file:={tmp_path / 'p.yaml'}", f"namespace:={namespace}")
    assert found["table_z_m"] == (-0.3 if is_ours else 0)
    assert found["sources"]["table_z_m"] == (f"{tmp_path / 'p.yaml'}, under {nodes}" if is_ours else "default")


def test_a_file_that_a_whole_robot_shares(adp, tmp_path):
    document = """
/**:
  ros__parameters:
    use_sim_time: false
    robot_ip: elsewhere
    dry_run: yes
    gate: false
    max_speed_m_s: 0.15
    duration: 5
    instruction: "null"
    checkpoint: ~
    qos_overrides: {/tf: {publisher: {depth: 1}}}
adp:
  driver:
    ros__parameters: {max_speed_m_s: 0.05, duration: null, qos_overrides./tf.publisher.depth: 1}
camera:
  ros__parameters: {exposure: 3}
"""
    (tmp_path / "p.yaml").write_text(document)
    found = adp("settings", f"params_file:={tmp_path / 'p.yaml'}", "seed:=3", "camera:=rtsp://me:secret@cam")
    expected = {"dry_run": True, "gate": "off", "max_speed_m_s": 0.05, "duration": None, "instruction": "null"}
    expected |= {"checkpoint": None, "seed": 3, "keep": 0.5, "camera": "rtsp://***@cam"}
    assert {name: found[name] for name in expected} == expected and set(SPECS) < set(found)
    assert [found["sources"][name] for name in ("seed", "keep", "blend")] == ["argument", "the action space", "default"]


def test_the_reported_and_stored_params_files(adp, shared):
    def settings(name):
        return adp("settings", f"params_file:={shared / name}")

    assert settings("reports/two_arms.yaml")["table_z_m"] == 0 and settings("reports/ros_style.yaml")["dry_run"] is True
    assert [settings("stored/lab.yaml")[name] for name in ("keep", "gate")] == [0.4, "paper"]


def test_a_reader_that_has_had_enough_gets_no_traceback():
    read_end, write_end = os.pipe()
    os.close(read_end)
    run = subprocess.run([sys.executable, "-m", "adp_ros", "settings"], stdout=write_end, stderr=subprocess.PIPE)
    os.close(write_end)
    assert (run.returncode, run.stderr) == (141, b"")


@pytest.mark.parametrize(
    ("number", "advice"), [(errno.EROFS, "Mount"), (errno.EACCES, "permission"), (errno.ENOSPC, "Free")]
)
def test_only_a_full_disk_is_told_to_free_space(tmp_path, monkeypatch, number, advice):
    monkeypatch.setattr(Path, "mkdir", mock.Mock(side_effect=OSError(number, os.strerror(number))))
    with pytest.raises(AdpError, match=advice) as refusal:
        Collection(tmp_path / "demos", "adp")
    assert ("Free" in str(refusal.value)) == (number == errno.ENOSPC)


def test_settings_are_frozen_and_every_default_is_a_valid_value():
    with pytest.raises(dataclasses.FrozenInstanceError):
        resolve({}).dry_run = True
    assert resolve(resolve({}).values()).values() == resolve({}).values()
