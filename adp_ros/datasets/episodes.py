"""A data set on disk: one bag per saved episode. An episode is either there whole, or not there."""

import fcntl
import json
import re
import shutil
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

from adp_ros.bags.reader import types
from adp_ros.bags.writer import BagWriter
from adp_ros.datasets.indexed_bag import IndexedBag
from adp_ros.errors import AdpError
from adp_ros.files import sync
from adp_ros.ros import topics

FORMAT = 1
NAME = re.compile(r"episode_(\d+)")
WITHDRAWN_NAME = re.compile(r"(episode_\d+)_\d+")  # with the time, since its number may be used again
OPEN = ".open"  # the folder for episodes that are being written
WITHDRAWN = "withdrawn"  # the folder for those that were taken back
ABOUT_KIND = "std_msgs/msg/String"


class Misread(AdpError):
    """The data is sound, but we would misread it. Unlike damage, that is no reason to go on without an episode."""


class EpisodeWriter:
    def __init__(self, dataset: Path, namespace: str) -> None:
        self._dataset = dataset
        self._prefix = f"/{namespace.strip('/')}".rstrip("/")
        self._last_ns = 0
        (dataset / OPEN).mkdir(parents=True, exist_ok=True)
        with _locked(dataset / OPEN):  # Otherwise another writer could take our folder for a leftover.
            _remove_leftovers(dataset / OPEN)
            self._folder = Path(tempfile.mkdtemp(dir=dataset / OPEN))
            self._lock = _locked(self._folder)
        self._bag = BagWriter(self._folder / "episode")

    def write(self, topic: str, kind: str, time_ns: int, cdr: bytes) -> None:
        """`topic` is relative to the namespace."""
        self._bag.write(f"{self._prefix}/{topic}", kind, time_ns, cdr)
        self._last_ns = max(self._last_ns, time_ns)

    def flush(self) -> None:
        self._bag.flush()

    def save(self, about: dict[str, Any]) -> Path:
        """After an OSError nothing is saved, and `discard` frees the space."""
        text = types().types[ABOUT_KIND](json.dumps({**about, "adp_episode": FORMAT}))
        self.flush()  # `about` then finds the message in a chunk without frames.
        self.write(topics.EPISODE, ABOUT_KIND, self._last_ns, bytes(types().serialize_cdr(text, ABOUT_KIND)))
        self._bag.close()
        bag = self._folder / "episode"
        sync(*bag.iterdir(), bag)
        with _locked(self._dataset / OPEN):
            episode = bag.rename(_next_place(self._dataset))
        sync(self._dataset)
        self.discard()
        return episode

    def discard(self) -> None:
        """Works on a full disk, and does nothing after `save`."""
        self._bag.abandon()
        shutil.rmtree(self._folder, ignore_errors=True)
        self._lock.close()


def saved(dataset: Path) -> list[Path]:
    return _folders(dataset, NAME)


def withdrawn(dataset: Path) -> list[Path]:
    return _folders(dataset / WITHDRAWN, WITHDRAWN_NAME)


def number(name: str) -> int:
    """Of an episode, whether it is withdrawn or not."""
    return int(name.split("_")[1])


def about(episode: Path, opened: IndexedBag | None = None) -> dict[str, Any]:
    """What the `episode` topic says, before any edit. The bag's index leads to it, so no frame is read."""
    bag = opened or IndexedBag(episode)
    stored = [bag.message(topics.EPISODE, index) for index in range(bag.count(topics.EPISODE))]
    try:
        found = json.loads(stored[-1].decode().data)
        version = found["adp_episode"]
    except (IndexError, ValueError, TypeError, KeyError, AttributeError):
        raise AdpError(f"{episode} has no `episode` topic of ours. Record episodes with `adp teleop`.") from None
    if version != FORMAT:
        raise Misread(f"{episode} has format {version}, and this release reads {FORMAT}. Update adp_ros.")
    return dict(found)


def withdraw(episode: Path) -> Path:
    """Move an episode out of its data set."""
    (episode.parent / WITHDRAWN).mkdir(exist_ok=True)
    return episode.rename(episode.parent / WITHDRAWN / f"{episode.name}_{time.time_ns()}")


def restore(episode: Path) -> Path:
    """Move a withdrawn episode back: to its old number, or if that was used again, to a new one."""
    dataset = episode.parents[1]
    (dataset / OPEN).mkdir(exist_ok=True)
    with _locked(dataset / OPEN):
        old_place = dataset / episode.name.rpartition("_")[0]
        return episode.rename(_next_place(dataset) if old_place.exists() else old_place)


def _folders(parent: Path, pattern: re.Pattern[str]) -> list[Path]:
    found = [path for path in parent.glob("episode_*") if pattern.fullmatch(path.name) and path.is_dir()]
    return sorted(found, key=lambda path: (number(path.name), path.name))


def _next_place(dataset: Path) -> Path:
    taken = [number(path.name) for path in dataset.iterdir() if NAME.fullmatch(path.name)]
    return dataset / f"episode_{max(taken, default=-1) + 1:06d}"


def _remove_leftovers(open_folder: Path) -> None:
    """The kernel frees a dead writer's lock, so a folder that can be locked has no writer."""
    for folder in open_folder.iterdir():
        if folder.is_dir():
            with suppress(OSError), _locked(folder, wait=False):
                shutil.rmtree(folder)


def _locked(folder: Path, wait: bool = True) -> IO[bytes]:
    """A file that holds the folder's lock until it is closed."""
    file = (folder / "lock").open("ab")
    try:
        fcntl.flock(file, fcntl.LOCK_EX if wait else fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        file.close()
        raise
    return file
