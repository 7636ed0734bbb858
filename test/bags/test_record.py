"""Record the live graph, then profile and replay what was stored."""

import json
import os
import re
import resource
import shutil
import signal
import time
from contextlib import closing
from importlib import import_module

import pytest
from common import ROOT
from live import Graph
from rosbags.rosbag2 import Writer

from adp_ros.bags.reader import Bag, types
from adp_ros.bags.writer import BagWriter
from adp_ros.cli.main import main
from adp_ros.files import BUNDLED_POLICY
from adp_ros.ros import topics
from adp_ros.ros.node import LATCHED

OURS = ("calls", "frame_to_command_ms", "model_ms", "stages_ms", "pruning", "bottleneck", "run", "task_time_s")


@pytest.fixture(scope="module")
def bags(ros, tmp_path_factory):
    """One episode, by `record:=`, and as Humble's `ros2 bag record` would store it: sqlite3, with raw frames."""
    folder = tmp_path_factory.mktemp("bags")
    shutil.copytree(BUNDLED_POLICY, folder / "policy")
    graph = Graph(folder, "record:=<b>ours é", "checkpoint:=policy", "gate:=paper")
    with closing(graph), Writer(folder / "plain", version=8) as writer:
        for topic, kind in (topics.RECORDED | {topics.image("scene"): "sensor_msgs/msg/Image"}).items():
            connection = writer.add_connection(graph.node.resolve_topic_name(topic), kind, typestore=types())
            message_class = getattr(import_module(kind.rpartition("/")[0].replace("/", ".")), kind.rpartition("/")[2])
            store = lambda cdr, connection=connection: writer.write(connection, time.time_ns(), cdr)  # noqa: E731
            graph.node.create_subscription(message_class, topic, store, LATCHED if topic == "run" else 200, raw=True)
        assert graph.finish()[0] == 0
    yield folder / "<b>ours é", folder / "plain"
    shutil.rmtree(folder)


def test_the_report_adds_up_and_is_the_same_from_a_plain_bag(adp, bags):
    ours, plain = (adp("profile", bag) for bag in bags)
    assert {key: ours[key] for key in OURS} == {key: plain[key] for key in OURS} and not ours["notes"]
    assert ours["topics"][f"{ours['namespace']}/chunk"]["rate_hz"] == pytest.approx(10, rel=0.1)
    for mode in ("full", "pruned"):
        *stages_ms, total_ms = (stage["mean"] for stage in ours["stages_ms"][mode].values())
        assert sum(stages_ms) == pytest.approx(total_ms) and min(stages_ms) >= 0
    pruning = ours["pruning"]
    assert pruning["tokens_kept"] == 32 and 0.2 < pruning["llm_flops_saved"] / pruning["pruned_share"] < 0.35
    assert ours["run"]["settings"]["gate"] == "paper" and len(ours["run"]["fingerprint"]) == 16
    assert [stop["reason"] for stop in ours["stops"]] == ["shutdown"] and 5 < ours["task_time_s"] < 30


def test_tables_page_comparison_and_budget(bags, tmp_path, capsys):
    assert main(["profile", str(bags[0]), "--html", str(tmp_path / "one.HTML"), "--budget", "calls=1e6"]) == 0
    printed, page = capsys.readouterr().out, (tmp_path / "one.HTML").read_text()
    assert all(
        words in printed and words in page
        for words in ("The bottleneck is", "Stage, ms", "pruned p50", "LLM FLOPs saved")
    )
    assert "&lt;b&gt;ours" in page and "<b>" not in page and "coarse" in page
    assert not re.search(r"<script|<link|(src|href)=\"(?!#)", page)
    assert main(["profile", *map(str, bags), "--html", str(tmp_path / "two.html"), "--budget", "model_ms.p50=0"]) == 1
    printed = capsys.readouterr().out
    assert "B - A" in printed and "over its budget of 0" in printed
    assert (tmp_path / "two.html").read_text().count("<svg") == 4
    assert main(["profile", str(bags[0]), "--budget", "model_ms.p98=1"]) == 2
    assert "Did you mean 'model_ms.p9" in capsys.readouterr().err


