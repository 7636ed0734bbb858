"""What a folder holds: our episodes, a LeRobot data set, or neither."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import TypeVar

from rich.console import Console
from rich.progress import track

from adp_ros.control.action_space import ActionSpace
from adp_ros.datasets import edits, episodes
from adp_ros.datasets.demo import Loaders, read_demo
from adp_ros.errors import AdpError

Item = TypeVar("Item")

SHEET = "contact_sheet.jpg"
MAX_NAMED = 5
MAX_WORKERS = 8  # More would only wait for the GIL.
HUB_NAME = re.compile(r"\w[\w.-]*/[\w.-]+")


def open_dataset(folder: Path, space: ActionSpace | None) -> tuple[Loaders, list[str]]:
    """A reader for each episode, and notes. `space` explains a LeRobot data set that has none of its own."""
    folder = local_folder(folder)
    loaders, notes = open_originals(folder, space)
    return edits.applied(folder, loaders), notes


def open_originals(folder: Path, space: ActionSpace | None) -> tuple[Loaders, list[str]]:
    try:
        names = sorted(path.name for path in folder.iterdir())
    except OSError as error:
        raise AdpError(f"Cannot read the folder '{folder}' ({error.strerror}). Give a data set's folder.") from error
    found = {path.name: path for path in episodes.saved(folder)}
    if "meta" in names and not found:
        need_lerobot_extra()
        from adp_ros.datasets.lerobot.reader import LeRobotReader

        reader = LeRobotReader(folder, space)
        return reader.loaders(), [] if reader.space else [reader.advice()]
    if not found and any(name == "metadata.yaml" or name.endswith(".mcap") for name in names):
        raise AdpError(
            f"'{folder}' is one bag. Give the data set's folder, which holds episode_000000 and so on. "
            "`adp dataset import` makes an episode of any other bag."
        )
    expected = {*found, episodes.WITHDRAWN, SHEET, "reference_view.png"}
    strays = [name for name in names if name not in expected and not name.startswith(".")]
    listed = ", ".join(strays[:MAX_NAMED])
    if len(strays) > MAX_NAMED:
        listed += f" and {len(strays) - MAX_NAMED} more"
    if strays and not found and episodes.OPEN not in names:
        raise AdpError(f"'{folder}' holds no episode, only {listed}. Give the folder that `adp teleop` recorded in.")
    notes = [f"Ignored, since an episode is a folder named like episode_000000: {listed}."] if strays else []
    return {name: partial(read_demo, path) for name, path in found.items()}, notes


def local_folder(name: Path) -> Path:
    """The folder itself, or the copy of a LeRobot data set with this name on the Hugging Face Hub."""
    if name.exists() or not HUB_NAME.fullmatch(str(name)):
        return name
    need_lerobot_extra()
    from adp_ros.datasets.lerobot.index import download

    return download(str(name))


def need_lerobot_extra() -> None:
    missing = [name for name in ("av", "pyarrow") if find_spec(name) is None]
    if missing:
        raise AdpError(
            f"The LeRobot format needs {' and '.join(missing)}. In the checkout, run: pip install -e '.[lerobot]'"
        )


def progress(items: Sequence[Item], label: str) -> Iterable[Item]:
    return track(items, label, console=Console(stderr=True))


@contextmanager
def worker_threads() -> Iterator[ThreadPoolExecutor]:
    """One for each core. After an error or Ctrl-C, the jobs that have not begun are dropped."""
    pool = ThreadPoolExecutor(min(len(os.sched_getaffinity(0)), MAX_WORKERS))
    try:
        yield pool
    finally:
        pool.shutdown(cancel_futures=True)
