"""A LIBERO suite from the settings: which policy, which trials, and whether a published figure compares."""

import time
from dataclasses import asdict, replace
from itertools import product
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.progress import Progress

from adp_ros.assembly import code_in_use, make_gate, pruned_keep
from adp_ros.control.action_space import RECIPE, TUNING, ActionSpace
from adp_ros.control.chunks import CHUNK_STEPS
from adp_ros.control.gate.motion import MotionGate
from adp_ros.datasets.trained_on import TrainedOn
from adp_ros.errors import AdpError, unknown
from adp_ros.evaluation.libero.environment import Suite, open_suite
from adp_ros.evaluation.libero.protocol import STEP_LIMITS, TRIALS, LiberoProtocol, LiberoTrial
from adp_ros.evaluation.libero.results import (
    PUBLISHED_SUITES,
    find_changes,
    hub_name,
    open_suite_log,
    published,
    summarise,
)
from adp_ros.evaluation.results_log import ResultsLog
from adp_ros.files import CONFIG
from adp_ros.plugins import GATES, PRUNING_METHODS
from adp_ros.policy import Policy, statistics
from adp_ros.policy.checkpoint import Checkpoint, locate
from adp_ros.settings import SPECS, Settings, resolve
from adp_ros.settings.schema import GATE_OPTIONS, OF_LOADING

SPACE = ActionSpace.read(CONFIG / "action_spaces" / "libero.yaml")
MAY_DIFFER = {"arm", "views", "proprio", *RECIPE, *TUNING}  # from SPACE
# The protocol fixes, or has no use for, every other setting.
USED_SETTINGS = {*OF_LOADING, "gate", *GATE_OPTIONS, "pruning", "keep", "episodes", "params_file"}


def run_suite(name: str, task_text: str, out: Path | None, settings: Settings) -> dict[str, Any]:
    """`task_text` is a number or `all`."""
    episodes = settings.episodes or TRIALS  # of each task
    _check(name, episodes, settings)
    PRUNING_METHODS.load(settings.pruning)  # a bad one fails now, and not after minutes of loading
    gate_condition = _gate_condition(settings)
    code = code_in_use(settings)
    with open_suite(name) as suite:
        tasks = _choose_tasks(task_text, suite.instructions)
        with open_suite_log(out, name) as log:
            folder = locate(str(settings.checkpoint))
            policy, space, stats_key = _load(folder, name, settings)
            protocol = LiberoProtocol(space, pruned_keep(settings, space), STEP_LIMITS[name])
            conditions = {
                "checkpoint": policy.fingerprint,
                "stats_key": stats_key,
                "action_space": space.model_dump(),
                "gate": gate_condition,
                "pruning": code["pruning"],
                "keep": protocol.keep,
                "compute": policy.device.type,
                "dtype": settings.dtype,
                "mujoco": suite.mujoco_version,
            }
            log.require(conditions, find_changes)
            started_s = time.perf_counter()
            trials = _play_missing(suite, protocol, policy, log, tasks, settings)
    wall_s = time.perf_counter() - started_s

    result = {"suite": name, "gate": settings.gate, "keep": protocol.keep, "code": code, "wall_s": wall_s}
    result |= summarise(trials, suite.instructions, policy.visual_tokens)
    if all(trial.error for trial in trials):
        result["error"] = "Every episode ended in an exception."
    is_whole = len(trials) == TRIALS * len(suite.instructions)
    obstacle = _why_not_comparable(name, folder, space, is_whole, settings)
    adp_keep = protocol.keep if _prunes_as_the_paper(settings) else None
    return result | {"published": [] if obstacle else published(name, adp_keep), "not_comparable": obstacle}


def _gate_condition(settings: Settings) -> object:
    """One of our gates is known by its configuration, and a lab's by the hash of its file."""
    gate = make_gate(settings)
    if GATES.is_ours(settings.gate) and isinstance(gate, MotionGate):
        return asdict(gate.config)
    return GATES.identify(settings.gate)


def _prunes_as_the_paper(settings: Settings) -> bool:
    has_gate_options = any(getattr(settings, name) for name in GATE_OPTIONS)
    return settings.gate in ("paper", "repo") and not has_gate_options and settings.pruning == "adp"


