"""How fast can it safely run? Each method, keep and precision, beside the unpruned answers."""

from dataclasses import replace
from typing import Any

import numpy as np

from adp_ros.bags.side_by_side import Answers
from adp_ros.control.gate.driver import HALF_OPEN
from adp_ros.control.poses import Array
from adp_ros.evaluation.check.distance import Ruler, gripper_mistakes, linear_mm_s
from adp_ros.evaluation.check.quality import Quality, is_useful
from adp_ros.plugins import PRUNING_METHODS
from adp_ros.settings import Settings
from adp_ros.settings.schema import GATE_OPTIONS, REUSE_KEEP

KEEPS = {"adp": (0.75, 0.5, 0.25), "adp_in_place": (0.5, 0.25), "reuse": (0.5, 0.25, 0.125)}
OTHER_DTYPE_KEEPS = {"adp": (0.5,), "reuse": (REUSE_KEEP,)}
OWN_METHOD_KEEPS = (0.5, 0.25)
# docs/check.md shows how these limits fared in closed loop.
SHARE_OF_OWN_ERROR = 1 / 6
SHARE_OF_CONSTANT_ERROR = 0.1  # so that a poor policy does not excuse any damage
MIN_SPEED_UP = 1.03  # less is not worth any deviation
FOLDS = 8  # a row is faster only if it wins in each of these parts of the calls, which luck does once in 256

Row = dict[str, Any]


def candidates(settings: Settings, dtypes: list[str]) -> list[Settings]:
    """The first is the reference: unpruned, in the first dtype. The user's own method and keep are among them."""
    keeps = dict(KEEPS)
    keeps.setdefault(settings.pruning, OWN_METHOD_KEEPS)
    if settings.keep and settings.keep not in (1, *keeps[settings.pruning]):
        keeps[settings.pruning] += (settings.keep,)
    found = []
    for dtype in dtypes:
        found.append(unpruned(replace(settings, dtype=dtype)))
        for method, method_keeps in (keeps if dtype == dtypes[0] else OTHER_DTYPE_KEEPS).items():
            found += [replace(settings, dtype=dtype, pruning=method, keep=keep) for keep in method_keeps]
    return found


def unpruned(settings: Settings) -> Settings:
    no_gate_options: dict[str, Any] = dict.fromkeys(GATE_OPTIONS)
    return replace(settings, gate="off", pruning="adp", keep=1.0, **no_gate_options)


def make_rows(all_settings: list[Settings], all_answers: list[Answers], ruler: Ruler, limit: float) -> list[Row]:
    """Each setting's gate decided its calls, so a row's deviation is that of what the arm would have been sent."""
    reference = np.array(all_answers[0].actions)
    is_coarse = _is_coarse(reference)
    rows = []
    for settings, answers in zip(all_settings, all_answers, strict=True):
        actions = np.array(answers.actions)
        row: Row = {
            "pruning": settings.pruning,
            "keep": settings.keep,
            "dtype": settings.dtype,
            "gate": settings.gate,
            "pruned_share": float(np.mean(answers.pruned)),
            "deviation": ruler.l1(actions, reference),
            "deviation_mm_s": linear_mm_s(actions, reference),
            "gripper_changes": gripper_mistakes(actions, reference),
        }
        deviations = []
        for motion, chosen in (("coarse", is_coarse), ("fine", ~is_coarse)):
            row[f"{motion}_deviation"] = None
            if chosen.any():
                deviations.append(ruler.l1(actions[chosen], reference[chosen]))
                row[f"{motion}_deviation"] = deviations[-1]
        row |= _speed(answers, all_answers[0])
        row["safe"] = max(deviations) <= limit
        rows.append(row)
    return rows


def deviation_limit(quality: Quality) -> float:
    if not is_useful(quality):
        return 0.0
    return float(min(SHARE_OF_OWN_ERROR * quality["l1"], SHARE_OF_CONSTANT_ERROR * quality["constant_l1"]))


def choose(rows: list[Row], quality: Quality) -> tuple[Row, str]:
    """The fastest safe row, or else the reference; and why, in a sentence."""
    reference, *others = rows
    if not is_useful(quality):
        return reference, f"The policy's own error is too large to judge a shortcut by, so run it {name(reference)}."
    # A gate that never pruned these calls has shown nothing about its method.
    tried = [row for row in others if row["pruned_share"] > 0 or row["gate"] == "off"]
    good = [row for row in tried if row["safe"] and row["faster"]]
    if not good:
        return reference, f"Nothing is both safe and clearly faster on this machine, so run it {name(reference)}."
    fastest_ms = min(row["mean_ms"] for row in good)
    as_fast = [row for row in good if row["mean_ms"] < MIN_SPEED_UP * fastest_ms]
    best = min(as_fast, key=lambda row: row["deviation"])
    return best, (
        f"Run it {name(best)}, since no safe row is clearly faster: it is {best['speed_up']:.2f} times as fast as "
        f"the first, and moves the actions by {best['deviation'] / quality['l1']:.0%} of the policy's own error."
    )


def name(row: Row) -> str:
    if row["gate"] == "off":
        return f"unpruned in {row['dtype']}"
    return f"with {PRUNING_METHODS.identify(row['pruning'])} at keep {row['keep']:g} in {row['dtype']}"


def _is_coarse(chunks: Array) -> Array:
    """The faster half of the chunks, without those that open or close the gripper."""
    speeds_m_s = np.linalg.norm(chunks[..., :3].mean(axis=1), axis=-1)
    is_open = chunks[..., 6] > HALF_OPEN
    gripper_changes = is_open.any(axis=1) & ~is_open.all(axis=1)
    is_coarse: Array = (speeds_m_s >= np.median(speeds_m_s)) & ~gripper_changes
    return is_coarse


def _speed(answers: Answers, reference: Answers) -> Row:
    """`median_ms` is that of the pruned calls, if there are any."""
    times_ms = np.array(answers.model_ms)
    is_pruned = np.array(answers.pruned)
    reference_ms = np.array(reference.model_ms)
    wins = []
    for fold in range(min(FOLDS, len(times_ms))):
        calls = slice(fold, None, FOLDS)
        wins.append(_mean_ms(times_ms[calls], is_pruned[calls]) < np.median(reference_ms[calls]))
    mean_ms = _mean_ms(times_ms, is_pruned)
    speed_up = float(np.median(reference_ms)) / mean_ms
    return {
        "median_ms": float(np.median(times_ms[is_pruned] if is_pruned.any() else times_ms)),
        "mean_ms": mean_ms,
        "speed_up": speed_up,
        "faster": speed_up >= MIN_SPEED_UP and sum(map(bool, wins)) == FOLDS,
    }


def _mean_ms(times_ms: Array, is_pruned: Array) -> float:
    """The medians of full and pruned calls, each weighed by its share, so that no stall of the machine enters."""
    mean_ms = 0.0
    for of_kind in (is_pruned, ~is_pruned):
        if of_kind.any():
            mean_ms += float(of_kind.mean() * np.median(times_ms[of_kind]))
    return mean_ms
