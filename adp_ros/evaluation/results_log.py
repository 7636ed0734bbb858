"""The file of finished episodes that every evaluation adds to, and that the same command resumes from.

It holds one JSON object a line. Format 2 added which code ran, and format 3 the time to react to a moved object.
Older files still open, and are added to, never rewritten.
"""

import fcntl
import json
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import IO, Any, ClassVar, Generic, Protocol, TypeVar

from adp_ros.errors import AdpError

FORMAT = 3
READABLE_FORMATS = (1, 2, 3)

Conditions = dict[str, Any]  # all that the episodes of one log must share, such as the checkpoint
# From the stored conditions and today's, the names of those that differ. It knows how earlier releases wrote them.
FindChanges = Callable[[Conditions, Conditions], list[str]]


class Result(Protocol):
    """A dataclass that says how one episode went."""

    __dataclass_fields__: ClassVar[dict[str, Any]]

    @property
    def key(self) -> tuple[Any, ...]:
        """Tells the episode from the others in its log."""


ResultT = TypeVar("ResultT", bound=Result)


class ResultsLog(Generic[ResultT]):
    """Made by `open_log`. With no file, it only remembers the results of this run."""

    def __init__(
        self, file: IO[bytes] | None, result_type: type[ResultT], has_header: bool, conditions_path: Path | None
    ) -> None:
        self.finished: dict[tuple[Any, ...], ResultT] = {}
        self.conditions: Conditions | None = None
        self._file = file
        self._conditions_path = conditions_path
        self._whole_bytes = 0  # of the file, without a last line that a kill cut short
        if file is None:
            return
        with _refusing_damage(file.name):
            rows = self._read_rows(file)
            if has_header and rows:
                self.conditions = _checked(rows.pop(0))
            for row in rows:
                fields = _checked({"format": 1} | row)  # LIBERO's rows of format 1 do not state it
                result = result_type(**fields)
                self.finished[result.key] = result
        if conditions_path and conditions_path.exists():
            with _refusing_damage(conditions_path):
                self.conditions = _checked(json.loads(conditions_path.read_bytes()))

    def require(self, conditions: Conditions, find_changes: FindChanges) -> None:
        """Refuse to mix results of other conditions. A log that has no result yet takes on the new ones."""
        if self._file is None:
            return
        conditions = json.loads(json.dumps(conditions))  # which turns tuples into lists, as storing does
        if self.conditions is None:
            self._store(conditions)
            return
        place = self._conditions_path or self._file.name
        with _refusing_damage(place):
            changes = find_changes(self.conditions, conditions)
        if not self.finished:
            self._store(conditions)
        elif changes:
            raise AdpError(
                f"{place} was run with another {' and '.join(changes)}, so the results would not compare. "
                "Repeat its settings, or choose another --out."
            )

    def add(self, result: ResultT) -> None:
        """It is on the disk when this returns."""
        self.finished[result.key] = result
        self._append(asdict(result))

    def _read_rows(self, file: IO[bytes]) -> list[Any]:
        file.seek(0)
        whole_lines, newline, cut_line = file.read().rpartition(b"\n")
        if cut_line and not cut_line.startswith(b"{"):
            raise ValueError("it holds other text")
        self._whole_bytes = len(whole_lines + newline)
        return [json.loads(line) for line in whole_lines.splitlines() if line.strip()]

    def _store(self, conditions: Conditions) -> None:
        self.conditions = conditions
        if self._conditions_path:
            self._conditions_path.write_text(json.dumps({"format": FORMAT} | conditions), encoding="utf-8")
        else:
            self._whole_bytes = 0  # the header is the first line
            self._append(conditions)

    def _append(self, fields: dict[str, Any]) -> None:
        if self._file is None:
            return
        line = json.dumps({"format": FORMAT} | fields) + "\n"
        self._file.truncate(self._whole_bytes)
        self._whole_bytes += self._file.write(line.encode())
        self._file.flush()
        os.fsync(self._file.fileno())


@contextmanager
def open_log(
    folder: Path | None,
    name: str,
    result_type: type[ResultT],
    *,
    has_header: bool = False,
    conditions_name: str | None = None,
) -> Iterator[ResultsLog[ResultT]]:
    """Lock and read a log. Its conditions, if it has any, are in a header line or in a file of their own."""
    if folder is None:
        yield ResultsLog(None, result_type, has_header, None)
        return
    try:
        folder.mkdir(parents=True, exist_ok=True)
        file = (folder / name).open("a+b")
    except OSError as error:
        raise AdpError(f"Cannot write in {folder} ({error.strerror}). Choose another --out.") from error
    with file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise AdpError(f"Another run is writing {file.name}. Wait for it, or choose another --out.") from None
        conditions_path = folder / conditions_name if conditions_name else None
        yield ResultsLog(file, result_type, has_header, conditions_path)


def _checked(stored: dict[str, Any]) -> dict[str, Any]:
    """The fields of a row or of the conditions, if this release can read their format."""
    if stored["format"] not in READABLE_FORMATS:
        raise ValueError("it has a newer format")
    return {name: value for name, value in stored.items() if name != "format"}


@contextmanager
def _refusing_damage(place: str | Path) -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        raise AdpError(
            f"{place} is not a run that we can resume ({error}). Restore it, or choose another --out."
        ) from error
