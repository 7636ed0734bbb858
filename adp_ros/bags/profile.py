"""From a bag to a report: every topic's rate and, for our own graph, where each millisecond went."""

from array import array
from collections import defaultdict
from itertools import pairwise
from typing import Any

import numpy as np

from adp_ros.bags.reader import Bag
from adp_ros.bags.timeline import STAGE_ENDS, Timeline
from adp_ros.control.chunks import CHUNK_STEPS
from adp_ros.control.poses import Array
from adp_ros.control.tracking import TICK_S
from adp_ros.errors import AdpError, unknown
from adp_ros.ros import topics

LATE = 1.5  # periods


def profile(bag: Bag, namespace: str | None) -> tuple[dict[str, Any], Timeline | None]:
    times_ns: dict[str, array[int]] = defaultdict(lambda: array("q"))
    timelines: dict[str, Timeline] = defaultdict(Timeline)
    for message in bag:
        times_ns[message.topic].append(message.time_ns)
        graph, _, topic = message.topic.rpartition("/")
        if topics.RECORDED.get(topic) == message.kind:
            timelines[graph or "/"].add(topic, message)
    rates = {name: {"type": kind} | _rate(times_ns.pop(name, array("q"))) for name, kind in sorted(bag.topics.items())}
    report: dict[str, Any] = {"bag": str(bag.path), "notes": bag.notes, "topics": rates}
    ours = [name for name, timeline in timelines.items() if len(timeline.calls()["stamp_s"])]
    if not ours and namespace is None:
        return report, None
    namespace = choose_namespace(ours, namespace)
    return report | {"namespace": namespace} | _analyse(timelines[namespace]), timelines[namespace]


def choose_namespace(found: list[str], wanted: str | None) -> str:
    if wanted is None and len(found) > 1:
        raise AdpError(f"The bag holds several graphs. Choose one with --namespace: {', '.join(found)}.")
    if wanted is not None and f"/{wanted.strip('/')}" not in found:
        raise unknown("namespace", wanted, found or ["none, since the bag has no trace of ours"])
    return found[0] if wanted is None else f"/{wanted.strip('/')}"


def spread(values: Array) -> dict[str, float] | None:
    values = values[~np.isnan(values)]
    if not len(values):
        return None
    figures = [*np.percentile(values, [50, 90, 99, 100]), values.mean()]
    return dict(zip(("p50", "p90", "p99", "max", "mean"), map(float, figures), strict=True))


def stage_times_ms(calls: dict[str, Array]) -> Array:
    """(calls, stages). A row adds up to its frame's total, or holds a NaN."""
    return np.diff(np.column_stack([calls[stage] for stage in STAGE_ENDS]), axis=1, prepend=0)


def _rate(times_ns: "array[int]") -> dict[str, Any]:
    gaps_ms = np.diff(np.sort(np.frombuffer(times_ns, np.int64))) / 1e6
    if not gaps_ms.any():
        return {"count": len(times_ns), "rate_hz": 0.0, "jitter_ms": 0.0}
    return {"count": len(times_ns), "rate_hz": float(1e3 / gaps_ms.mean()), "jitter_ms": float(gaps_ms.std())}


def _analyse(timeline: Timeline) -> dict[str, Any]:
    calls = timeline.calls()
    stages_ms, total_ms, pruned = stage_times_ms(calls), calls["tick"], calls["pruned"] == 1
    whole = ~np.isnan(stages_ms).any(axis=1)
    latency = {
        name: {stage: spread(stages_ms[whole & chosen, i]) for i, stage in enumerate(STAGE_ENDS)}
        | {"total": spread(total_ms[whole & chosen])}
        for name, chosen in (("all", whole), ("full", ~pruned), ("pruned", pruned))
        if (whole & chosen).any()
    }
    return {
        "run": timeline.run,
        "calls": len(pruned),
        "frame_to_command_ms": spread(total_ms),
        "model_ms": spread(calls["model_ms"]),
        "overhead_ms": spread(total_ms - calls["model_ms"]),
        **(_network(stages_ms[whole]) if timeline.run.get("settings", {}).get("role") == "policy" else {}),
        "stages_ms": latency,
        "bottleneck": _bottleneck(latency.get("all")),
        **_loop(timeline, calls),
        "pruning": _pruning(calls, pruned),
    }


