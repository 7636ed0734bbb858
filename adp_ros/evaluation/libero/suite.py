"""A LIBERO suite from the settings: which policy, which trials, and whether a published figure compares."""

import time
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.progress import Progress

from adp_ros.assembly import make_gate
from adp_ros.control.action_space import RECIPE, TUNING, ActionSpace
from adp_ros.control.chunks import CHUNK_STEPS
from adp_ros.control.gate.motion import MotionGate
from adp_ros.errors import AdpError, unknown
from adp_ros.evaluation.libero.environment import Suite, open_suite
from adp_ros.evaluation.libero.protocol import STEP_LIMITS, TRIALS, Player, Trial
from adp_ros.evaluation.libero.results import PUBLISHED_SUITES, Journal, hub_name, open_journal, published, summarise
from adp_ros.files import CONFIG
from adp_ros.policy import Policy, statistics
from adp_ros.policy.checkpoint import Checkpoint, locate
from adp_ros.settings import SPECS, Settings, resolve
from adp_ros.settings.schema import GATE_OPTIONS

SPACE = ActionSpace.read(CONFIG / "action_spaces" / "libero.yaml")
MAY_DIFFER = {"arm", "views", "proprio", *RECIPE, *TUNING}  # from SPACE
# With gate_*. The protocol fixes, or has no use for, every other setting.
USED = {"checkpoint", "stats_key", "action_space", "compute", "dtype", "compile", "threads", "params_file"}
USED |= {"gate", "pruning", "keep", "episodes"}


def run_suite(name: str, task: str, episodes: int | None, out: Path | None, settings: Settings) -> dict[str, Any]:
    """`task` is a number or `all`; `episodes` is per task."""
    episodes = episodes or TRIALS
    _check(name, episodes, settings)
    gate = make_gate(settings)
    assert isinstance(gate, MotionGate)
    with open_suite(name) as suite:
        tasks = _choose_tasks(task, suite.instructions)
        with open_journal(out, name) as journal:
            folder = locate(str(settings.checkpoint))
            policy, space, key = _load(folder, name, settings)
            player = Player(policy.session(), space, settings.keep or space.keep, STEP_LIMITS[name])
            journal.resume(
                {"checkpoint": policy.fingerprint, "stats_key": key, "action_space": space.model_dump()}
                | {"gate": asdict(gate.config), "keep": player.keep}
                | {"compute": policy.device.type, "dtype": settings.dtype, "mujoco": suite.mujoco_version}
            )
            started_s = time.perf_counter()
            _play_missing(suite, player, journal, tasks, episodes, settings)
    trials = [journal.trials[task, number] for task in tasks for number in range(episodes)]
    result = {"suite": name, "gate": settings.gate, "keep": player.keep, "wall_s": time.perf_counter() - started_s}
    result |= summarise(trials, suite.instructions, policy.visual_tokens)
    if all(trial.error for trial in trials):
        result["error"] = "Every episode ended in an exception."

    obstacle = _obstacle(name, folder, space, len(trials) == TRIALS * len(suite.instructions), settings)
    as_adp = settings.gate in ("paper", "repo") and not any(getattr(settings, name) for name in GATE_OPTIONS)
    figures = [] if obstacle else published(name, player.keep if as_adp else None)
    return result | {"published": figures, "not_comparable": obstacle}


def _check(name: str, episodes: int, settings: Settings) -> None:
    if name not in STEP_LIMITS:
        raise unknown("suite", name, STEP_LIMITS)
    if episodes > TRIALS:
        raise AdpError(f"LIBERO stores {TRIALS} initial states per task. Give --episodes {TRIALS} or fewer.")
    used = USED | ({"replan_steps"} if settings.replan_steps == CHUNK_STEPS else set())
    defaults = resolve({})
    for setting in SPECS:
        if (
            getattr(settings, setting) != getattr(defaults, setting)
            and setting not in used
            and not setting.startswith("gate_")
        ):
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
    key = settings.stats_key or next((key for key in (name, f"{name}_no_noops") if key in keys), None)
    if key is None:
        raise AdpError(
            f"The checkpoint was trained on {', '.join(keys)}, not on {name}. "
            "Use the suite's own checkpoint, or set stats_key to try this one anyway."
        )
    own_space = ActionSpace.find(None, folder, key)
    choice = settings.action_space or (None if own_space else "libero")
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
    suite: Suite, player: Player, journal: Journal, tasks: list[int], episodes: int, settings: Settings
) -> None:
    missing = {task: [n for n in range(episodes) if (task, n) not in journal.trials] for task in tasks}
    console, total = Console(stderr=True, markup=False, highlight=False, soft_wrap=True), len(tasks) * episodes
    with Progress(console=console, transient=True, redirect_stdout=False, disable=not console.is_terminal) as progress:
        bar = progress.add_task("Evaluating", total=total, completed=total - sum(map(len, missing.values())))
        for task in filter(missing.get, tasks):
            with suite.scene(task) as scene:
                for trial in (Trial(task, number) for number in missing[task]):
                    gate = make_gate(settings)
                    player.play(scene, suite.instructions[task], gate, trial)
                    journal.add(trial)
                    progress.advance(bar)
                    outcome = trial.error or ("success" if trial.success else "timeout")
                    console.print(f"Task {task}, trial {trial.number}, {trial.steps} steps: {outcome}")


def _obstacle(name: str, folder: Path, space: ActionSpace, is_whole: bool, settings: Settings) -> str | None:
    """Why the published figures say nothing about this run."""
    if name not in PUBLISHED_SUITES:
        return f"neither paper reports {name}"
    if f"models--{hub_name(name).replace('/', '--')}" not in map(str.lower, folder.parts):  # the Hub's cache
        return f"they are for {hub_name(name)}, from the Hub"
    if space != SPACE:
        return "they are for the action space `libero`"
    if settings.dtype not in ("auto", "bfloat16", "float32"):
        return f"they are for bfloat16, not {settings.dtype}"
    return None if is_whole else f"they are for {TRIALS} episodes of every task"
