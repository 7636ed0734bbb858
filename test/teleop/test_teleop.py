"""Steering and collecting on the live graph."""

import os
import re
import resource
import signal
import time
from contextlib import closing

import numpy as np
import pytest
from common import ROOT
from diagnostic_msgs.msg import DiagnosticArray
from pad import Pad
from playwright.sync_api import expect
from station import Station
from std_msgs.msg import String

from adp_ros.bags.reader import Bag
from adp_ros.control.controller import STEER_LIFE_S
from adp_ros.datasets import episodes
from adp_ros.datasets.steps import read_dataset
from adp_ros.ros import decode, encode, topics
from adp_ros.teleop import devices

PATIENT = ("heartbeat_timeout_s:=1", "camera_timeout_s:=1")  # where a browser shares our cores
PAD = """window.pad = null; navigator.getGamepads = () => [null, window.pad];
window.hold = (axes, ...down) => window.pad =
    {mapping: "standard", axes, buttons: Array.from({length: 17}, (_, i) => ({pressed: down.includes(i)}))}"""

LATE = "keys => socket.send(JSON.stringify({at_s: Date.now() / 1000 - openedAt_s - 1, keys}))"  # by a second


def phase(graph, key="phase"):
    if "collection" not in graph.seen:
        graph.watch("collection", DiagnosticArray)
    return decode.report(graph.seen["collection"][-1])[key] if graph.seen["collection"] else None


def at_rest(graph):
    linear = graph.seen["commanded_twist"][-1].twist.linear
    return linear.x == linear.y == linear.z == 0


def test_the_script_records_survives_a_kill_and_a_full_disk_and_resumes(launch, adp, tmp_path):
    arguments, dataset = ("role:=teleop", "device:=script", "dataset:=my démos", "console:=off"), tmp_path / "my démos"
    graph = launch(*arguments)
    graph.until(lambda: phase(graph, "saved") == "1" and float(phase(graph, "length_s")) > 0.5)
    os.killpg(graph.process.pid, signal.SIGKILL)
    graph.until(lambda: not graph.pids())

    graph = launch(*arguments)
    graph.until(lambda: phase(graph) == "recording")
    resource.prlimit(graph.pids()["collector"], resource.RLIMIT_FSIZE, [20_000] * 2)
    assert graph.finish()[0] == 1 and "saved episodes are whole" in graph.log.read_text()
    assert "Traceback" not in graph.log.read_text()

    code, result = launch(*arguments, "episodes:=1").finish()
    assert (code, result["saved"], result["total"]) == (0, 1, 2)
    assert not [path for path in (dataset / ".open").iterdir() if path.is_dir()]
    about = [episodes.about(path) for path in episodes.saved(dataset)]
    assert [(a["seed"], a["outcome"], a["action_space"]["made_for"]) for a in about] == [
        (2**31 + i, "success", "sim") for i in range(2)
    ]
    rates_hz = {name: t["rate_hz"] for name, t in adp("profile", dataset / "episode_000001")["topics"].items()}
    expected_hz = dict.fromkeys([*topics.ARM_STREAMS, "action"], 100) | {topics.jpeg("scene"): 30, "episode": 0}
    assert {name.split("/", 2)[2]: hz for name, hz in rates_hz.items()} == pytest.approx(expected_hz, rel=0.15)
    for steps in read_dataset(dataset):
        assert steps.actions[0, 6] == steps.actions[-1, 6] == 1 and steps.actions[:, 6].min() == 0
        travel_m = steps.proprio[-1, :3] - steps.proprio[0, :3]
        assert np.abs(steps.actions[:-1, :3].sum(axis=0) / 10 - travel_m).max() < 0.05


