"""Known delays in each stage of the real nodes, over real DDS, come out of the report again.

The nodes share this process and a clock that only the delays advance, so the machine's own speed plays no part.
"""

import time
from contextlib import ExitStack

import pytest
import rclpy
from rclpy.executors import SingleThreadedExecutor

from adp_ros.arms.sim import SimArm
from adp_ros.bags.writer import BagWriter
from adp_ros.control.action_space import ActionSpace
from adp_ros.control.history import History
from adp_ros.control.watchdog import WATCHED_NODES
from adp_ros.nodes.camera import Camera
from adp_ros.nodes.driver import Driver
from adp_ros.nodes.inference import Inference
from adp_ros.policy import policy
from adp_ros.policy.engine import Runner
from adp_ros.policy.model import Model
from adp_ros.ros import launching, topics
from adp_ros.ros.node import GraphNode
from adp_ros.ros.ticker import Ticker
from adp_ros.settings import resolve
from adp_ros.sim.camera import SimCamera

DELAYS_MS = {
    "camera": (SimCamera, "render", 5),
    "frame transport": (Inference, "_on_image", 3),
    "planning": (History, "window", 7),
    "preprocessing": (policy, "jpeg_step", 9),
    "vision": (Model, "encode_images", 17),
    "scoring": (Runner, "pruning_call", 2),  # full calls reach this too, and never `select`
    "llm": (Model, "run_llm", 23),
    "packing": (ActionSpace, "to_base_twists", 11),
    "chunk transport": (Driver, "_on_chunk", 4),
    "tick": (SimArm, "send", 6),
}


def test_each_delay_is_found_in_its_own_stage(adp, tmp_path, monkeypatch):
    from diagnostic_msgs.msg import DiagnosticArray

    elapsed_s, real_s = [0.0], time.monotonic
    for name, start_s in (("time", 1.8e9), ("monotonic", 50.0), ("perf_counter", 7.0)):
        monkeypatch.setattr(time, name, lambda start_s=start_s: start_s + elapsed_s[0])

    def delayed(function, ms):
        def call(*arguments):
            elapsed_s[0] += ms / 1e3 * (not quiet[0])
            return function(*arguments)

        return call

    quiet = [True]
    for owner, name, ms in DELAYS_MS.values():
        monkeypatch.setattr(owner, name, delayed(getattr(owner, name), ms))
    monkeypatch.setattr(GraphNode, "every", lambda *_: None)  # we tick by hand
    monkeypatch.setattr(Ticker, "tick_now", lambda _: None)
    for name, value in launching.environment(resolve({})).items():
        monkeypatch.setenv(name, value)

    with ExitStack() as stack:
        rclpy.init(args=["--ros-args", "-r", f"__ns:=/lab/stages{id(stack)}"])
        stack.callback(rclpy.shutdown)
        bag, executor, seen = BagWriter(tmp_path), SingleThreadedExecutor(), []
        probe, camera, inference, driver = nodes = rclpy.create_node("probe"), Camera(), Inference(), Driver()
        for node in nodes:
            executor.add_node(node)
            stack.callback(node.destroy_node)
        stack.callback(camera._sim.close)
        stack.callback(camera.close)
        for topic in (topics.TRACE, topics.TIMING):
            name, kind = probe.resolve_topic_name(topic), topics.RECORDED[topic]
            store = lambda cdr, name=name, kind=kind: seen.append(bag.write(name, kind, 1, cdr))  # noqa: E731
            probe.create_subscription(DiagnosticArray, topic, store, 10, raw=True)

        def spin_until(condition):
            deadline_s = real_s() + 30
            while not condition():
                assert real_s() < deadline_s and not inference.failure
                executor.spin_once(timeout_sec=0)

        spin_until(lambda: camera._jpegs["scene"].get_subscription_count() and inference._views)
        settled_s = real_s() + 0.5
        spin_until(lambda: real_s() > settled_s)
        for frame in range(1, 6):
            elapsed_s[0], quiet[0] = frame * 0.1, True
            for node in WATCHED_NODES:
                driver._controller.watchdog.heartbeat(node)
            driver._workcell._frames.next_s = 0
            driver._tick()  # which sends the scene to the camera node
            quiet[0] = False
            spin_until(lambda: driver._unplayed)
            driver._workcell._frames.next_s = 1e9
            driver._tick()
            spin_until(lambda frame=frame: len(seen) == 3 * frame)
        bag.close()

    monkeypatch.undo()
    report = adp("profile", tmp_path)
    stages_ms = {stage: figures["p50"] for stage, figures in report["stages_ms"]["all"].items()}
    expected_ms = {stage: ms for stage, (_, _, ms) in DELAYS_MS.items()}
    assert stages_ms == pytest.approx(expected_ms | {"total": sum(expected_ms.values())}, abs=0.01)
    assert report["frame_to_command_ms"]["p99"] == pytest.approx(87, abs=0.01)
    assert report["model_ms"]["p50"] == pytest.approx(9 + 17 + 2 + 23, abs=0.01)
    assert "the llm stage: 23.0 of 87.0 ms" in report["bottleneck"] and report["namespace"].startswith("/lab/")
