"""Look through a data set: its figures, a contact sheet, and which episodes look wrong."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Any

import numpy as np

from adp_ros.cameras.reference import FILE as REFERENCE_FILE
from adp_ros.control.action_space import ActionSpace
from adp_ros.datasets import reference, sheet
from adp_ros.datasets.catalogue import Catalogue, ListedEpisode
from adp_ros.datasets.demo import contradiction, disagreement
from adp_ros.datasets.labels import count_by_task
from adp_ros.datasets.sources import SHEET, progress
from adp_ros.datasets.summary import EpisodeReview, EpisodeSummary, ReviewCache, review_episode
from adp_ros.processes import background_pool, block_sigint

UNUSUAL_LENGTH_FACTOR = 2.5  # times the usual length, or that much less
MIN_PEERS = 3  # Fewer episodes of a task do not show what is usual.
RANGE_QUANTILES = {"min": 0, "q01": 0.01, "q99": 0.99, "max": 1}
MIN_EPISODES_PER_WORKER = 15  # Fewer are read before a process has started.

Summaries = dict[str, EpisodeSummary]  # by the episode's name


def review(catalogue: Catalogue, space: ActionSpace | None, sheet_path: Path | None) -> dict[str, Any]:
    """What `adp dataset info` prints."""
    listed = catalogue.episodes()
    reviews = review_all(catalogue, listed)
    summaries = {name: episode.summary for name, episode in reviews.items()}
    readable = {name: summary for name, summary in summaries.items() if summary.is_readable}
    usual_space = _usual_space(readable)
    wrong = what_looks_wrong(summaries)

    notes = list(catalogue.notes)
    if not reviews:
        notes.append("It holds no episode yet. Record some with `adp teleop`.")
    elif readable and usual_space is None:
        notes.append("To check idling and motion too, give --action-space.")
    elif space and usual_space and (how := contradiction(space, usual_space)):
        notes.append(f"It has its own action space, which was used, and yours differs: {how}.")
    if any(not summary.instruction.strip() for summary in readable.values()):
        notes.append("To give episodes an instruction: adp dataset relabel DIR --unlabelled --instruction '...'")
    if readable and catalogue.is_ours and not (catalogue.folder / REFERENCE_FILE).exists():
        with suppress(OSError):  # A data set may well be read-only.
            reference.keep(catalogue.folder)

    result = _figures([reviews[name] for name in readable], usual_space)
    result["list"] = [_entry(name, summary) for name, summary in readable.items()]
    result["withdrawn"] = [name for name, episode in listed.items() if episode.is_withdrawn]
    result["wrong"] = wrong
    result["contact_sheet"] = _draw(sheet_path or catalogue.folder / SHEET, reviews, wrong, notes) if readable else None
    result["notes"] = notes
    if reviews and not readable:
        result["error"] = "No episode can be read."
    return result


def review_all(catalogue: Catalogue, listed: dict[str, ListedEpisode]) -> dict[str, EpisodeReview]:
    """Of those that are not withdrawn. Only new and changed episodes are read."""
    with ExitStack() as stack:
        cache = stack.enter_context(closing(ReviewCache(catalogue.folder if catalogue.is_ours else None)))
        cache.keep_only({episode.key for episode in listed.values()})
        known = {name: cache.review(episode.key) for name, episode in listed.items() if not episode.is_withdrawn}
        unread = [listed[name] for name, found in known.items() if found is None]
        loaders = [episode.load for episode in unread]
        results: Iterator[EpisodeReview] = map(review_episode, loaders)
        workers = min(len(os.sched_getaffinity(0)), len(unread) // MIN_EPISODES_PER_WORKER)
        if workers > 1 and catalogue.is_ours:  # A LeRobot reader is too large to send to another process.
            pool = background_pool(workers)
            stack.callback(pool.shutdown, cancel_futures=True)
            with block_sigint():
                results = pool.map(review_episode, loaders)
        for episode in progress(unread, "Reading") if unread else []:
            found = next(results)
            cache.add(episode.key, found)
            known[episode.name] = found
    return {name: found for name, found in known.items() if found}


def what_looks_wrong(summaries: Summaries) -> dict[str, list[str]]:
    """The faults of each episode that has some, by itself and against the others."""
    faults = {name: list(summary.faults) for name, summary in summaries.items()}
    for name, fault in _odd_ones_out(summaries):
        faults[name].append(fault)
    return {name: found for name, found in faults.items() if found}


def _usual_space(summaries: Summaries) -> ActionSpace | None:
    """The action space that most episodes agree with."""
    counts = Counter(summary.space for summary in summaries.values() if summary.space)

    def agreeing(space: ActionSpace) -> int:
        return sum(count for other, count in counts.items() if not disagreement(space, other))

    return max(counts, key=agreeing, default=None)


def _odd_ones_out(summaries: Summaries) -> Iterator[tuple[str, str]]:
    """An episode's name, with what sets it apart from the others."""
    usual_space = _usual_space(summaries)
    by_instruction: dict[str, Summaries] = defaultdict(dict)
    for name, summary in summaries.items():
        if how := _space_fault(summary, usual_space):
            yield name, f"its action space is not the others' ({how}), which training refuses"
        if summary.outcome == "success" and not summary.correction:  # The rest show only part of the task.
            by_instruction[summary.instruction][name] = summary
    for peers in by_instruction.values():
        if len(peers) < MIN_PEERS:
            continue
        yield from _odd_lengths(peers)
        if usual_space:  # Otherwise the last value may not be a gripper.
            yield from _unused_grippers(peers)


