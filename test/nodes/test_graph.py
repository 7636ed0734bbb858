"""The live graph: three real processes, real DDS on this machine, real physics."""

import fcntl
import json
import os
import re
import signal
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import cv2
import numpy as np
import psutil
import pytest
import yaml
from diagnostic_msgs.msg import DiagnosticArray
from live import Graph
from rcl_interfaces.srv import GetParameters, ListParameters
from rclpy.parameter import parameter_value_to_python
from sensor_msgs.msg import Image, JointState
from std_msgs.msg import String
from trajectory_msgs.msg import MultiDOFJointTrajectory

from adp_ros.files import BUNDLED_POLICY
from adp_ros.ros import decode, stop_socket, supervisor
from adp_ros.settings import resolve
from adp_ros.sim.world import START_POSE

SCENE = "camera/scene/image_raw"
WATCH_TORCH = """
import sys, threading
def watch(event, arguments):
    if event == "import" and arguments[0] == "torch":
        name, count = threading.current_thread().name, threading.active_count()
        print(f"torch is imported on {name} with {count} thread", flush=True)
sys.addaudithook(watch)
"""


def test_the_demo_and_the_contracts_topics(launch, tmp_path):
    graph = launch("--video", "my démo.mp4")
    segments_before = set(map(str, Path("/dev/shm").iterdir()))  # this process has one of its own
    images = graph.watch(SCENE, Image)
    graph.watch("joint_states", JointState)
    graph.watch("/diagnostics", DiagnosticArray)
    graph.until(lambda: len(graph.seen[SCENE]) > 30)
    graph.node.destroy_subscription(images)
    pids = graph.pids() | {"raw": psutil.Process(graph.pids()["camera"]).children()[0].pid}
    segments = {
        name: set(re.findall(r"/dev/shm/fastrtps_[0-9a-f]{16}", Path(f"/proc/{pid}/maps").read_text()))
        for name, pid in pids.items()
    }
    assert [name for name, used in segments.items() if used] == ["raw"] and len(segments) == 5
    code, result = graph.finish()

    assert not any(map(os.path.exists, segments["raw"] - segments_before))
    assert (code, result["successes"], result["error"], graph.pids()) == (0, 1, None, {})
    assert result["gate_switches"] >= 2

    for topic, period_s in (("chunk", 0.1), ("commanded_twist", 0.01), ("measured_pose", 0.01), (SCENE, 1 / 30)):
        assert np.median(np.diff(graph.stamps_s(topic))) == pytest.approx(period_s, rel=0.15), topic
    image, chunk = graph.seen[SCENE][0], graph.seen["chunk"][0]
    assert (image.encoding, image.width, image.height) == ("rgb8", 640, 480)
    assert (len(chunk.points), chunk.joint_names) == (8, ["tool", "gripper"])
    assert chunk.points[0].transforms[1].translation.x > 0.5 and chunk.points[7].velocities[0].linear.z < -0.02
    assert set(graph.stamps_s("trace")[3:-3]) <= set(graph.stamps_s("chunk"))
    traces = [decode.report(trace) for trace in graph.seen["trace"]]
    assert {(trace["pruned"], trace["tokens"]) for trace in traces} == {("true", "32"), ("false", "64")}
    assert {"warm_up", "coarse", "gripping"} <= {trace["reason"] for trace in traces}
    assert len(graph.seen["joint_states"][0].position) == 8
    reporters = {report.status[0].name for report in graph.seen["/diagnostics"]}
    assert {f"/{graph.namespace}/{name}" for name in ("camera", "inference", "driver")} <= reporters

    video, brightness = cv2.VideoCapture(str(tmp_path / "my démo.mp4")), []
    while (frame := video.read()[1]) is not None:
        brightness.append(frame.mean())
    assert len(brightness) > 50 and min(brightness) < 0.75 * max(brightness)


def test_300_ms_inference_leaves_no_pause_or_jerk_and_episodes_repeat(launch):
    graph = launch("extra_latency_s:=0.3", "duration:=120")

    def is_in(state):
        if graph.status() == "stopped":
            graph.wait(0.5)  # for the trace of the call that was under way
            slowest_ms = max(float(decode.report(trace)["sent_ms"]) for trace in graph.seen["trace"])
            assert slowest_ms > 350, graph.log.read_text()
            pytest.skip(f"a chunk took {slowest_ms:.0f} ms on this machine, and the stated limit is 350")
        return graph.status() == state

    graph.until(lambda: is_in("running") and graph.moving())
    since_s = time.time() + 0.2
    graph.wait(1.5)  # the reach, across four seams
    assert is_in("running")
    velocities = graph.velocities_m_s(since_s)
    assert np.linalg.norm(velocities, axis=1).min() > 0.05
    assert np.linalg.norm(np.diff(velocities, axis=0), axis=1).max() <= 0.6 * 0.01 + 1e-9
    graph.until(lambda: is_in("homing"))
    graph.until(lambda: is_in("running"))
    assert graph.status("successes") == "1" and "Stopped" not in graph.log.read_text()


