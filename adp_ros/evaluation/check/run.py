"""One check from start to end: read the data, judge the policy, and time the settings."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.progress import Progress

from adp_ros.assembly import make_gate
from adp_ros.bags.reader import FILE_NAME
from adp_ros.bags.replay import OF_CHECKPOINT, RecordedRun
from adp_ros.bags.side_by_side import Policies, play
from adp_ros.control.action_space import ActionSpace
from adp_ros.control.poses import Array
from adp_ros.datasets.steps import Steps, read_dataset
from adp_ros.datasets.trained_on import TrainedOn
from adp_ros.errors import AdpError
from adp_ros.evaluation.check import page, speeds
from adp_ros.evaluation.check.distance import Ruler
from adp_ros.evaluation.check.examples import Examples, from_bag, from_episodes
from adp_ros.evaluation.check.quality import PASSES, Quality, measure_quality
from adp_ros.files import BUNDLED_POLICY
from adp_ros.plugins import PRUNING_METHODS
from adp_ros.policy.checkpoint import Checkpoint, locate
from adp_ros.policy.memory import fits
from adp_ros.policy.model import empty_model
from adp_ros.policy.precision import PRECISIONS, available, choose_device, choose_precision
from adp_ros.policy.weights import read_shape
from adp_ros.settings import Settings

# How many calls each setting gets, and how many single steps judge the policy.
SMALL_MODEL_CALLS = 480
LARGE_MODEL_CALLS = 120
SMALL_MODEL_STEPS = 400
LARGE_MODEL_STEPS = 100


class PolicyJudge:
    """Loads a checkpoint, and holds its unpruned answers against data."""

    def __init__(self, reference: Settings) -> None:
        self.policies = Policies()
        self._reference = reference
        self._space = self.policies.space(reference)
        self.ruler = Ruler.of(self.policies.get(reference).action_quantiles, self._space)
        self._record = TrainedOn.read(locate(reference.checkpoint or BUNDLED_POLICY))

    def examples(self, source: RecordedRun | list[Steps], calls: int) -> Examples:
        steps = LARGE_MODEL_STEPS if self.policies.are_large else SMALL_MODEL_STEPS
        if isinstance(source, RecordedRun):
            return from_bag(source, self._space, steps, calls)
        return from_episodes(source, self._space, self._record, steps, calls, self._reference.replan_steps)

    def quality(self, found: Examples) -> tuple[Quality, Array]:
        tasks = self._record.tasks if self._record else []
        with _progress("Judging the policy", PASSES * len(found.scattered)) as on_call:
            return measure_quality(self.policies, self._reference, self.ruler, found.scattered, tasks, on_call)


def checkpoint_of(data: Path, settings: Settings) -> dict[str, object]:
    """The settings that name a bag's own checkpoint, unless the user names one."""
    if "checkpoint" in settings.stated or not _is_bag(data):
        return {}
    recorded = _open_bag(data, settings).run["settings"]
    names = {"checkpoint", *OF_CHECKPOINT} - set(settings.stated)
    return {name: value for name, value in recorded.items() if name in names and value}


def check(
    data: Path, data_space: ActionSpace | None, settings: Settings, calls: int | None, html: Path | None
) -> dict[str, Any]:
    """`data_space` explains a data set that has no action space of its own."""
    if settings.gate == "off":
        raise AdpError("With gate:=off nothing is pruned, so there is nothing to compare. Leave it out.")
    make_gate(settings)  # a bad part fails now, and not after minutes
    PRUNING_METHODS.load(settings.pruning)
    dtypes = _dtypes(settings)
    all_settings = speeds.candidates(settings, dtypes)
    reference = all_settings[0]
    source = _open_bag(data, settings) if _is_bag(data) else read_dataset(data, data_space)

    judge = PolicyJudge(reference)
    calls = calls or (LARGE_MODEL_CALLS if judge.policies.are_large else SMALL_MODEL_CALLS)
    found = judge.examples(source, calls)
    # Now, since a large model makes way for other precisions, and would be loaded again only for this.
    notes = _bag_notes(source, judge.policies, reference) if isinstance(source, RecordedRun) else []
    result, answers = judge.quality(found)
    moments = [example.moment for example in found.clips]
    with _progress("Timing the settings", len(all_settings) * len(moments)) as on_call:
        all_answers = play(judge.policies, all_settings, lambda: moments, on_call)

    limit = speeds.deviation_limit(result)
    rows = speeds.make_rows(all_settings, all_answers, judge.ruler, limit)
    chosen, why = speeds.choose(rows, result)
    result |= {"data": str(data), "checkpoint": settings.checkpoint, "episodes": found.roles, "calls": len(moments)}
    result |= {"deviation_limit": limit, "rows": rows, "chosen": chosen, "why": why, "notes": notes}
    if PRECISIONS[reference.dtype].lossy:
        result["notes"].append(
            f"No exact precision fits this device, so what {reference.dtype} itself loses is unseen."
        )
    if "int4" in dtypes and not settings.calibration:
        result["notes"].append("int4 was not calibrated. Give --calibration a file from `adp calibrate` to improve it.")
    if html:
        page.write(html, result, found, answers, all_answers[0])
    return result


def judge_trained(episodes: list[Steps], settings: Settings, plot: Path) -> Quality:
    """The first half of a check, with which training ends."""
    judge = PolicyJudge(speeds.unpruned(replace(settings, compile=False)))  # compiling would cost more than it saves
    found = judge.examples(episodes, calls=0)
    result, answers = judge.quality(found)
    page.save_scatter(plot, found.scattered, answers)
    return result | {"plot": str(plot)}


def _dtypes(settings: Settings) -> list[str]:
    """Of those that fit, the device's usual one first. Then the user's, or else all that could be faster."""
    device = choose_device(settings.compute)
    usual = choose_precision("auto", device)
    if settings.dtype != "auto":
        others = [choose_precision(settings.dtype, device)]
    else:
        others = [precision for precision in available(device) if precision.name != "float32"]
    model = empty_model(read_shape(Checkpoint(locate(settings.checkpoint or BUNDLED_POLICY))))
    fitting = [precision.name for precision in dict.fromkeys([usual, *others]) if fits(model, precision, device)]
    return fitting or [usual.name]  # whose loading then says what would fit


def _is_bag(path: Path) -> bool:
    files = list(path.iterdir()) if path.is_dir() else [path]
    return any(FILE_NAME.fullmatch(file.name) or file.name == "metadata.yaml" for file in files)


def _open_bag(path: Path, settings: Settings) -> RecordedRun:
    return RecordedRun(path, settings.namespace if "namespace" in settings.stated else None)


def _bag_notes(recorded: RecordedRun, policies: Policies, reference: Settings) -> list[str]:
    notes = list(recorded.notes)
    if not recorded.has_weights(policies, reference):
        notes.append("Other weights recorded this bag, so the errors are distances from their answers.")
    return notes


@contextmanager
def _progress(label: str, calls: int) -> Iterator[Callable[[], None]]:
    with Progress(console=Console(stderr=True), transient=True) as progress:
        yield partial(progress.advance, progress.add_task(label, total=calls))