def _space_fault(summary: EpisodeSummary, usual_space: ActionSpace | None) -> str:
    return disagreement(summary.space, usual_space) if summary.space and usual_space else ""


def _odd_lengths(peers: Summaries) -> Iterator[tuple[str, str]]:
    usual_steps = float(np.median([summary.busy_steps for summary in peers.values()]))
    for name, summary in peers.items():
        steps = summary.busy_steps
        if steps > usual_steps * UNUSUAL_LENGTH_FACTOR:
            yield name, f"far too long: {steps} steps, where {usual_steps:.0f} are usual"
        elif steps < usual_steps / UNUSUAL_LENGTH_FACTOR:
            yield name, f"far too short: {steps} steps, where {usual_steps:.0f} are usual"


def _unused_grippers(peers: Summaries) -> Iterator[tuple[str, str]]:
    never_grip = [name for name, summary in peers.items() if not summary.uses_gripper]
    if len(never_grip) < len(peers) / 2:
        for name in never_grip:
            yield name, "it never uses the gripper, and most others do"


def _figures(readable: list[EpisodeReview], usual_space: ActionSpace | None) -> dict[str, Any]:
    summaries = [episode.summary for episode in readable]
    fitting = [episode for episode in readable if not _space_fault(episode.summary, usual_space)]
    used = [episode for episode in fitting if episode.summary.is_trained_on]
    action_ranges = {}
    if used:
        quantiles = np.quantile(
            np.vstack([episode.actions for episode in used]), list(RANGE_QUANTILES.values()), axis=0
        )
        action_ranges = dict(zip(RANGE_QUANTILES, quantiles.tolist(), strict=True))
    idle_share = None
    if usual_space:
        idle_share = 1 - sum(each.busy_steps for each in summaries) / sum(each.all_steps for each in summaries)
    minutes = sum(summary.duration_s for summary in summaries) / 60
    megabytes = sum(summary.size_bytes for summary in summaries) / 1e6
    return {
        "episodes": len(used),
        "steps": sum(episode.summary.usable_steps for episode in used),
        "readable": len(readable),
        "minutes": minutes,
        "megabytes": megabytes,
        "megabytes_per_minute": megabytes / minutes if readable else None,
        "idle_share": idle_share,
        "gaps": sum(len(summary.gaps) for summary in summaries),
        "action_ranges": action_ranges,
        "action_space": usual_space.model_dump(mode="json") if usual_space else None,
        "instructions": dict(Counter(episode.summary.instruction for episode in used).most_common()),
        "tasks": count_by_task(summary.label for summary in summaries),
    }


def _entry(name: str, summary: EpisodeSummary) -> dict[str, Any]:
    return {
        "name": name,
        "instruction": summary.instruction,
        "outcome": summary.outcome,
        "correction": summary.correction,
        "duration_s": summary.duration_s,
        "steps": summary.usable_steps,
        "idle_share": 1 - summary.busy_steps / summary.all_steps if summary.space else None,
        "gaps": [gap._asdict() for gap in summary.gaps],
        "megabytes": summary.size_bytes / 1e6,
    }


def _draw(path: Path, reviews: dict[str, EpisodeReview], wrong: dict[str, list[str]], notes: list[str]) -> str | None:
    faulty_first = sorted(reviews, key=lambda name: name not in wrong)
    shown = set(faulty_first[: sheet.MAX_EPISODES])
    if len(shown) < len(reviews):
        notes.append(f"The contact sheet shows {len(shown)} episodes, chosen first from those that look wrong.")
    try:
        sheet.draw(path, [(name, wrong.get(name, []), reviews[name].strip) for name in reviews if name in shown])
    except OSError as error:  # A data set may well be read-only.
        notes.append(f"Cannot write the contact sheet {path} ({error.strerror}). Choose a place with --sheet.")
        return None
    return str(path)
