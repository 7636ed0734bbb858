"""Both launch files, under the real `launch` and `launch_ros`, wherever those are installed."""

import os
import signal
import subprocess
import sys
from contextlib import closing

import pytest
from common import ROOT
from diagnostic_msgs.msg import DiagnosticArray
from live import Graph

from adp_ros.control import description

pytest.importorskip("launch_ros", reason="needs launch_ros, which comes with a ROS install")

LAUNCH = """
import sys
from launch import LaunchDescription, LaunchService
from launch.actions import IncludeLaunchDescription
path, *arguments = [word for word in sys.argv[1:] if word != "--json"]
service = LaunchService(noninteractive=True)
include = IncludeLaunchDescription(path, launch_arguments=[word.split(":=", 1) for word in arguments])
service.include_launch_description(LaunchDescription([include]))
sys.exit(service.run())
"""
STATE_PUBLISHER = """
import pathlib, rclpy
rclpy.init()
node = rclpy.create_node("unnamed")
urdf = node.declare_parameter("robot_description", "").value
pathlib.Path("partial").write_text(node.get_fully_qualified_name() + urdf)
pathlib.Path("partial").rename("given")
"""


def command(name):
    """What `ros2 launch` does once it has found the file."""
    return [sys.executable, "-c", LAUNCH, str(ROOT / "launch" / name)]


def exit_code(graph):
    graph.until(lambda: graph.process.poll() is not None, 90)
    graph.wait(0.2)
    return graph.process.returncode


def test_the_policy_does_the_task_and_the_launch_ends(ros, tmp_path):
    (tmp_path / "é lab.yaml").write_text("/**:\n  ros__parameters:\n    use_sim_time: false\n    record_frames: no\n")
    arguments = ["params_file:=é lab.yaml", "instruction:=put the cube on the plate"]
    with closing(Graph(tmp_path, *arguments, command=command("jaco2.launch.py"))) as graph:
        graph.until(graph.moving)
        assert set(graph.pids()) >= {"camera", "inference", "driver", "console"}
        assert (exit_code(graph), graph.status("successes"), graph.pids()) == (0, "1", {})


def test_robot_state_publisher_is_started_with_the_drivers_urdf(ros, tmp_path):
    """A stand-in takes its place, and reads its parameter as it does."""
    name = "robot_state_publisher"
    marker, program = tmp_path / "share/ament_index/resource_index/packages" / name, tmp_path / "lib" / name / name
    for path in (marker, program):
        path.parent.mkdir(parents=True)
        path.write_text(f"#!{sys.executable}{STATE_PUBLISHER}")
    program.chmod(0o755)
    prefixes = os.pathsep.join(filter(None, [str(tmp_path), os.environ.get("AMENT_PREFIX_PATH")]))
    options = {"command": command("teleop.launch.py"), "environment": {"AMENT_PREFIX_PATH": prefixes}}
    with closing(Graph(tmp_path, "device:=keyboard", **options)) as graph:
        graph.until((tmp_path / "given").exists)
        assert (tmp_path / "given").read_text() == f"/{graph.namespace}/{name}{description.urdf('j2n6s200')}"


def test_a_dead_node_stops_the_arm_and_fails_the_launch(ros, tmp_path):
    with closing(Graph(tmp_path, "duration:=120", command=command("jaco2.launch.py"))) as graph:
        graph.until(graph.moving)
        os.kill(graph.pids()["inference"], signal.SIGKILL)
        assert exit_code(graph) != 0 and not graph.pids() and not graph.velocities_m_s()[-1].any()


def test_teleop_records_an_episode(ros, tmp_path):
    arguments = ["device:=script", "dataset:=demos", "episodes:=1"]
    with closing(Graph(tmp_path, *arguments, command=command("teleop.launch.py"))) as graph:
        assert exit_code(graph) == 0 and (tmp_path / "demos/episode_000000").is_dir()


@pytest.mark.parametrize("name", ["jaco2.launch.py", "teleop.launch.py"])
def test_a_mistyped_argument_is_named(name):
    run = subprocess.run([*command(name), "max_sped_m_s:=0.05"], capture_output=True, text=True, timeout=60)
    assert run.returncode != 0 and "Did you mean 'max_speed_m_s'" in run.stdout + run.stderr


PARENT = """
from launch import LaunchDescription
from launch.actions import GroupAction, IncludeLaunchDescription
from launch.substitutions import LaunchConfiguration
from launch_ros.actions import PushRosNamespace, SetParameter, SetRemap

def arm(side, *actions, **arguments):
    ours = IncludeLaunchDescription({path!r}, launch_arguments=arguments.items())
    return GroupAction([PushRosNamespace(side), *actions, ours])

def generate_launch_description():
    return LaunchDescription([{arms}])
"""


def parent(folder, arms):
    (folder / "parent.launch.py").write_text(PARENT.format(path=str(ROOT / "launch/jaco2.launch.py"), arms=arms))
    return [sys.executable, "-c", LAUNCH, str(folder / "parent.launch.py")]


def test_two_arms_run_in_pushed_namespaces_and_a_remapped_topic_is_profiled(ros, tmp_path, adp):
    patient = "heartbeat_timeout_s='2', camera_timeout_s='2', max_frame_age_s='2'"  # two graphs share two cores
    left = f"arm('left', SetRemap('trace', 'other/name'), namespace='', duration='90', record='bag', {patient})"
    right = f"arm('', namespace=LaunchConfiguration('namespace'), role='teleop', {patient})"
    with closing(Graph(tmp_path, command=parent(tmp_path, f"{left}, {right}"))) as graph:
        graph.watch("/left/adp/other/name", DiagnosticArray)
        graph.until(lambda: len(graph.seen["/left/adp/other/name"]) > 20 and graph.status())
        assert graph.call("/left/adp/stop").success
        graph.wait(0.6)
        assert (graph.status(), graph.status("stop_reason"), graph.seen["chunk"]) == ("waiting", "", [])
    report = adp("profile", tmp_path / "bag")
    assert report["namespace"] == "/left/adp" and report["frame_to_command_ms"]["p50"] > 0


@pytest.mark.parametrize("how", ["use_sim_time='true'", "SetParameter('use_sim_time', True)"])
def test_a_parents_use_sim_time_is_refused(tmp_path, how):
    command = parent(tmp_path, f"arm('left', {how}, role='teleop')")
    run = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert run.returncode != 0 and "use_sim_time is true" in run.stdout + run.stderr