def test_the_keyboard_and_a_browsers_gamepad(page, launch, tmp_path):
    graph = launch("role:=teleop", "dataset:=demos", "instruction:=wave", "episodes:=2", *PATIENT)
    page.add_init_script(PAD)
    page.goto(graph.console_url())
    expect(page.locator("#phase")).to_have_text("idle")
    graph.until(lambda: page.keyboard.press("Enter") or graph.wait(0.3) or phase(graph) == "armed")

    for leave in (lambda: page.keyboard.up("d"), lambda: page.evaluate("dispatchEvent(new Event('blur'))")):
        page.keyboard.down("d")
        graph.until(lambda: graph.moving() and graph.velocities_m_s()[-1, 0] > 0.03)
        leave()
        graph.until(lambda: at_rest(graph))
        page.keyboard.up("d")
    page.focus("#reset")  # which must not swallow the keys
    page.keyboard.down("a")
    page.keyboard.down("ShiftRight")
    slowly_m_s = pytest.approx([-0.1 * devices.SLOW_SHARE] * 3)
    graph.until(lambda: [message.twist.linear.x for message in graph.seen["commanded_twist"][-3:]] == slowly_m_s, 20)
    page.keyboard.up("a")
    page.keyboard.up("ShiftRight")
    graph.until(lambda: at_rest(graph))

    page.keyboard.down("Space")
    graph.until(lambda: graph.status("gripper") == "closed", 15)
    page.evaluate(LATE, ["Space"])
    expect(page.locator("#notices")).to_contain_text("Your input comes late")
    page.keyboard.up("Space")
    assert graph.status("gripper") == "closed"
    page.fill("#instruction", "")
    expect(page.locator("#keys-problem")).to_contain_text("while you type")
    since_s = time.time()
    page.keyboard.type("wave and wander", delay=20)  # typing is not steering
    page.keyboard.press("Enter")
    expect(page.locator("#recording-next")).to_contain_text("It keeps its own task, 'wave'")
    assert not graph.velocities_m_s(since_s).any()
    page.evaluate(LATE, ["Enter"])
    expect(page.locator("#count")).to_have_text("1 saved, 1 in all")
    assert episodes.about(tmp_path / "demos/episode_000000")["instruction"] == "wave"
    graph.until(lambda: graph.status("gripper") == "open")

    since_s, seed = time.time(), graph.status("seed")
    page.evaluate(LATE, ["KeyD", "Space"])
    assert graph.call("episode/save").message.startswith("Saved episode_000000")  # as a double click would
    graph.wait(0.2)
    assert not graph.velocities_m_s(since_s).any() and graph.status("gripper") == "open"
    assert graph.status("seed") == seed
    listeners = graph.node.get_subscriptions_info_by_topic(graph.node.resolve_topic_name("chunk"))
    assert {listener.node_name for listener in listeners} == {"probe", "console"}  # no stray policy can move it

    page.get_by_role("button", name="Redo").click()
    expect(page.locator("#count")).to_have_text("0 saved, 0 in all")
    assert len(list((tmp_path / "demos/withdrawn").iterdir())) == 1
    page.evaluate("hold([0, -1, 0, 0], 4)")
    graph.until(lambda: graph.moving() and graph.velocities_m_s()[-1, 1] > 0.03 and phase(graph) == "recording")
    page.evaluate("window.pad = null")
    graph.until(lambda: at_rest(graph))
    page.click("text=Save as failure")
    expect(page.locator("#note")).to_contain_text("Saved episode_000000 as a failure.")
    expect(page.locator("#progress")).to_have_text("This run: 0 of 2 succeeded, 1 failed.")

    page.click("#open-review")
    expect(page.locator(".episode")).to_have_count(2)
    page.click(".episode.withdrawn")
    page.click("#restore")
    page.click("#open-live")
    expect(page.locator("#counts tr")).to_have_text(["Tasksuccessesfailures", "wave and wander01", "wave10"])

    page.click("[data-call='episode/record']")
    page.keyboard.down("w")
    expect(page.locator("#phase")).to_have_text(re.compile(r"recording (0\.[5-9]|[1-9])"))
    graph.process.send_signal(signal.SIGINT)
    assert graph.finish()[1]["total"] == 3 and "episode_000002 as unfinished" in graph.log.read_text()
    assert "Traceback" not in graph.log.read_text() and "leaked" not in graph.log.read_text()

    graph = launch("role:=teleop", "dataset:=demos", "console:=0", *PATIENT)
    graph.until(lambda: phase(graph, "instruction") == "wave and wander")


