"""The folder that a run writes. A kill at any moment leaves what the same command can go on from."""

import fcntl
import json
import os
import shutil
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from adp_ros.errors import AdpError
from adp_ros.files import sync
from adp_ros.policy.checkpoint import UNFINISHED

FORMAT = 1  # of the report and of all that is in UNFINISHED
REPORT = "training.json"
PLOT = "loss.png"


def publish(unfinished: Path, path: Path) -> None:
    """Rename a file or a folder once it is on the disk, so that not even a power cut leaves half of it."""
    sync(*unfinished.rglob("*"), unfinished)
    unfinished.replace(path)
    sync(path.parent)


def write_json(path: Path, document: Any) -> None:
    path.write_text(json.dumps(document, indent=1) + "\n", encoding="utf-8")


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.work = path / UNFINISHED
        self.state = self.work / "state.pt"
        self._options = self.work / "options.json"
        self._new_options = self.work / "new.json"

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Lock the folder. This comes first of all, so that a bad path does not cost a download or a training run."""
        try:
            is_new = not self.path.exists()
            self.path.mkdir(parents=True, exist_ok=True)
            descriptor = os.open(self.path, os.O_RDONLY)
        except OSError as error:
            raise AdpError(f"Cannot make the folder {self.path} ({error.strerror}). Choose another --out.") from error
        try:
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise AdpError(f"Another run is writing {self.path}. Wait for it, or choose another --out.") from None
            self._check_nothing_is_overwritten()
            try:
                yield
            finally:
                if is_new and not any(self.path.iterdir()):  # the run was refused
                    self.path.rmdir()
        finally:
            os.close(descriptor)

    def _check_nothing_is_overwritten(self) -> None:
        if self._holds_a_run() or all(self._is_leftover(path) for path in self.path.iterdir()):
            return
        done = ""
        if (self.path / REPORT).is_file():
            done = " Its training has finished, so it is ready to run. To train it further, give it as --base."
        raise AdpError(f"{self.path} is not empty, and nothing is overwritten.{done} Choose another --out.")

    def _holds_a_run(self) -> bool:
        if self._options.is_file():
            return True
        # A finished run that was killed while it cleaned up also has a state and no options.
        return self.state.is_file() and not (self.path / REPORT).is_file()

    def _is_leftover(self, path: Path) -> bool:
        """Whether it is all that a run left which was killed before it had stored its options."""
        return path == self.work and path.is_dir() and set(path.iterdir()) <= {self._new_options}

    def begin(self, options: dict[str, Any]) -> None:
        """Go on with the run that is here, which must have the same options unless it has saved no step."""
        options = {"format": FORMAT} | options
        before = self._read_options()
        if self.state.is_file():
            self._check_options(before, options)
            self._check_state()
        if before == options:
            return
        shutil.rmtree(self.work, ignore_errors=True)
        self.work.mkdir()
        write_json(self._new_options, options)
        publish(self._new_options, self._options)

    def saved_option(self, name: str) -> Any:
        """Its value in the run that has saved steps here, or None. `begin` deals with a damaged file."""
        if not self.state.is_file():
            return None
        options = self._read_options() or {}
        return options.get(name)

    def _read_options(self) -> dict[str, Any] | None:
        """None if the file is missing or damaged."""
        try:
            options = json.loads(self._options.read_bytes())
        except (FileNotFoundError, ValueError, RecursionError):
            return None
        if not isinstance(options, dict) or "format" not in options:
            return None
        return options

    def _check_options(self, before: dict[str, Any] | None, options: dict[str, Any]) -> None:
        if before is None:
            # Only the user knows whether the saved steps came from these options.
            write_json(self._new_options, options)
            raise AdpError(
                f"{self._options} is damaged or missing, so this command cannot be compared with the one that began "
                f"the run. The saved steps are untouched. If the data, the base and the options are the same, rename "
                f"{self._new_options} to {self._options.name} and run it again. Otherwise choose another --out."
            )
        if before == options:
            return
        changes = []
        for name in options | before:
            if before.get(name) != options.get(name):
                changes.append(f"{name} was {before.get(name, 'not given')} and is {options.get(name, 'not given')}")
        raise AdpError(
            f"{self.path} holds an unfinished run, but {'; '.join(changes) or 'it has other options'}. "
            "Go back to what it was to resume it, or choose another --out."
        )

    def _check_state(self) -> None:
        """torch writes a zip file with checksums and does not read them, so it would load changed weights."""
        with self.state.open("rb") as file:
            try:
                is_whole = zipfile.ZipFile(file).testzip() is None
            except Exception:  # the library raises several kinds
                is_whole = False
        if not is_whole:
            raise AdpError(
                f"{self.state} is damaged, so the run cannot resume. Any step_* snapshots beside it still work. "
                "Put back a copy of the file, or train again with another --out."
            )

    def check_room(self, needs: dict[str, int]) -> None:
        """`needs` are bytes, by what they are for, over the whole run."""
        used_bytes = sum(path.stat().st_size for path in self.path.rglob("*") if path.is_file())
        room_bytes = shutil.disk_usage(self.path).free + used_bytes
        needed_bytes = sum(needs.values())
        if needed_bytes > room_bytes:
            parts = ", ".join(f"{size / 1e9:.1f} for {name}" for name, size in needs.items())
            raise AdpError(
                f"This run needs {needed_bytes / 1e9:.1f} GB ({parts}), and {self.path} has room for "
                f"{room_bytes / 1e9:.1f} GB. Free some, ask for fewer --snapshots, or choose another --out."
            )

    def snapshot(self, step: int, write: Callable[[Path], None]) -> Path:
        path = self.path / f"step_{step:06d}"
        if not path.exists():
            publish(self._staged(write), path)
        return path

    def deliver(self, write: Callable[[Path], None]) -> None:
        """Put the final checkpoint in place. Its configuration comes last, since nothing loads without it."""
        for path in sorted(self._staged(write).iterdir(), key=lambda path: path.name == "config.json"):
            if (self.path / path.name).is_dir():  # from a run that was killed in this loop
                shutil.rmtree(self.path / path.name)
            publish(path, self.path / path.name)

    def end(self) -> None:
        # The options go first. With them and without its state, the run would start again over its own result.
        self._options.unlink()
        shutil.rmtree(self.work)

    def _staged(self, write: Callable[[Path], None]) -> Path:
        staging = self.work / "checkpoint"
        shutil.rmtree(staging, ignore_errors=True)
        write(staging)
        return staging
