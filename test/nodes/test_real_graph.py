"""The whole graph on the real arms' back ends. measure_safety.py times what this file only checks."""

from contextlib import ExitStack, closing

import numpy as np
import psutil
import pytest
from rcl_interfaces.srv import GetParameters
from station import FAULTS, Station
from std_srvs.srv import Trigger

from adp_ros.control.poses import difference
from adp_ros.ros.decode import report
from adp_ros.settings import SPECS
from adp_ros.sim.world import START_POSE


@pytest.fixture
def station(ros, make_rig, tmp_path):
    with ExitStack() as stack:
        yield lambda kind, *arguments: stack.enter_context(closing(Station(tmp_path, make_rig(kind), *arguments)))


def test_a_jaco2_waits_for_start_does_the_task_and_streams_home(station):
    graph = station("jaco2")
    graph.until(lambda: len(graph.seen["chunk"]) > 3)
    assert graph.status("stop_reason") == "not_started" and not graph.call("home").success
    assert (graph.rig.arm.pushed, graph.rig.arm.control_on) == (0, 0)
    graph.start()
    graph.until(graph.succeeded, 40)
    graph.call("stop")
    graph.until(lambda: graph.status() == "stopped")
    graph.seen["status"].clear()
    assert graph.call("recover").success
    graph.until(lambda: graph.status() == "home")
    assert {report(status)["state"] for status in graph.seen["status"]} <= {"stopped", "homing", "home"}
    assert np.abs(difference(graph.rig.state().pose, START_POSE)).max() < 0.02 and graph.rig.arm.home_calls == 0


def test_each_fault_latches_a_named_stop_until_start(station):
    graph = station("jaco2")
    for name, (reason, _, _) in FAULTS.items():
        if reason and name not in ("SDK crashes", "arm unplugged", "camera flooded, then stop"):  # see test_arms.py
            graph.suffer(name)
            moved_s = graph.rig.moved_s
            graph.wait(0.4)
            # A driver that wakes up names whichever of the two it sees first.
            reasons = [reason, "stale_chunk"] if name == "driver frozen" else [reason]
            assert graph.status("stop_reason") in reasons and graph.rig.moved_s == moved_s, name
            assert not graph.rig.twist.any() and not graph.velocities_m_s()[-1].any(), name


def test_a_stop_wins_over_starts_that_wait_with_it(station):
    graph = station("jaco2")
    graph.start()
    graph.call("stop")
    driver = psutil.Process(graph.pids()["driver"])
    driver.suspend()
    replies = [graph.clients[name].call_async(Trigger.Request()) for name in ("start", "recover", "start", "stop")]
    graph.wait(0.1)
    driver.resume()
    graph.until(replies[-1].done)
    graph.wait(0.6)
    assert graph.status() == "stopped" and not graph.rig.twist.any()


def test_a_gen3_hides_its_password_and_stops_when_the_driver_is_killed(station):
    graph = station("kortex")
    client = graph.node.create_client(GetParameters, "driver/get_parameters")
    graph.until(client.service_is_ready)
    reply = client.call_async(GetParameters.Request(names=list(SPECS)))
    graph.until(reply.done)
    driver = psutil.Process(graph.pids()["driver"])
    graph.start()  # first: a double that answers late while the graph comes up costs the link, and its SDK process
    (sdk_process,) = driver.children()
    public = str([reply.result(), sdk_process.cmdline(), graph.seen["status"]])
    graph.suffer("driver killed")
    assert not graph.rig.twist.any() and (not sdk_process.is_running() or sdk_process.status() == "zombie")
    assert "127.0.0.1" in public and graph.rig.PASSWORD not in public + graph.log.read_text()


def test_a_dry_run_shows_commands_and_sends_none(station):
    graph = station("jaco2", "dry_run:=true", "checkpoint:=", "duration:=1.5")
    assert graph.finish()[0] == 0
    assert graph.velocities_m_s().any() and "Would send" in graph.log.read_text()
    assert (graph.rig.arm.pushed, graph.rig.arm.control_on) == (0, 0)
