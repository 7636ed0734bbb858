"""Whether run B is better than run A, or the difference may be chance."""

from typing import Any

import numpy as np

from adp_ros.bags.profile import find_task_times_s
from adp_ros.bags.tables import Report
from adp_ros.bags.timeline import Timeline
from adp_ros.intervals import newcombe_interval, welch_interval

BLOCK_CALLS = 20  # calls that follow one another are alike, so each block's mean counts as one measurement
UNCLEAR = "no clear difference"

Change = dict[str, Any]


def compare(a: tuple[Report, Timeline | None], b: tuple[Report, Timeline | None]) -> dict[str, Any]:
    """Each change from A to B with its 95 % interval, and a verdict in a sentence."""
    report_a, timeline_a = a
    report_b, timeline_b = b
    if timeline_a is None or timeline_b is None:
        return {"changes": {}, "verdict": "Only the topics' rates can be compared, since a bag has no trace of ours."}
    changes = {
        "frame to command, ms": _change_of_time(_block_means_ms(timeline_a), _block_means_ms(timeline_b)),
        "task time, s": _change_of_time(_finished_times_s(timeline_a), _finished_times_s(timeline_b)),
        "success, %": _change_of_success(report_a, report_b),
    }
    found = {name: change for name, change in changes.items() if change}
    return {"changes": found, "verdict": _verdict(found)}


def _block_means_ms(timeline: Timeline) -> list[float]:
    total_ms = timeline.calls()["tick"]
    total_ms = total_ms[~np.isnan(total_ms)]
    if not len(total_ms):
        return []
    blocks = np.array_split(total_ms, max(len(total_ms) // BLOCK_CALLS, 1))
    return [float(block.mean()) for block in blocks]


def _finished_times_s(timeline: Timeline) -> list[float]:
    """In the simulator only successes count, or a run that ended early would look quick."""
    return timeline.success_times_s if "episodes" in timeline.status else find_task_times_s(timeline)


def _change_of_time(of_a: list[float], of_b: list[float]) -> Change | None:
    if not of_a or not of_b:
        return None
    interval = welch_interval(of_a, of_b)
    return _change(float(np.mean(of_a)), float(np.mean(of_b)), interval, more_is_better=False)


def _change_of_success(a: Report, b: Report) -> Change | None:
    if not a["episodes"] or not b["episodes"]:
        return None
    low, high = newcombe_interval((a["successes"], a["episodes"]), (b["successes"], b["episodes"]))
    percent_a = 100 * a["successes"] / a["episodes"]
    percent_b = 100 * b["successes"] / b["episodes"]
    return _change(percent_a, percent_b, [100 * low, 100 * high], more_is_better=True)


def _change(a: float, b: float, interval: list[float] | None, more_is_better: bool) -> Change:
    if interval is not None and not np.isfinite(interval).all():  # values that never vary have none
        interval = None
    if interval is None or interval[0] <= 0 <= interval[1]:
        verdict = UNCLEAR
    elif (b > a) == more_is_better:
        verdict = "better"
    else:
        verdict = "worse"
    return {"a": a, "b": b, "interval": interval, "verdict": verdict}


def _verdict(changes: dict[str, Change]) -> str:
    names_by_verdict: dict[str, list[str]] = {}
    for label, change in changes.items():
        names_by_verdict.setdefault(change["verdict"], []).append(label.partition(",")[0])
    sentences = []
    for verdict in ("better", "worse"):
        if verdict in names_by_verdict:
            sentences.append(f"B is {verdict} in {' and '.join(names_by_verdict[verdict])}.")
    if UNCLEAR in names_by_verdict:
        names = " or ".join(names_by_verdict[UNCLEAR])
        sentences.append(f"These runs show no clear difference in {names}. Longer ones narrow the intervals.")
    if "success, %" not in changes:
        sentences.append("Success is unknown, since a bag has no judged episode. `adp trials` scores a real arm.")
    return " ".join(sentences)
