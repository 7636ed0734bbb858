"""A file of JSON lines that a run adds to, and that the next run goes on from."""

import fcntl
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from adp_ros.errors import AdpError


class Lines:
    """With no file, nothing is stored."""

    def __init__(self, file: IO[bytes] | None) -> None:
        self._file, self._whole_bytes = file, 0
        self.name = file.name if file else ""

    def read(self) -> list[Any]:
        """Less a last line that a kill cut short. Raises ValueError for another kind of file."""
        if self._file is None:
            return []
        self._file.seek(0)
        whole, newline, torn = self._file.read().rpartition(b"\n")
        if torn[:1] not in (b"", b"{"):
            raise ValueError("it holds other text")
        self._whole_bytes = len(whole + newline)
        return [json.loads(line) for line in whole.splitlines() if line.strip()]

    def forget(self) -> None:
        """The next line is the first."""
        self._whole_bytes = 0

    def add(self, row: dict[str, Any]) -> None:
        if self._file:
            self._file.truncate(self._whole_bytes)
            self._whole_bytes += self._file.write(json.dumps(row).encode() + b"\n")
            self._file.flush()
            os.fsync(self._file.fileno())


@contextmanager
def open_lines(folder: Path | None, name: str) -> Iterator[Lines]:
    if folder is None:
        yield Lines(None)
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
        yield Lines(file)
