"""The graph split in two, on loopback, with the policy side behind a bad link and on another clock."""

import os
import socket
import subprocess
import sys
import time
from contextlib import closing
from functools import partial

import pytest
from diagnostic_msgs.msg import DiagnosticArray
from live import Graph, PolicySide
from std_msgs.msg import Header

from adp_ros.errors import AdpError
from adp_ros.ros import roles
from adp_ros.settings import resolve
from adp_ros.settings.reading import SIM_WORKSPACE_M

DELAY_S = 0.015
MODEL_PACKAGES = ("torch", "torchao", "transformers", "tokenizers", "safetensors", "huggingface_hub", "peft")
REAL = {"arm": "jaco2", "workspace": SIM_WORKSPACE_M, "camera": "0"}


@pytest.fixture
def without_torch(tmp_path):
    (tmp_path / "site").mkdir()
    (tmp_path / "site/sitecustomize.py").write_text(f"import sys; sys.modules.update(dict.fromkeys({MODEL_PACKAGES}))")
    return {"PYTHONPATH": os.pathsep.join([str(tmp_path / "site"), *filter(None, [os.environ.get("PYTHONPATH")])])}


def test_a_task_over_a_bad_link_then_its_loss_then_a_new_robot(ros, adp, tmp_path, without_torch, make_rig):
    arguments = ["role:=robot", "duration:=120", "record:=bag", "keep:=0.25", "instruction:=cube on plate"]
    with (
        closing(Graph(tmp_path, *arguments, environment=without_torch)) as robot,
        closing(PolicySide(tmp_path, robot.namespace, clock_ahead_s=-7.5)) as policy,
    ):
        policy.set_link(DELAY_S, 0.02, 0.02)
        beats = robot.node.create_publisher(Header, "heartbeat", 1)
        robot.until(lambda: robot.status("successes") == "1" or robot.status() == "stopped")
        assert robot.status("stop_reason") == ""
        assert "Ready on cpu: cube on plate" in policy.log.read_text()

        for losses in ((1, 1), (1, 0), (0, 1)):
            robot.call("reset")
            robot.until(lambda: robot.status() == "running" and robot.moving())
            policy.set_link(DELAY_S, *losses)
            robot.until(lambda: robot.status() == "stopped")
            assert robot.status("stop_reason") == "inference_lost" and not robot.call("start").success
            policy.set_link(DELAY_S, 0, 0)
            since_s = time.time()
            robot.wait(0.4)
            assert not robot.velocities_m_s(since_s).any()
            robot.until(lambda: robot.call("start").success)

        robot.node.create_timer(0.02, partial(beats.publish, Header(frame_id="inference//another")))
        robot.until(lambda: robot.status("stop_reason") == "second_graph")
        robot.process.terminate()
        robot.finish()
        with closing(Graph(tmp_path, "role:=teleop", f"namespace:={robot.namespace}")):
            robot.watch("/diagnostics", DiagnosticArray)
            robot.until(lambda: any("waiting for the" in m.status[0].message for m in robot.seen["/diagnostics"]))

        # The same policy side must now refuse a real arm, for which its checkpoint was not made.
        rig = make_rig("jaco2")
        real = rig.settings | {"workspace": SIM_WORKSPACE_M, "camera_topic": "none", "namespace": robot.namespace}
        with closing(Graph(tmp_path, "role:=robot", *(f"{name}:={value}" for name, value in real.items()))):
            robot.until(lambda: policy.process.poll() is not None)
        assert "never moves a real arm" in policy.log.read_text() and policy.process.returncode == 1

    report = adp("profile", tmp_path / "bag")
    assert report["network_ms"]["p50"] > 2e3 * DELAY_S and 0.3 < report["network_share"] < 1
    assert all(0 <= stage["p50"] < 500 for stage in report["stages_ms"]["all"].values())
    assert report["run"]["settings"]["keep"] == 0.25


def test_the_peer_is_searched_and_a_second_graph_is_ended(launch, tmp_path):
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as peer:
        peer.bind(("127.0.0.2", 7400 + 250 * int(os.environ.get("ROS_DOMAIN_ID") or 0) + 10 + 2 * 31))
        peer.settimeout(30)
        first = launch("role:=robot", "peer:=127.0.0.2", "console:=off")
        assert peer.recv(65536).startswith(b"RTPS")
    first.until(first.status)
    command = [sys.executable, "-m", "adp_ros", "teleop", f"namespace:={first.namespace}"]
    second = subprocess.run(command, capture_output=True, text=True, timeout=60, check=False)
    assert second.returncode == 1 and "Another graph already runs" in second.stderr
    first.until(lambda: first.status("stop_reason") == "second_graph")


def test_without_torch_only_the_model_is_refused(without_torch):
    for command in (["run"], ["eval"]):
        run = subprocess.run([sys.executable, "-m", "adp_ros", *command], env=os.environ | without_torch, stderr=-1)
        assert run.returncode == 2 and b"role:=robot" in run.stderr


def test_no_setting_of_either_side_is_silently_ignored():
    def join(policy, robot):
        return roles.join(
            resolve(policy | {"role": "policy"}), roles.announcement(resolve(robot | {"role": "robot"}))
        ).values()

    def whole(given):
        return resolve(given | {"role": "policy"}).values()

    both = REAL | {"checkpoint": "c", "replan_steps": 8}
    assert join(both, both) == whole(both)
    joined = join({"arm": "jaco2", "keep": 0.3, "record": "b"}, REAL | {"instruction": "go", "duration": 5})
    assert joined == whole(REAL | {"keep": 0.3, "record": "b", "instruction": "go"})
    for policy, robot, cure in [
        ({"dry_run": True}, {}, "dry_run is True here.* robot side alone"),
        ({"max_speed_m_s": 0.05}, {"max_speed_m_s": 0.1}, "robot side alone"),
        ({"arm": "sim"}, REAL, "arm is sim here"),
        ({"gate": "repo"}, {"gate": "guarded"}, "policy side alone"),
        ({}, {"checkpoint": "c"}, "checkpoint is not set here.* policy side alone"),
        ({}, {"gate": "/lab/theirs.py:Gate"}, "only if you name it here"),
        ({}, {"pruning": "os:system"}, "only if you name it here"),
        ({"instruction": "a"}, {"instruction": "b"}, "policy side alone"),
    ]:
        with pytest.raises(AdpError, match=cure):
            join(policy, robot)
    with pytest.raises(AdpError, match="another release"):
        roles.join(resolve({}), roles.announcement(resolve({})) | {"new": 1})
