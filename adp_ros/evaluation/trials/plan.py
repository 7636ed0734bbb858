"""What a series of trials compares, and whether a stored series can go on with it."""

import shlex
from dataclasses import replace
from pathlib import Path

from adp_ros.assembly import code_in_use, make_gate
from adp_ros.errors import AdpError
from adp_ros.evaluation.results_log import Conditions
from adp_ros.files import BUNDLED_POLICY, same_weights
from adp_ros.plugins import PRUNING_METHODS, TASKS
from adp_ros.policy.checkpoint import Checkpoint, locate
from adp_ros.ros import roles
from adp_ros.settings import Settings, parse_arguments, resolve
from adp_ros.settings.schema import without_password

SET_BY_TRIALS = ("instruction", "record", "duration", "console", "role", "device", "dataset", "episodes", "seed")
NOT_IN_PLAN = ("params_file", "namespace", *SET_BY_TRIALS)
SAME_FOR_ALL = ("arm", "namespace", "discovery")
ENDLESS_S = 1e9
FORMAT_1_PARTS = {"pruning": "adp", "task": "None"}  # what ran before these could be chosen


def trial_settings(given: dict[str, object], instruction: str, label: str) -> Settings:
    """`label` is one value of --compare. It changes the settings that are `given` for all."""
    try:
        changes = parse_arguments(shlex.split(label))
    except ValueError as error:
        raise AdpError(f"Cannot read --compare '{label}': {error}") from error
    for name in given | changes:
        if name.lower() in SET_BY_TRIALS:
            raise AdpError(f"The trials set {name.lower()} themselves. Leave it out.")
    # The console would show the operator which gate is in use.
    fixed = {"instruction": instruction, "console": "off", "duration": ENDLESS_S, "role": "all"}
    settings = replace(resolve(given | changes | fixed), record=None, device=None, dataset=None, episodes=None)
    roles.check_launch(settings)
    if not settings.is_simulated and not settings.start_pose:
        raise AdpError("Trials begin at start_pose. Teach one with `adp bringup`.")
    return settings


def make_plan(compared: dict[str, Settings], timeout_s: int) -> Conditions:
    """All that a later trial must share with an earlier one, whatever file it came from. `compared` is by label."""
    for name in SAME_FOR_ALL:
        if len({getattr(settings, name) for settings in compared.values()}) > 1:
            raise AdpError(f"All settings in --compare must have the same {', '.join(SAME_FOR_ALL)}.")
    for settings in compared.values():
        _check_parts(settings)
    planned = {label: _planned_values(settings) for label, settings in compared.items()}
    return {"settings": planned, "timeout_s": timeout_s}


def trial_code(settings: Settings) -> dict[str, str]:
    """Which code a trial would run if it began now."""
    code = code_in_use(settings)
    if settings.task:
        code["task"] = TASKS.identify(settings.task)
    return code


def find_plan_changes(stored: Conditions, plan: Conditions) -> list[str]:
    changes = set()
    if stored["timeout_s"] != plan["timeout_s"]:
        changes.add("--timeout")
    if stored["settings"].keys() != plan["settings"].keys():
        changes.add("--compare")
    for label in stored["settings"].keys() & plan["settings"].keys():
        changes.update(_changed_settings(stored["settings"][label], plan["settings"][label]))
    return sorted(changes)


def _changed_settings(stored: dict[str, str], planned: dict[str, str]) -> list[str]:
    """An older plan lacks the settings that came after it, and may hold some that are gone."""
    stored = FORMAT_1_PARTS | stored
    is_bundled = planned["checkpoint"] == _fingerprint(BUNDLED_POLICY)
    if same_weights(stored["checkpoint"], planned["checkpoint"], is_bundled):
        stored["checkpoint"] = planned["checkpoint"]
    return [name for name in stored.keys() & planned.keys() if stored[name] != planned[name]]


def _check_parts(settings: Settings) -> None:
    """A bad one fails now, and not when its turn comes."""
    make_gate(settings)
    PRUNING_METHODS.load(settings.pruning)
    if settings.task:
        TASKS.load(settings.task)


def _planned_values(settings: Settings) -> dict[str, str]:
    values = {name: _as_text(value) for name, value in settings.values().items() if name not in NOT_IN_PLAN}
    values["checkpoint"] = _fingerprint(settings.checkpoint or BUNDLED_POLICY)
    return values | trial_code(settings)


def _as_text(value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    return without_password(str(value))


def _fingerprint(checkpoint: str | Path) -> str:
    return Checkpoint(locate(checkpoint)).fingerprint()
