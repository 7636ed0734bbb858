"""The jobs of `adp dataset` that edit episodes. None deletes anything."""

import argparse
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from adp_ros.errors import AdpError

if TYPE_CHECKING:
    from adp_ros.datasets.catalogue import Catalogue, ListedEpisode

JOBS = {
    "trim": "Use only a part of an episode. Without --start and --end, all of it is used again.",
    "relabel": "Give episodes another instruction or outcome.",
    "withdraw": "Take episodes out of the data set, without deleting them.",
    "restore": "Put withdrawn episodes back.",
}
EPISODE_HELP = "a number, such as 3, or a name"


def add_jobs(add_job: Callable[[str, str], argparse.ArgumentParser]) -> None:
    jobs = {name: add_job(name, summary) for name, summary in JOBS.items()}
    for name, count in {"relabel": "*", "withdraw": "+", "restore": "+"}.items():
        jobs[name].add_argument("episodes", nargs=count, metavar="EPISODE", help=EPISODE_HELP)
    jobs["trim"].add_argument("episodes", nargs=1, metavar="EPISODE", help=EPISODE_HELP)
    jobs["trim"].add_argument("--start", type=seconds, help="in seconds of the whole recording")
    jobs["trim"].add_argument("--end", type=seconds, help="in seconds of the whole recording")
    jobs["relabel"].add_argument("--unlabelled", action="store_true", help="every episode that has no instruction")
    jobs["relabel"].add_argument("--instruction", help="the task, in words")
    jobs["relabel"].add_argument("--outcome", type=str.lower, help="success or failure")


def seconds(text: str) -> float:
    if not math.isfinite(float(text)):
        raise ValueError(text)
    return float(text)


def run(options: argparse.Namespace, catalogue: "Catalogue") -> dict[str, Any]:
    chosen = catalogue.find(options.episodes, among_withdrawn=options.job == "restore")
    if options.job == "trim":
        done = [catalogue.trim(chosen[0], chosen[0].load_original(), options.start, options.end)]
    elif options.job == "relabel":
        if bool(chosen) == options.unlabelled:
            raise AdpError("Name the episodes, or give --unlabelled for all that have no instruction.")
        chosen = chosen or _unlabelled(catalogue)
        done = [catalogue.relabel(episode, options.instruction, options.outcome) for episode in chosen]
    elif options.job == "withdraw":
        done = [catalogue.withdraw(episode) for episode in chosen]
    else:
        done = [catalogue.restore(episode) for episode in chosen]
    return {"done": done or ["Every episode has an instruction."]}


def _unlabelled(catalogue: "Catalogue") -> list["ListedEpisode"]:
    from adp_ros.datasets.review import review_all

    listed = catalogue.episodes()
    summaries = {name: review.summary for name, review in review_all(catalogue, listed).items()}
    return [listed[name] for name, found in summaries.items() if found.is_readable and not found.instruction.strip()]