def _check(name: str, episodes: int, settings: Settings) -> None:
    if name not in STEP_LIMITS:
        raise unknown("suite", name, STEP_LIMITS)
    if episodes > TRIALS:
        raise AdpError(f"LIBERO stores {TRIALS} initial states per task. Give --episodes {TRIALS} or fewer.")
    used = set(USED_SETTINGS)
    if settings.replan_steps == CHUNK_STEPS:  # which is what the protocol does anyway
        used.add("replan_steps")
    defaults = resolve({})
    for setting in SPECS:
        if setting not in used and getattr(settings, setting) != getattr(defaults, setting):
            raise AdpError(f"{setting} has no effect under LIBERO's fixed protocol. Leave it out.")
    if not settings.checkpoint:
        example = f", such as {hub_name(name)}" if name in PUBLISHED_SUITES else ""
        raise AdpError(f"The bundled policy is for the Jaco2. Give a --checkpoint that was trained on {name}{example}.")


def _choose_tasks(text: str, instructions: list[str]) -> list[int]:
    if text.lower() == "all":
        return list(range(len(instructions)))
    if not text.isdecimal() or int(text) >= len(instructions):
        listing = "".join(f"\n  {task}  {instruction}" for task, instruction in enumerate(instructions))
        raise AdpError(f"Unknown task '{text}'. Give `all`, or one of these numbers:{listing}")
    return [int(text)]


def _load(folder: Path, name: str, settings: Settings) -> tuple[Policy, ActionSpace, str]:
    """Refuses a checkpoint that does not fit before it reads the weights."""
    keys = list(Checkpoint(folder).document(statistics.FILE))
    suite_keys = [key for key in (name, f"{name}_no_noops") if key in keys]
    if not suite_keys and len(keys) == 1 and TrainedOn.read(folder):
        suite_keys = keys  # `adp train` keeps one set of statistics, whichever suites its data had
    if not settings.stats_key and not suite_keys:
        raise AdpError(
            f"The checkpoint was trained on {', '.join(keys)}, not on {name}. "
            "Use the suite's own checkpoint, or set stats_key to try this one anyway."
        )
    key = settings.stats_key or suite_keys[0]
    own_space = ActionSpace.find(None, folder, key)
    choice = settings.action_space
    if not choice and not own_space:
        choice = "libero"
    space = ActionSpace.find(choice, folder, key) or SPACE
    for stated in (space, own_space or space):
        if stated.model_dump(exclude=MAY_DIFFER) != SPACE.model_dump(exclude=MAY_DIFFER) or stated.proprio == "jaco2":
            raise AdpError(
                "The action space is not made for LIBERO's units and frames. Use a checkpoint that was trained on "
                "LIBERO, with the units in config/action_spaces/libero.yaml."
            )
    policy = Policy.from_settings(replace(settings, checkpoint=str(folder), stats_key=key, action_space=choice))
    return policy, policy.action_space or space, key


def _play_missing(
    suite: Suite,
    protocol: LiberoProtocol,
    policy: Policy,
    log: ResultsLog[LiberoTrial],
    tasks: list[int],
    settings: Settings,
) -> list[LiberoTrial]:
    """Returns every trial of these tasks, from this run or an earlier one."""
    keys = list(product(tasks, range(settings.episodes or TRIALS)))
    trials = {key: log.finished[key] for key in keys if key in log.finished}
    missing: dict[int, list[int]] = {}  # the trials' numbers, by task
    for task, number in keys:
        if (task, number) not in trials:
            missing.setdefault(task, []).append(number)

    console = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)
    with Progress(console=console, transient=True, redirect_stdout=False, disable=not console.is_terminal) as progress:
        bar = progress.add_task("Evaluating", total=len(keys), completed=len(trials))
        for task, numbers in missing.items():
            with suite.environment(task) as environment:
                for number in numbers:
                    trial = LiberoTrial(task, number)
                    session = policy.session(settings.pruning, seed=task * TRIALS + number)
                    protocol.play(environment, suite.instructions[task], session, make_gate(settings), trial)
                    trials[trial.key] = trial
                    if not trial.error:  # so that a resumed run tries it again
                        log.add(trial)
                    progress.advance(bar)
                    outcome = "success" if trial.success else "timeout"
                    console.print(f"Task {task}, trial {number}, {trial.steps} steps: {trial.error or outcome}")
    return [trials[key] for key in keys]


def _why_not_comparable(name: str, folder: Path, space: ActionSpace, is_whole: bool, settings: Settings) -> str | None:
    """Why the published figures say nothing about this run."""
    if name not in PUBLISHED_SUITES:
        return f"neither paper reports {name}"
    hub_cache_folder = "models--" + hub_name(name).replace("/", "--")
    if hub_cache_folder not in map(str.lower, folder.parts):
        return f"they are for {hub_name(name)}, from the Hub"
    if space != SPACE:
        return "they are for the action space `libero`"
    if settings.dtype not in ("auto", "bfloat16", "float32"):
        return f"they are for bfloat16, not {settings.dtype}"
    if not is_whole:
        return f"they are for {TRIALS} episodes of every task"
    return None
