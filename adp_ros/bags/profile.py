"""From a bag to a report: every topic's rate and, for our own graph, where each millisecond went."""

from array import array
from bisect import bisect_left
from collections import defaultdict
from itertools import pairwise
from typing import Any

import numpy as np

from adp_ros.bags.rates import rate
from adp_ros.bags.reader import Bag
from adp_ros.bags.tables import PERCENTILES, Report
from adp_ros.bags.timeline import STAGE_ENDS, StateChange, Timeline
from adp_ros.control.chunks import CHUNK_STEPS
from adp_ros.control.poses import Array
from adp_ros.control.tracking import TICK_S
from adp_ros.errors import AdpError, unknown
from adp_ros.ros import topics

LATE_PERIODS = 1.5


def profile(bag: Bag, namespace: str | None) -> tuple[Report, Timeline | None]:
    """There is no timeline if the bag holds no graph of ours."""
    times_ns: dict[str, array[int]] = defaultdict(lambda: array("q"))
    timelines: dict[str, Timeline] = defaultdict(Timeline)
    for message in bag:
        times_ns[message.topic].append(message.time_ns)
        graph, _, topic = message.topic.rpartition("/")
        if topics.RECORDED.get(topic) == message.kind:
            timelines[graph or "/"].add(topic, message)
    rates = _rates(bag, times_ns)
    report: Report = {"bag": str(bag.path), "notes": bag.notes, "topics": rates}
    our_graphs = [name for name, timeline in timelines.items() if len(timeline.calls()["stamp_s"])]
    if not our_graphs and namespace is None:
        return report, None
    namespace = choose_namespace(our_graphs, namespace)
    timeline = timelines[namespace]
    return report | {"namespace": namespace} | _analyse(timeline), timeline


def choose_namespace(found: list[str], wanted: str | None) -> str:
    if wanted is None:
        if len(found) > 1:
            raise AdpError(f"The bag holds several graphs. Choose one with --namespace: {', '.join(found)}.")
        return found[0]
    namespace = "/" + wanted.strip("/")
    if namespace not in found:
        raise unknown("namespace", wanted, found or ["none, since the bag has no trace of ours"])
    return namespace


def spread(values: Array) -> dict[str, float] | None:
    """The percentiles and the mean of those that are not NaN."""
    values = values[~np.isnan(values)]
    if not len(values):
        return None
    percentiles = np.percentile(values, [50, 90, 99, 100]).tolist()
    return dict(zip(PERCENTILES, percentiles, strict=True)) | {"mean": float(values.mean())}


def stage_times_ms(calls: dict[str, Array]) -> Array:
    """(calls, stages). A row adds up to its frame's total, or holds a NaN."""
    ends_ms = np.column_stack([calls[stage] for stage in STAGE_ENDS])
    return np.diff(ends_ms, axis=1, prepend=0)


def _rates(bag: Bag, times_ns: dict[str, "array[int]"]) -> dict[str, Report]:
    """Rate and jitter leave out the time in which our model loaded, unless the topic fell silent after it."""
    of_traces = [times for name, times in times_ns.items() if name.endswith(f"/{topics.TRACE}")]
    first_call_ns = min((times[0] for times in of_traces), default=0)
    rates = {}
    for name, kind in sorted(bag.topics.items()):
        all_ns = times_ns[name]
        running_ns = all_ns[bisect_left(all_ns, first_call_ns) :]
        rates[name] = {"type": kind} | rate(running_ns if len(running_ns) > 1 else all_ns) | {"count": len(all_ns)}
    return rates


def _analyse(timeline: Timeline) -> Report:
    calls = timeline.calls()
    stages_ms = stage_times_ms(calls)
    total_ms = calls["tick"]  # the end of the last stage
    is_pruned = calls["pruned"] == 1
    is_complete = ~np.isnan(stages_ms).any(axis=1)
    stages_by_mode = {}
    for mode, is_of_mode in (("all", is_complete), ("full", ~is_pruned), ("pruned", is_pruned)):
        chosen = is_complete & is_of_mode
        if chosen.any():
            spreads = {stage: spread(stages_ms[chosen, column]) for column, stage in enumerate(STAGE_ENDS)}
            stages_by_mode[mode] = spreads | {"total": spread(total_ms[chosen])}

    report = {
        "run": timeline.run,
        "calls": len(is_pruned),
        "frame_to_command_ms": spread(total_ms),
        "model_ms": spread(calls["model_ms"]),
        "overhead_ms": spread(total_ms - calls["model_ms"]),
    }
    if timeline.run.get("settings", {}).get("role") == "policy":
        report |= _network(stages_ms[is_complete])
    report["stages_ms"] = stages_by_mode
    report["bottleneck"] = _bottleneck(stages_by_mode.get("all"))
    report |= _loop(timeline, calls)
    followed = timeline.followed(calls)
    report["pruning"] = _pruning({name: column[followed] for name, column in calls.items()}, is_pruned[followed])
    return report


