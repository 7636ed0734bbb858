"""How episodes went, simulated or real, and their summary with its confidence intervals."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy import stats

from adp_ros.intervals import wilson_interval

Summary = dict[str, Any]
HEADER = (
    "Setting",
    "n",
    "Success, %",
    "Change, points",
    "Time, s",
    "Change",
    "Pruned",
    "Dropped",
    "GFLOP/s",
    "Wall, s",
)


@dataclass(frozen=True)
class Outcome:
    setting: str  # stands for all that decides the episode but its task and seed
    task: str
    seed: int  # the same for the episodes that are paired
    outcome: str  # success, or what happened instead
    time_s: float
    calls: int
    pruned_calls: int
    dropped_calls: float  # the sum over calls of the share of visual tokens that was dropped
    llm_gflops: float
    wall_s: float
    reasons: dict[str, int]
    code: dict[str, str] = field(default_factory=dict)  # which gate, pruning method and task ran; format 1 has none
    reaction_s: float | None = None  # to a moved object; formats 1 and 2 have none

    @property
    def key(self) -> tuple[str, str, int]:
        return self.setting, self.task, self.seed

    @property
    def succeeded(self) -> bool:
        return self.outcome == "success"


def summarise(outcomes: list[Outcome], baseline: list[Outcome] | None = None) -> Summary:
    """With a baseline, also the change over the same tasks and seeds. Intervals are 95 %."""
    success_times_s = [episode.time_s for episode in outcomes if episode.succeeded]
    reactions_s = [episode.reaction_s for episode in outcomes if episode.reaction_s is not None]
    calls = max(sum(episode.calls for episode in outcomes), 1)
    llm_gflops = sum(episode.llm_gflops for episode in outcomes)
    total_s = sum(episode.time_s for episode in outcomes)
    reasons: Counter[str] = Counter()
    successes_by_task: dict[str, list[bool]] = {}
    failures = {}
    for episode in outcomes:
        reasons.update(episode.reasons)
        successes_by_task.setdefault(episode.task, []).append(episode.succeeded)
        if not episode.succeeded:
            failures[f"{episode.task} {episode.seed}"] = episode.outcome
    summary = {
        "episodes": len(outcomes),
        "success_rate": len(success_times_s) / len(outcomes),
        "success_interval": wilson_interval(len(success_times_s), len(outcomes)),
        "tasks": {task: float(np.mean(successes)) for task, successes in successes_by_task.items()},
        "task_time_s": float(np.mean(success_times_s)) if success_times_s else None,
        "reaction_s": float(np.median(reactions_s)) if reactions_s else None,
        "pruned_share": sum(episode.pruned_calls for episode in outcomes) / calls,
        "dropped_token_share": sum(episode.dropped_calls for episode in outcomes) / calls,
        "llm_gflops": llm_gflops / calls,
        "llm_gflop_s": llm_gflops / max(total_s, 1e-9),
        "simulated_s": total_s,
        "episode_wall_s": float(np.mean([episode.wall_s for episode in outcomes])),
        "reasons": dict(reasons.most_common()),
        "failures": failures,
        "code": outcomes[-1].code,
    }
    return summary | _paired_change(outcomes, baseline or [])


def _paired_change(outcomes: list[Outcome], baseline: list[Outcome]) -> Summary:
    partners = {(episode.task, episode.seed): episode for episode in baseline}
    pairs = 0
    gained = 0
    lost = 0
    time_s = 0.0  # this and the next are over the pairs in which both succeeded
    baseline_time_s = 0.0
    for episode in outcomes:
        partner = partners.get((episode.task, episode.seed))
        if partner is None:
            continue
        pairs += 1
        if episode.succeeded and partner.succeeded:
            time_s += episode.time_s
            baseline_time_s += partner.time_s
        elif episode.succeeded:
            gained += 1
        elif partner.succeeded:
            lost += 1
    if not pairs:
        return {}
    return {
        "success_change": (gained - lost) / pairs,
        "success_change_interval": _bonett_price_interval(gained, lost, pairs),
        "time_change": time_s / baseline_time_s - 1 if baseline_time_s else None,
    }


def _bonett_price_interval(gained: int, lost: int, pairs: int) -> list[float]:
    """For a paired difference of two rates. Unlike Wald's, it holds when few pairs differ, or none."""
    gained_share = (gained + 1) / (pairs + 2)
    lost_share = (lost + 1) / (pairs + 2)
    change = gained_share - lost_share
    margin = float(stats.norm.ppf(0.975) * np.sqrt((gained_share + lost_share - change**2) / (pairs + 2)))
    return [max(change - margin, -1.0), min(change + margin, 1.0)]


def table(summaries: dict[str, Summary]) -> list[list[str]]:
    """A header, and a row for each summary."""
    return [list(HEADER), *(_row(name, summary) for name, summary in summaries.items())]


def _row(name: str, summary: Summary) -> list[str]:
    low, high = summary["success_interval"]
    success_change = ""
    if "success_change" in summary:
        worst, best = summary["success_change_interval"]
        success_change = f"{100 * summary['success_change']:+.1f} ({100 * worst:+.1f} to {100 * best:+.1f})"
    return [
        name,
        str(summary["episodes"]),
        f"{100 * summary['success_rate']:.1f} ({100 * low:.0f}-{100 * high:.0f})",
        success_change,
        "" if summary["task_time_s"] is None else f"{summary['task_time_s']:.1f}",
        "" if summary.get("time_change") is None else f"{summary['time_change']:+.0%}",
        f"{summary['pruned_share']:.0%}",
        f"{summary['dropped_token_share']:.0%}",
        f"{summary['llm_gflop_s']:.3g}",
        f"{summary['episode_wall_s']:.1f}",
    ]
