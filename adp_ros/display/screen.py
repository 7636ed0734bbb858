"""The nodes' logs and a status line. A terminal that is paused, or a pipe that is full, holds up only this."""

import io
import os
import sys
import threading
import time
from collections import deque
from collections.abc import Callable

from rich.console import Console
from rich.live import Live
from rich.text import Text

HELD_LINES = 2000  # while the output is blocked; then the oldest are dropped
REFRESH_S = 0.1
LOGGED_STATUS_S = 1.0  # where the output is no terminal
CLOSE_S = 1.0


class StatusScreen:
    def __init__(self, status: Callable[[], str]) -> None:
        self._status = status
        self._lines: deque[str] = deque(maxlen=HELD_LINES)
        read_end, self.log_descriptor = os.pipe()
        self._reader = threading.Thread(target=self._read, args=[read_end], daemon=True)
        self._writer = threading.Thread(target=self._write, daemon=True)
        self._closing = threading.Event()
        self._reader.start()
        self._writer.start()

    def close(self) -> None:
        os.close(self.log_descriptor)
        self._reader.join(CLOSE_S)
        self._closing.set()
        self._writer.join(CLOSE_S)

    def _read(self, descriptor: int) -> None:
        with open(descriptor, encoding="utf-8", errors="replace") as lines:
            for line in lines:
                self._lines.append(line.rstrip())

    def _write(self) -> None:
        # Not sys.stderr: a write that never ends would hold its lock, which Python needs in order to exit.
        raw = io.FileIO(sys.stderr.fileno(), "w", closefd=False)
        console = Console(file=io.TextIOWrapper(raw, errors="replace", write_through=True), soft_wrap=True)
        logged_s = time.monotonic()
        with Live(
            console=console, auto_refresh=False, transient=True, redirect_stdout=False, redirect_stderr=False
        ) as live:
            while not self._closing.wait(REFRESH_S):
                self._print_lines(console)
                if console.is_terminal:
                    live.update(Text(self._status()), refresh=True)
                elif time.monotonic() - logged_s > LOGGED_STATUS_S:
                    logged_s = time.monotonic()
                    console.print(Text(self._status()))
            self._print_lines(console)

    def _print_lines(self, console: Console) -> None:
        while self._lines:
            console.print(Text(self._lines.popleft()))