def _network(stages_ms: Array) -> Report:
    """The way there and back. Its sum is exact whatever the two clocks say."""
    is_transport = [stage.endswith("transport") for stage in STAGE_ENDS]
    both_ways_ms = stages_ms[:, is_transport].sum(axis=1)
    share = float(both_ways_ms.sum() / stages_ms.sum()) if len(both_ways_ms) else None
    return {"network_ms": spread(both_ways_ms), "network_share": share}


def _bottleneck(stages: dict[str, Any] | None) -> str:
    if not stages:
        return "No frame can be followed to the arm: it never ran, or the `timing` topic was not recorded."
    name = max(STAGE_ENDS, key=lambda stage: stages[stage]["mean"])
    stage_ms = stages[name]["mean"]
    total_ms = stages["total"]["mean"]
    share = stage_ms / total_ms
    return f"The bottleneck is the {name} stage: {stage_ms:.1f} of {total_ms:.1f} ms on average, or {share:.0%}."


def _loop(timeline: Timeline, calls: dict[str, Array]) -> Report:
    """From the first call on. Before it the model loads, which keeps the cores busy while nothing moves."""
    first_call_s = calls["stamp_s"][0]
    ticks_s = np.array(timeline.ticks_s)
    frames_s = np.array(timeline.frames_s)
    tick_gaps_ms = np.diff(ticks_s[ticks_s >= first_call_s]) * 1e3
    task_times_s = find_task_times_s(timeline)
    update_gaps_ms = np.diff(calls["stamp_s"] * 1e3 + calls["chunk transport"])  # NaN across a stop
    late_ticks = int((tick_gaps_ms > LATE_PERIODS * TICK_S * 1e3).sum())
    return {
        "update_period_ms": spread(update_gaps_ms),
        "command_jitter_ms": spread(np.abs(tick_gaps_ms - TICK_S * 1e3)),
        "dropped_frames": _dropped_frames(frames_s[frames_s >= first_call_s]),
        "missed_deadlines": {"chunks": _late_chunks(timeline, update_gaps_ms), "ticks": late_ticks},
        "stops": _stops(timeline, first_call_s),
        "episodes": int(timeline.status["episodes"]) if "episodes" in timeline.status else None,
        "successes": int(timeline.status["successes"]) if "episodes" in timeline.status else None,
        "task_time_s": float(np.mean(task_times_s)) if task_times_s else None,
    }


def _dropped_frames(frames_s: Array) -> int | None:
    gaps_s = np.diff(np.sort(frames_s))
    if not gaps_s.any():
        return None
    missing_in_gap = (gaps_s / np.median(gaps_s) - 1).round().clip(min=0)
    return int(missing_in_gap.sum())


def _late_chunks(timeline: Timeline, update_gaps_ms: Array) -> int | None:
    replan_steps = timeline.run.get("settings", {}).get("replan_steps")
    if not replan_steps or replan_steps >= CHUNK_STEPS:  # the open loop waits for the model, and has no deadline
        return None
    deadline_ms = LATE_PERIODS * 1e3 * replan_steps / timeline.run["rate_hz"]
    return int((update_gaps_ms > deadline_ms).sum())


def _stops(timeline: Timeline, first_call_s: float) -> list[dict[str, Any]]:
    stops = [change for change in timeline.states if change.stop_reason]
    return [{"at_s": max(float(stop.time_s - first_call_s), 0.0), "reason": stop.stop_reason} for stop in stops]


def find_task_times_s(timeline: Timeline) -> list[float]:
    """The time to each success, if the simulator judged any. Else that from each start to the next stop or way home."""
    if timeline.success_times_s:
        return timeline.success_times_s
    last_call_s = timeline.calls()["stamp_s"][-1]
    ended_s = max(last_call_s, timeline.ticks_s[-1]) if timeline.ticks_s else last_call_s
    runs_s = []
    run_s = 0.0
    for change, following in pairwise([*timeline.states, StateChange(ended_s, "", "")]):
        if change.state == "running" or (change.state == "waiting" and run_s > 0):
            run_s += max(following.time_s - change.time_s, 0)
        elif run_s > 0:
            runs_s.append(run_s)
            run_s = 0.0
    if run_s > 0:
        runs_s.append(run_s)
    return runs_s


def _pruning(calls: dict[str, Array], is_pruned: Array) -> dict[str, float | None]:
    flops_saved = float(1 - calls["llm_gflops"].sum() / calls["full_llm_gflops"].sum())
    return {
        "pruned_share": float(is_pruned.mean()),
        "tokens_kept": float(calls["tokens"][is_pruned].mean()) if is_pruned.any() else None,
        "llm_flops_saved": None if np.isnan(flops_saved) else flops_saved,
        "model_time_saved": _model_time_saved(calls["model_ms"], is_pruned),
    }


def _model_time_saved(model_ms: Array, is_pruned: Array) -> float | None:
    if is_pruned.all():  # there is no full call to compare with
        return None
    if not is_pruned.any():
        return 0.0
    saved_when_pruned = 1 - np.median(model_ms[is_pruned]) / np.median(model_ms[~is_pruned])
    return float(is_pruned.mean() * saved_when_pruned)