def test_gaps_are_counted_and_two_graphs_need_a_choice(adp, bags, tmp_path, capsys):
    messages, writer = list(Bag(bags[0])), BagWriter(tmp_path)
    before = adp("profile", bags[0])
    traces = [m.stamp_s() for m in messages if m.topic.endswith("/trace")]
    for message in messages:
        writer.write(*message)
        name = message.topic.rpartition("/")[2]
        if name in ("run", "status") or not traces[20] - 0.005 < message.stamp_s() < traces[23] - 0.005:
            writer.write(f"/{name}", *message[1:])
    writer.close()
    assert main(["profile", str(tmp_path)]) == 2 and "several graphs" in capsys.readouterr().err
    after = adp("profile", tmp_path, "--namespace", "/")
    assert after["dropped_frames"] - before["dropped_frames"] == pytest.approx(9, abs=2)
    assert after["missed_deadlines"]["chunks"] >= 1 and after["missed_deadlines"]["ticks"] >= 1
    assert after["update_period_ms"]["max"] > 350 and after["calls"] == before["calls"] - 3


def test_a_replay_waits_for_what_a_busy_recorder_stored_late(adp, bags, tmp_path):
    writer, delays_ns = BagWriter(tmp_path), {"compressed": 4 * 10**9, "measured_pose": 2 * 10**9}
    late = [m._replace(time_ns=m.time_ns + delays_ns.get(m.topic.rpartition("/")[2], 0)) for m in Bag(bags[0])]
    for message in sorted(late, key=lambda message: message.time_ns):
        writer.write(*message)
    writer.close()
    result = adp("replay", tmp_path)
    assert result["skipped"] == 0 and result["max_difference"] < 1e-9


def test_a_replay_repeats_the_chunks_until_something_is_changed(adp, bags, capsys):
    for bag in bags:
        same = adp("replay", bag)
        assert same["max_difference"] < 1e-9 and same["skipped"] == 0 and same["calls"] > 50
        assert same["replayed"].items() < same["recorded"].items()  # the time too, which is not the live one
    fewer, never = adp("replay", bags[0], "--keep", 0.25), adp("replay", bags[0], "gate:=off")
    assert same["recorded"]["pruned_share"] == adp("profile", bags[0])["pruning"]["pruned_share"]
    assert fewer["replayed"]["llm_gflops"] < same["recorded"]["llm_gflops"] < never["replayed"]["llm_gflops"]
    assert fewer["linear_change_m_s"]["max"] > 1e-3 and never["replayed"]["pruned_share"] == 0

    statistics = bags[0].parent / "policy/dataset_statistics.json"
    statistics.write_text(json.dumps(json.loads(statistics.read_text())))
    assert main(["replay", str(bags[0])]) == 2 and "checkpoint has changed" in capsys.readouterr().err
    assert main(["replay", str(bags[0]), "--checkpoint", str(statistics.parent)]) == 0
    printed = capsys.readouterr().out
    assert "differs in 0.0% of steps" in printed and "times cannot be compared" in printed


def test_two_views_and_reuse_replay_too(adp, launch, micro, tmp_path):
    space = (BUNDLED_POLICY / "action_space.yaml").read_text().replace("- scene", "- scene\n- wrist")
    (micro / "action_space.yaml").write_text(space)
    launch(f"checkpoint:={micro}", "record:=bag", "duration:=1.5", "pruning:=reuse").finish()
    result = adp("replay", tmp_path / "bag")
    assert result["max_difference"] < 1e-9 and result["calls"] > 10
    assert 0.5 < result["recorded"]["pruned_share"] == result["replayed"]["pruned_share"] < 0.95


@pytest.mark.parametrize("ending", ["kill -9", "full disk"])
def test_a_bad_ending_costs_under_a_second(adp, launch, tmp_path, capsys, ending):
    graph = launch("record:=bag", "record_frames:=false", "duration:=60")
    graph.until(lambda: len(graph.seen["chunk"]) > 15)
    pid, ended_s = graph.pids()["recorder"], time.time()
    if ending == "kill -9":
        os.killpg(graph.process.pid, signal.SIGKILL)
    else:
        resource.prlimit(pid, resource.RLIMIT_FSIZE, [(tmp_path / "bag/bag_0.mcap").stat().st_size + 100] * 2)
        assert graph.finish()[0] == 1 and "Cannot write the bag" in graph.log.read_text()
        assert "Traceback" not in graph.log.read_text()
    assert max(message.time_ns for message in Bag(tmp_path / "bag")) / 1e9 > ended_s - 1
    report = adp("profile", tmp_path / "bag")
    assert report["calls"] > 5 and "cut off" in report["notes"][0]
    assert main(["replay", str(tmp_path / "bag")]) == 2 and "record_frames:=true" in capsys.readouterr().err


def test_the_documented_ros2_bag_line_takes_what_we_record():
    (pattern,) = re.findall(r"ros2 bag record .*-e '(.*)'", (ROOT / "docs/profiling.md").read_text())
    assert all(re.fullmatch(pattern, f"/adp/{topic}") for topic in [*topics.RECORDED, topics.jpeg("wrist")])
