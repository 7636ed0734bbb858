"""The process that owns a real arm's SDK: `python -m adp_ros.arms.owner SOCKET`.

Its one thread makes every call, at the arm's own pace, always with the newest command. It halts the arm when commands
stop coming or the driver goes away, and dies if a call hangs. remote.py is the other end.
"""

import contextlib
import gc
import signal
import sys
import time
from multiprocessing.connection import Connection
from typing import Any

import numpy as np

from adp_ros.arms.base import ArmFault, Link
from adp_ros.control.poses import Array, lengths
from adp_ros.errors import AdpError
from adp_ros.settings import Settings

COMMAND_LIFE_S = 0.15
# How long each kind of work may take before an alarm, which works inside a C call too, ends this process.
TICK_LIMIT_S, ENGAGE_LIMIT_S, CONNECT_LIMIT_S, INITIALISE_LIMIT_S = 1.0, 2.0, 20.0, 90.0
MAX_LATE_SHARE = 0.2  # of a period; a later tick starts a new grid, since catching up would fill the arm's queue


class Owner:
    def __init__(self, link: Link, driver: Connection) -> None:
        self._link, self._driver = link, driver
        self._command: tuple[float, Array, bool | None] | None = None  # with its time; None unless engaged

    def run(self) -> None:
        period_s, due_s, may_skip_read = self._link.period_s, time.monotonic(), False
        while True:
            signal.setitimer(signal.ITIMER_REAL, TICK_LIMIT_S)
            try:
                while self._driver.poll(0):
                    self._obey(*self._driver.recv())
                # poll() rounds up to whole milliseconds, so the last two are slept.
                if due_s - time.monotonic() > 0.002:
                    self._driver.poll(due_s - time.monotonic() - 0.002)
                    continue
                time.sleep(max(due_s - time.monotonic(), 0))
                started_s = time.monotonic()
                due_s = (due_s if started_s - due_s < MAX_LATE_SHARE * period_s else started_s) + period_s
                self._send(started_s)
                if may_skip_read:  # on a slow link, points come first
                    may_skip_read = False
                else:
                    while self._driver.poll(0):  # a halt does not wait for the read
                        self._obey(*self._driver.recv())
                    self._driver.send(("state", (self._link.read(), self._command is not None)))
                    may_skip_read = time.monotonic() > due_s
            except ArmFault as fault:
                if fault.reason == "arm_lost":
                    raise
                self._driver.send(("fault", (fault.reason, str(fault))))
                self.halt()

    def halt(self) -> None:
        engaged, self._command = self._command is not None, None
        if engaged:
            self._link.halt()

    def _send(self, now_s: float) -> None:
        if self._command is None:
            return
        made_s, twist, gripper_open = self._command
        if now_s - made_s > COMMAND_LIFE_S:
            raise ArmFault("driver_stalled", "")
        if not (lengths(twist) <= np.array(self._link.info.top_speeds) * 1.001).all():  # the SDKs pass on even NaN
            raise ArmFault("arm_fault", f"The twist {twist} is beyond the arm's limits, and was not sent.")
        self._link.send(twist, gripper_open)

    def _obey(self, order: str, value: Any) -> None:
        if order == "move":
            self._command = value if self._command is not None else None
        elif order == "halt":
            self.halt()
        else:
            self.halt()
            signal.setitimer(signal.ITIMER_REAL, INITIALISE_LIMIT_S if order == "initialise" else ENGAGE_LIMIT_S)
            try:
                if order == "initialise":
                    self._link.initialise()
                else:
                    self._command = (time.monotonic(), np.zeros(6), None)  # so that a failure is followed by a halt
                    self._link.engage()
                    self._command = (time.monotonic(), np.zeros(6), None)
            except ArmFault:
                raise
            except AdpError as refusal:
                self.halt()
                self._driver.send(("done", str(refusal)))
            else:
                self._driver.send(("done", ""))


def connect(settings: Settings) -> Link:
    if settings["arm"] == "jaco2":
        from adp_ros.arms.jaco2 import Jaco2

        return Jaco2(settings)
    from adp_ros.arms.kortex import Kortex

    return Kortex(settings)


def main(driver: Connection) -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))  # through the halt below
    signal.setitimer(signal.ITIMER_REAL, CONNECT_LIMIT_S)
    # The first two are the driver going away, and the last a halt that fails on a link that is already lost.
    with contextlib.suppress(EOFError, ConnectionError, ArmFault), contextlib.ExitStack() as at_exit:
        try:
            link = connect(driver.recv())
            at_exit.callback(link.close)
            owner = Owner(link, driver)
            at_exit.callback(owner.halt)
            driver.send(("connected", (link.info, link.read())))
            gc.freeze()
            owner.run()
        except AdpError as error:
            driver.send(("lost", str(error)))


if __name__ == "__main__":
    main(Connection(int(sys.argv[1])))
