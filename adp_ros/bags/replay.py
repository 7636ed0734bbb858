"""Run a bag's frames and poses through the live planner again, and compare its chunks with the recorded ones."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from adp_ros.assembly import check_space, code_in_use
from adp_ros.bags.calls import CallReader, Moment, RecordedCall
from adp_ros.bags.migration import SIGNALS_NOTE, had_signals, upgraded_run
from adp_ros.bags.profile import choose_namespace, spread
from adp_ros.bags.reader import Bag
from adp_ros.bags.side_by_side import Answers, Policies, play
from adp_ros.control.action_space import ActionSpace
from adp_ros.control.poses import Array, lengths
from adp_ros.errors import AdpError
from adp_ros.files import checkpoint_folder, same_weights
from adp_ros.plugins import GATES, PRUNING_METHODS
from adp_ros.ros import decode, topics
from adp_ros.settings import Settings, resolve
from adp_ros.settings.schema import GATE_OPTIONS, OF_WEIGHTS

OF_CHECKPOINT = ("action_space", "stats_key", "calibration")
OF_MODEL = (*OF_WEIGHTS, "gate", *GATE_OPTIONS, "pruning", "keep")
RECORDED = (*OF_MODEL, "replan_steps")  # the settings that are taken from the bag
OF_MACHINE = ("compute", "compile", "threads")
CHANGEABLE = (*OF_MODEL, *OF_MACHINE, "instruction", "namespace")
SAME_STEP_S = 1e-6


class RecordedRun:
    """One graph's calls in a bag. After `calls` has been read to its end, the other fields describe them."""

    def __init__(self, path: Path, namespace: str | None) -> None:
        self._path = path
        runs = _recorded_runs(Bag(path))
        self._namespace = choose_namespace(list(runs), namespace)
        self.run = upgraded_run(runs[self._namespace])
        self.answers = Answers()
        self.followed: list[bool] = []
        self.skipped = 0
        self.notes: list[str] = []

    def has_weights(self, policies: Policies, settings: Settings) -> bool:
        """Whether the settings load the weights that recorded it."""
        is_bundled = not settings.checkpoint
        return same_weights(self.run["fingerprint"], policies.get(settings).fingerprint, is_bundled)

    def calls(self, space: ActionSpace) -> Iterator[RecordedCall]:
        bag = Bag(self._path)
        reader = CallReader(self._namespace, space)
        self.answers = Answers()
        self.followed = []
        self.notes = bag.notes  # which fill as it is read
        for call in reader.calls(bag):
            if abs(1 / space.rate_hz - call.chunk.step_s) > SAME_STEP_S:
                raise AdpError("This checkpoint's rate differs from the recorded one's. Use a bag of the same rate.")
            self._note(call)
            yield call
        self.skipped = reader.skipped
        if not self.followed:
            raise AdpError(
                f"None of the bag's {self.skipped} calls has its frames, poses and chunk. "
                "Record with record_frames:=true, and use a checkpoint with the same views."
            )

    def _note(self, call: RecordedCall) -> None:
        self.followed.append(call.followed)
        self.answers.actions.append(call.chunk.actions)
        self.answers.pruned.append(call.trace["pruned"] == "true")
        self.answers.tokens.append(int(call.trace["tokens"]))
        self.answers.llm_gflops.append(float(call.trace["llm_gflops"]))
        self.answers.model_ms.append(float(call.trace["model_ms"]))


def replay(path: Path, given: dict[str, object]) -> dict[str, Any]:
    """`given` holds the settings that the user changes."""
    namespace = resolve(given).namespace
    for name in given:
        if name not in CHANGEABLE:
            raise AdpError(f"A replay cannot change {name}. It can change: {', '.join(CHANGEABLE)}.")
    recorded = RecordedRun(path, namespace if "namespace" in given else None)
    run = recorded.run
    settings = _replay_settings(run["settings"], given)
    policies = Policies()
    if "checkpoint" not in given:
        _check_weights(recorded, policies, settings)
    own_space = policies.get(settings).own_action_space
    space = check_space(replace(settings, dry_run=True), policies.space(settings), own_space)

    notes = [SIGNALS_NOTE] if had_signals(run["settings"]) else []
    contenders = [settings]
    is_timed = True
    # The live run shared its cores with the graph, so its times say nothing beside those of a replay.
    if given.keys() & set(OF_MODEL):
        try:
            contenders.append(_as_recorded(recorded, policies, given, space))
        except AdpError as error:
            notes.append(f"The recorded settings cannot run here, so the times cannot be compared. {error}")
            is_timed = False

    def read_moments() -> Iterator[Moment]:
        for call in recorded.calls(space):
            yield replace(call.moment, instruction=settings.instruction or call.moment.instruction)

    answers = play(policies, contenders, read_moments)
    # As in `adp run` and `adp profile`, the costs are those of the calls that the arm followed.
    counted = np.array(recorded.followed) if any(recorded.followed) else np.ones(len(recorded.followed), bool)
    live_costs = _costs(recorded.answers, counted)
    model_ms = _costs(answers[-1], counted)["model_ms"] if is_timed else None
    return _changes(np.array(answers[0].actions), np.array(recorded.answers.actions)) | {
        "calls": len(counted),
        "skipped": recorded.skipped,
        "recorded": live_costs | {"model_ms": model_ms, "live_model_ms": live_costs["model_ms"]},
        "replayed": _costs(answers[0], counted),
        "code": {"recorded": run["code"], "replayed": code_in_use(settings)},
        "notes": recorded.notes + notes,
    }