def test_services_instruction_and_latches(launch):
    odd_text = 'yes: "é" #1 \\ $(x) 🍌'
    graph = launch("duration:=120", f"instruction:={odd_text}")
    instructions = graph.node.create_publisher(String, "instruction", 1)
    chunks = graph.node.create_publisher(MultiDOFJointTrajectory, "chunk", 1)
    parameters = graph.node.create_client(GetParameters, "inference/get_parameters")
    graph.until(graph.moving)
    reply = parameters.call_async(GetParameters.Request(names=["instruction"]))
    graph.until(reply.done)
    assert reply.result().values[0].string_value == odd_text

    graph.watch("hold", type(graph.seen["status"][0].header))
    graph.wait(0.3)
    instructions.publish(String(data="move the red block to the blue plate"))
    graph.until(lambda: graph.seen["hold"] and "New instruction: move" in graph.log.read_text())
    graph.wait(0.5)
    assert graph.status() == "running"

    # A second terminal, which has none of our DDS settings but the stock one that keeps this test on loopback.
    plain = {k: v for k, v in os.environ.items() if not k.startswith(("FASTRTPS", "ROS_AUTOMATIC"))}
    code = (
        "import rclpy; from std_srvs.srv import Trigger; rclpy.init(); node = rclpy.create_node('terminal');"
        f"client = node.create_client(Trigger, '/{graph.namespace}/stop'); assert client.wait_for_service(20);"
        "rclpy.spin_until_future_complete(node, client.call_async(Trigger.Request()), timeout_sec=10);"
        "node.destroy_node(); rclpy.shutdown()"
    )
    subprocess.run([sys.executable, "-c", code], env=plain | {"ROS_LOCALHOST_ONLY": "1"}, check=True)
    since_s = time.time()
    assert not graph.call("home").success
    graph.wait(0.5)
    assert graph.status("stop_reason") == "requested" and not graph.velocities_m_s(since_s).any()

    command = [sys.executable, "-m", "adp_ros", "start", "--json", "--namespace", graph.namespace]
    assert json.loads(subprocess.check_output(command)) == {"state": "waiting"}
    graph.until(lambda: graph.status() == "running")
    assert graph.call("home").success
    graph.until(lambda: graph.status() == "home")
    graph.wait(0.4)
    assert graph.status() == "home"
    assert np.abs(decode.pose(graph.seen["measured_pose"][-1])[:3] - START_POSE[:3]).max() < 0.002

    for name in ("inference", "camera"):
        assert graph.call("start").success
        graph.until(lambda: graph.status() == "running")
        os.kill(graph.pids()[name], signal.SIGSTOP)
        graph.until(lambda: graph.status() == "stopped")
        assert graph.status("stop_reason") == f"{name}_lost" and not graph.call("start").success
        os.kill(graph.pids()[name], signal.SIGCONT)
        since_s = time.time()
        graph.wait(0.6)
        assert not graph.velocities_m_s(since_s).any()

    assert graph.call("start").success
    chunks.publish(MultiDOFJointTrajectory())
    graph.until(lambda: graph.status("stop_reason") == "bad_chunk")


@pytest.mark.parametrize("victim", ["ctrl-c", "launcher", "inference", "camera", "driver"])
def test_any_ending_stops_the_arm_and_leaves_no_process(launch, victim):
    graph = launch("duration:=120")
    graph.until(graph.moving)
    if victim == "ctrl-c":
        os.killpg(graph.process.pid, signal.SIGINT)
    else:
        os.kill(graph.pids().get(victim, graph.process.pid), signal.SIGKILL)
    graph.until(lambda: not graph.pids(), 10)
    graph.wait(0.3)
    if victim != "driver":  # whose simulated arm dies with it
        assert not graph.velocities_m_s()[-1].any()
    if victim != "launcher":
        code, result = graph.finish()
        assert (code, result["error"]) == (
            (0, None) if victim == "ctrl-c" else (1, f"The {victim} node was killed by SIGKILL.")
        )
    assert "Traceback" not in graph.log.read_text()


def test_a_bad_checkpoint_ends_the_run_with_its_cause(launch, micro):
    graph = launch(f"checkpoint:={micro}", "instruction:=cube on plate")
    assert graph.finish()[0] == 1
    assert "units and frames are unknown" in graph.log.read_text() and not graph.velocities_m_s().any()


