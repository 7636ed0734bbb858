"""What a profile counts, and what it concludes from two runs. The runs are made up, so the truth is known."""

import numpy as np
import pytest
from demos import make

from adp_ros.bags.reader import types
from adp_ros.bags.timeline import STAGE_ENDS
from adp_ros.bags.writer import BagWriter
from adp_ros.cli import profile
from adp_ros.intervals import newcombe_interval

LOADING_S = 19
CALLS = 200


def write_run(folder, total_ms=20, task_s=8.0, successes=10, seed=0):
    """After a restless start, 200 calls and 10 episodes. The arm stops at 15 s, and the first 75 calls are pruned."""
    writer, rng, messages = BagWriter(folder), np.random.default_rng(seed), []

    def put(topic, time_s, kind, *fields):
        time_ns = round((1e9 + time_s) * 1e6) * 1000
        header = make("std_msgs/Header", make("builtin_interfaces/Time", *divmod(time_ns, 10**9)), "")
        messages.append((time_ns, topic, make(kind, header, *fields)))

    def report(topic, node, time_s, **values):
        pairs = [make("diagnostic_msgs/KeyValue", key, str(value)) for key, value in values.items()]
        status = make("diagnostic_msgs/DiagnosticStatus", 0, node, "", "", pairs)
        put(topic, time_s, "diagnostic_msgs/DiagnosticArray", [status])

    for time_s in [*np.arange(-LOADING_S, 0, 0.5), *np.arange(0, 2, 0.01)]:
        zero = make("geometry_msgs/Vector3", 0, 0, 0)
        put("commanded_twist", time_s, "geometry_msgs/TwistStamped", make("geometry_msgs/Twist", zero, zero))
    report("status", "driver", -LOADING_S, state="waiting", stop_reason="")
    summed_s = 0.0
    for episode in range(1, 11):
        summed_s += rng.normal(task_s, 0.3) * (episode <= successes)
        counts = {"episodes": episode, "successes": min(episode, successes), "success_time_s": summed_s}
        report("status", "driver", episode, state="running", stop_reason="", **counts)
    report("status", "driver", 15, state="stopped", stop_reason="requested", **counts)
    for call in range(CALLS):
        values = {"camera": {}, "inference": {}, "driver": {}}
        ends_ms = np.linspace(1, rng.normal(total_ms, 1), len(STAGE_ENDS))
        for name, end_ms in zip(STAGE_ENDS.values(), ends_ms, strict=True):
            values[name.partition(".")[0]][name.partition(".")[2]] = end_ms
        values["inference"] |= {"model_ms": 5, "reason": "coarse", "pruned": str(call < 75).lower(), "tokens": 32}
        values["inference"] |= {"delta_m": 0.05}
        for node, of_node in values.items():
            report("trace" if node == "inference" else "timing", node, call / 10, **of_node)
    for time_ns, topic, message in sorted(messages, key=lambda item: item[0]):
        kind = message.__msgtype__
        writer.write(f"/adp/{topic}", kind, time_ns, bytes(types().serialize_cdr(message, kind)))
    writer.close()
    return folder


def test_neither_the_loading_nor_a_stopped_arm_counts(adp, tmp_path):
    report = adp("profile", write_run(tmp_path))
    assert report["stops"] == [{"at_s": pytest.approx(15), "reason": "requested"}]
    assert report["command_jitter_ms"]["max"] < 0.01 and report["missed_deadlines"]["ticks"] == 0
    ticks = report["topics"]["/adp/commanded_twist"]
    assert (ticks["count"], ticks["rate_hz"]) == (238, pytest.approx(100)) and ticks["jitter_ms"] < 0.01
    assert (report["calls"], report["pruning"]["pruned_share"]) == (CALLS, 0.5)
    assert (report["episodes"], report["successes"], report["task_time_s"]) == (10, 10, pytest.approx(8, abs=0.3))


def test_the_verdict_tells_a_real_change_from_chance(adp, tmp_path):
    before = write_run(tmp_path / "before")
    same = adp("profile", before, write_run(tmp_path / "same", successes=9, seed=1))
    assert {change["verdict"] for change in same["changes"].values()} == {"no clear difference"}
    changed = adp("profile", before, write_run(tmp_path / "changed", total_ms=15, task_s=9, successes=3, seed=1))
    assert changed["verdict"] == "B is better in frame to command. B is worse in task time and success."
    low, high = changed["changes"]["frame to command, ms"]["interval"]
    assert low < -5 < high < low + 1 and "95 % interval" in profile.describe(changed)


def test_newcombes_interval_is_the_published_one():
    """Example (a) of his 1998 paper."""
    assert newcombe_interval((48, 80), (56, 70)) == pytest.approx([0.0524, 0.3339], abs=1e-4)


@pytest.mark.slow
def test_the_page_fits_a_phone_and_no_legend_covers_a_plot(adp, tmp_path, page):
    runs = [write_run(tmp_path / ("long" * 20)), write_run(tmp_path / "slow", total_ms=80)]
    adp("profile", *runs, "--html", tmp_path / "two.html")
    page.set_viewport_size({"width": 360, "height": 700})
    page.goto((tmp_path / "two.html").as_uri())
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    for plot in page.locator("svg").all():
        legend = plot.locator("[id^=legend_]").bounding_box()
        boxes = [axes.bounding_box() for axes in plot.locator("[id^=axes_]").all()]
        assert len(boxes) == 2 and legend["y"] >= boxes[1]["y"] + boxes[1]["height"]
    latency = page.locator("svg").nth(1).locator("[id^=axes_]")
    ticks = [axes.locator("[id^=ytick_] text").all_text_contents() for axes in latency.all()]
    assert ticks[0] == ticks[1] and "80" in ticks[0]