def _recorded_runs(bag: Bag) -> dict[str, dict[str, Any]]:
    """What the `run` topic says, by namespace."""
    runs = {}
    for message in bag:
        namespace, _, topic = message.topic.rpartition("/")
        if topic == topics.RUN and message.kind == topics.RECORDED[topics.RUN]:
            run = decode.run(message.decode())
            if run:
                runs[namespace or "/"] = run
    if not runs:
        raise AdpError("The bag has no `run` topic of ours, so its settings are unknown. See docs/profiling.md.")
    return runs


def _replay_settings(recorded: dict[str, Any], given: dict[str, object]) -> Settings:
    replaced: list[str] = []
    if "checkpoint" in given:
        replaced += OF_CHECKPOINT
    if "gate" in given:
        replaced += GATE_OPTIONS
    if "pruning" in given and (recorded["pruning"] == "reuse") != (resolve(given).pruning == "reuse"):
        replaced.append("keep")  # a share to drop tokens at says nothing about one to reuse them at
    kept = {name: recorded.get(name) for name in RECORDED if name not in replaced}
    settings = resolve(kept | given)
    for registry in (GATES, PRUNING_METHODS):
        part = getattr(settings, registry.setting)
        if registry.setting not in given and not registry.is_ours(part):
            raise AdpError(
                f"The bag was recorded with {registry.setting} {part!r}, and a replay never runs code because a bag "
                f"names it. If you trust that code, name it yourself with --{registry.setting}. Or name one of ours."
            )
    return settings


def _as_recorded(recorded: RecordedRun, policies: Policies, given: dict[str, object], space: ActionSpace) -> Settings:
    """The bag's own settings, on this machine. A lab's code runs only if the user names that same code."""
    of_bag = recorded.run["settings"]
    typed = resolve(given)
    allowed = {}
    for name, value in given.items():
        if name in OF_MACHINE or (name in ("gate", "pruning") and getattr(typed, name) == of_bag[name]):
            allowed[name] = value
    settings = _replay_settings(of_bag, allowed)
    if list(space.views) != recorded.run["views"]:
        raise AdpError("Their checkpoint has other views.")
    if "checkpoint" in given and settings.checkpoint and checkpoint_folder(settings.checkpoint) is None:
        raise AdpError("Their checkpoint is a Hub name, which is not fetched only to be timed.")
    _check_weights(recorded, policies, settings)
    return settings


def _check_weights(recorded: RecordedRun, policies: Policies, settings: Settings) -> None:
    if not recorded.has_weights(policies, settings):
        raise AdpError(
            "The checkpoint has changed since this was recorded. To compare them, name it with --checkpoint."
        )


def _changes(replayed: Array, recorded: Array) -> dict[str, Any]:
    """Both are (calls, 8, 7)."""
    change = replayed - recorded
    largest_changes = lengths(change[..., :6]).max(axis=1)
    is_open = replayed[..., 6] > 0.5
    was_open = recorded[..., 6] > 0.5
    return {
        "max_difference": float(np.abs(change).max()),
        "linear_change_m_s": spread(largest_changes[:, 0]),
        "angular_change_rad_s": spread(largest_changes[:, 1]),
        "gripper_flipped_share": float((is_open != was_open).mean()),
    }


def _costs(answers: Answers, counted: Array) -> dict[str, float]:
    return {
        "pruned_share": float(np.mean(answers.pruned, where=counted)),
        "tokens": float(np.mean(answers.tokens, where=counted)),
        "llm_gflops": float(np.mean(answers.llm_gflops, where=counted)),
        "model_ms": float(np.median(np.array(answers.model_ms)[counted])),
    }