def _network(stages_ms: Array) -> dict[str, Any]:
    """The way there and back. Its sum is exact whatever the two clocks say."""
    both_ms = stages_ms[:, [stage.endswith("transport") for stage in STAGE_ENDS]].sum(axis=1)
    share = float(both_ms.sum() / stages_ms.sum()) if len(both_ms) else None
    return {"network_ms": spread(both_ms), "network_share": share}


def _bottleneck(stages: dict[str, Any] | None) -> str:
    if not stages:
        return "No frame can be followed to the arm: it never ran, or the `timing` topic was not recorded."
    name = max(STAGE_ENDS, key=lambda stage: stages[stage]["mean"])
    part_ms, total_ms = stages[name]["mean"], stages["total"]["mean"]
    share = part_ms / total_ms
    return f"The bottleneck is the {name} stage: {part_ms:.1f} of {total_ms:.1f} ms on average, or {share:.0%}."


def _loop(timeline: Timeline, calls: dict[str, Array]) -> dict[str, Any]:
    ticks_ms, frame_gaps_s = np.diff(timeline.ticks_s) * 1e3, np.diff(np.sort(timeline.frames_s))
    updates_ms = np.diff(calls["stamp_s"] * 1e3 + calls["chunk transport"])  # NaN across a stop
    replan_steps, late_chunks = timeline.run.get("settings", {}).get("replan_steps"), None
    if replan_steps and replan_steps < CHUNK_STEPS:  # the open loop waits for the model, and has no deadline
        late_chunks = int((updates_ms > LATE * 1e3 * replan_steps / timeline.run["rate_hz"]).sum())
    dropped = (
        int((frame_gaps_s / np.median(frame_gaps_s) - 1).round().clip(min=0).sum()) if frame_gaps_s.any() else None
    )

    began_s = min([calls["stamp_s"][0], *(state[0] for state in timeline.states[:1])])
    ended = (max([calls["stamp_s"][-1], *timeline.ticks_s[-1:]]), "", "")
    runs_s = [0.0]  # of the policy, from each start to the next stop or way home
    for (from_s, state, _), (to_s, _, _) in pairwise([*timeline.states, ended]):
        if state == "running" or (state == "waiting" and runs_s[-1]):
            runs_s[-1] += max(to_s - from_s, 0)
        elif runs_s[-1]:
            runs_s.append(0.0)
    task_time_s = float(np.mean([s for s in runs_s if s])) if any(runs_s) else None
    if successes := int(timeline.status.get("successes", 0)):  # the simulator knows when the task was done
        task_time_s = float(timeline.status["success_time_s"]) / successes
    return {
        "update_period_ms": spread(updates_ms),
        "command_jitter_ms": spread(np.abs(ticks_ms - TICK_S * 1e3)),
        "dropped_frames": dropped,
        "missed_deadlines": {"chunks": late_chunks, "ticks": int((ticks_ms > LATE * TICK_S * 1e3).sum())},
        "stops": [{"at_s": float(at_s - began_s), "reason": reason} for at_s, _, reason in timeline.states if reason],
        "task_time_s": task_time_s,
    }


def _pruning(calls: dict[str, Array], pruned: Array) -> dict[str, float | None]:
    time_saved = None
    if not pruned.all():
        full_ms = np.median(calls["model_ms"][~pruned])
        time_saved = (
            float(pruned.mean() * (1 - np.median(calls["model_ms"][pruned]) / full_ms)) if pruned.any() else 0.0
        )
    flops_saved = float(1 - calls["llm_gflops"].sum() / calls["full_llm_gflops"].sum())
    return {
        "pruned_share": float(pruned.mean()),
        "tokens_kept": float(calls["tokens"][pruned].mean()) if pruned.any() else None,
        "llm_flops_saved": None if np.isnan(flops_saved) else flops_saved,
        "model_time_saved": time_saved,
    }