def test_two_views_in_open_loop_until_the_duration_ends(launch, micro, tmp_path):
    space = yaml.safe_load((BUNDLED_POLICY / "action_space.yaml").read_text()) | {"views": ["scene", "wrist"]}
    (tmp_path / "two.yaml").write_text(yaml.safe_dump(space))
    graph = launch(f"checkpoint:={micro}", "action_space:=two.yaml", "replan_steps:=8", "duration:=4")
    assert graph.finish()[0] == 0
    assert decode.report(graph.seen["trace"][0])["tokens"] == "32"
    assert len(graph.seen["chunk"]) >= 3 and np.diff(graph.stamps_s("chunk")).min() > 0.8


def test_a_hung_or_dead_raw_publisher_costs_only_raw_frames(launch):
    graph = launch("duration:=120")
    graph.watch(SCENE, Image)
    graph.until(lambda: graph.seen[SCENE] and graph.moving())
    (publisher,) = psutil.Process(graph.pids()["camera"]).children()
    publisher.suspend()
    graph.wait(1)
    publisher.kill()
    graph.seen[SCENE].clear()
    graph.until(lambda: graph.seen[SCENE])
    assert "Stopped" not in graph.log.read_text()


@pytest.mark.parametrize("ending", ["SIGTERM", "dead node"])
def test_blocked_output_hides_no_signal_or_dead_node(ros, tmp_path, ending):
    read_end, write_end = os.pipe()
    os.write(write_end, bytes(fcntl.fcntl(write_end, fcntl.F_GETPIPE_SZ)))
    with closing(Graph(tmp_path, "duration:=120", stderr=write_end)) as graph:
        graph.until(graph.moving)
        graph.wait(1.2)  # for a status line
        graph.process.terminate() if ending == "SIGTERM" else os.kill(graph.pids()["console"], signal.SIGKILL)
        graph.until(lambda: not graph.pids(), 10)
        assert graph.finish()[0] == (ending != "SIGTERM") and not graph.velocities_m_s()[-1].any()
    os.close(read_end)
    os.close(write_end)


def test_a_node_whose_log_nobody_reads_goes_on(ros):
    read_end, write_end = os.pipe()
    os.write(write_end, bytes(fcntl.fcntl(write_end, fcntl.F_GETPIPE_SZ)))
    settings = resolve({"namespace": f"t{os.getpid()}", "role": "teleop"})
    driver = supervisor.start("driver", settings, write_end)
    try:
        deadline_s = time.monotonic() + 30
        while not (found := stop_socket.drivers_in(settings.namespace)):
            assert time.monotonic() < deadline_s
            time.sleep(0.1)
        assert stop_socket.stop(found[0])  # which it logs
    finally:
        supervisor.end([driver])
        os.close(read_end)
        os.close(write_end)


def test_torch_is_whole_before_any_thread_runs_and_no_file_of_the_users_is_imported(ros, tmp_path):
    """scipy 1.17 looks into `sys.modules["torch"]` at every rotation, even while another thread is importing it."""
    (tmp_path / "site").mkdir()
    (tmp_path / "site/sitecustomize.py").write_text(WATCH_TORCH)
    (tmp_path / "work").mkdir()
    for name in ("queue", "runpy", "yaml"):
        (tmp_path / f"work/{name}.py").write_text("raise SystemExit('shadowed')")
    paths = [str(tmp_path / "site"), *filter(None, [os.environ.get("PYTHONPATH")])]
    environment = {"PYTHONPATH": os.pathsep.join(paths)}
    adp = [Path(sys.executable).with_name("adp"), "run"]
    with closing(Graph(tmp_path / "work", "duration:=0.5", environment=environment, command=adp)) as graph:
        assert graph.finish()[0] == 0
        assert "torch is imported on MainThread with 1 thread" in graph.log.read_text()


def test_a_dump_of_the_live_nodes_loads(launch, adp, tmp_path):
    graph = launch("duration:=60", "gate:=off", "max_speed_m_s:=0.05", "instruction:=yes", "record_frames:=no")
    dump = {}
    for node in ("driver", "camera", "inference", "console"):
        names = graph.ask(ListParameters, f"{node}/list_parameters").result.names
        values = graph.ask(GetParameters, f"{node}/get_parameters", names=names).values
        values = [parameter_value_to_python(value) for value in values]
        dump[f"/{graph.namespace}/{node}"] = {"ros__parameters": dict(zip(names, values, strict=True))}
    (tmp_path / "dump.yaml").write_text(yaml.safe_dump(dump))
    loaded = adp("settings", f"params_file:={tmp_path / 'dump.yaml'}")
    expected = {"gate": "off", "max_speed_m_s": 0.05, "instruction": "yes", "record_frames": False, "duration": 60}
    assert {name: loaded[name] for name in expected} == expected and loaded["namespace"] == f"/{graph.namespace}"