def test_taking_over_a_real_arm_from_the_policy_records_a_correction(ros, make_rig, tmp_path):
    rig = make_rig("jaco2")
    with closing(Station(tmp_path, rig, "device:=gamepad", "device_topic:=pad", "dataset:=demos")) as station:
        pad, instructions = Pad(station), station.node.create_publisher(String, "instruction", 1)
        pad.hold(Pad.LEFT_SHOULDER, left=1.0)
        station.until(lambda: station.seen["chunk"] and phase(station))
        assert station.status("stop_reason") == "not_started" and not rig.twist.any()
        pad.tap(Pad.X)
        station.start()
        assert phase(station) == "armed"

        pad.hold(Pad.LEFT_SHOULDER, left=1.0)
        station.until(lambda: rig.twist[0] < -0.05 and abs(rig.twist[2]) < 0.02 and station.status() == "teleop")
        pad.message = None  # unplugged
        station.until(lambda: not rig.twist.any())
        since_s = time.time()
        station.wait(0.4)
        assert not station.velocities_m_s(since_s).any()  # the policy does not resume by itself

        station.camera = "silent"
        station.until(lambda: station.status("stop_reason") == "camera_silent" and phase(station) == "ended")
        assert not station.call("episode/record").success
        instructions.publish(String(data="the next task"))
        station.until(lambda: phase(station, "instruction") == "the next task")
        pad.tap(Pad.X)
        station.until(lambda: phase(station, "saved") == "1")
    about = episodes.about(tmp_path / "demos/episode_000000")
    assert (about["correction"], about["arm"], about["action_space"]["made_for"]) == (True, "jaco2", "real")
    assert about["instruction"] == "put the cube on the plate"
    (steps,) = read_dataset(tmp_path / "demos")
    assert steps.actions[:, 0].min() >= -0.1 - 1e-6  # what was wanted, without the compensation that the arm needs


def test_the_jacos_joystick_is_only_watched(ros, make_rig, tmp_path):
    rig = make_rig("jaco2")
    arguments = ("role:=teleop", "device:=joystick", "dataset:=demos", "instruction:=go", "episodes:=1")
    with closing(Station(tmp_path, rig, *arguments)) as station:
        station.until(lambda: phase(station) and station.call("start").success)
        station.call("stop")
        assert not station.call("recover").success
        station.wait(0.1)
        assert station.status() == "stopped" and station.call("start").success
        assert not station.call("home").success and station.call("episode/record").success
        station.until(lambda: phase(station) == "recording")
        for _ in range(50):
            with rig.lock:
                rig.world.step(np.array([0.1, 0, 0, 0, 0, 0]), None, 0.01)
            station.wait(0.02)
        assert station.call("episode/save").success and station.finish()[0] == 0
    assert rig.arm.pushed == 0
    assert not any(message.topic.endswith("/action") for message in Bag(tmp_path / "demos/episode_000000"))
    (steps,) = read_dataset(tmp_path / "demos")
    assert steps.actions[:, :3].sum(axis=0) / 10 == pytest.approx([0.045, 0, 0], abs=0.015)


def test_a_reading_that_was_made_long_ago_moves_nothing(launch):
    graph = launch("role:=teleop", "device:=gamepad", "device_topic:=pad", *PATIENT)
    pad, age_s = Pad(graph), [34]
    pad.hold(Pad.LEFT_SHOULDER, left=1.0)
    pad.message.header = encode.header(time.time() - age_s[0])
    graph.node.create_timer(0.005, lambda: setattr(pad.message, "header", encode.header(time.time() - age_s[0])))
    graph.until(lambda: "Ignoring the gamepad: 34." in graph.log.read_text())
    graph.wait(1.5)
    assert not graph.velocities_m_s().any()
    age_s[0] = 0
    graph.until(graph.moving)


def test_a_stall_neither_moves_the_arm_nor_toggles_the_gripper_nor_loses_a_button():
    def keys(*names):
        return devices.read("keyboard", [], [key in names for key in devices.KEYS])

    mapper = devices.ActionMapper(0.1, 0.5, 0)
    assert mapper.update(keys("Space"), gripper_open=True)[0][6] == 0
    assert mapper.update_late(keys("Space", "KeyD", "Enter")) == {"record"} and not mapper.held
    action, pressed = mapper.update(keys("Space", "Enter"), gripper_open=False)
    assert action[6] == 0 and not pressed
    mapper.update(keys(), False)
    assert not mapper.update_late(keys("Space"))
    assert mapper.update(keys("Space"), gripper_open=False)[0][6] == 1  # It is still held, so it acts once.


def test_the_documented_devices_speak_before_silence_counts_as_letting_go():
    page = (ROOT / "docs/teleop.md").read_text()
    assert 1 / float(re.search(r"autorepeat_rate:=([\d.]+)", page)[1]) < STEER_LIFE_S / 4 and "deadzone:=0.0" in page
    polls = int(re.search(r"static_count_threshold:=(\d+)", page)[1])  # of 1 ms each
    assert STEER_LIFE_S <= polls / 1000 < 0.2
