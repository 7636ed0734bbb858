"""The process that owns a real arm's SDK: `python -m adp_ros.arms.sdk_process SOCKET`.

Its one thread makes every call, at the arm's own pace, always with the newest command. It halts the arm when commands
stop coming or the driver goes away, and dies if a call hangs. remote.py is the other end.
It inherits the arm's lock as an open descriptor, and so holds it until it ends.
"""

import contextlib
import gc
import os
import signal
import sys
import time
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

import numpy as np

from adp_ros.arms.base import ArmFault, Link
from adp_ros.control.poses import Array, lengths
from adp_ros.errors import AdpError
from adp_ros.processes import take_real_time
from adp_ros.settings import Settings

COMMAND_LIFE_S = 0.15
TICK_LIMIT_S = 1.0  # then an alarm, which works inside a C call too, ends this process
MAX_LATE_SHARE = 0.2  # of a period; a later tick starts a new grid, since catching up would fill the arm's queue


class Phase(NamedTuple):
    may_move: bool
    silence_s: float  # after which the driver takes this process for hung


CONNECTING, IDLE, ENGAGED, INITIALISING = Phase(False, 20.0), Phase(False, 2.0), Phase(True, 0.15), Phase(True, 90.0)


class SdkProcess:
    def __init__(self, link: Link, driver: Connection) -> None:
        self._link, self._driver = link, driver
        self._command: tuple[float, Array, bool | None] | None = None  # with its time; None unless engaged

    def run(self) -> None:
        period_s, due_s, may_skip_read = self._link.period_s, time.monotonic(), False
        while True:
            signal.setitimer(signal.ITIMER_REAL, TICK_LIMIT_S)
            try:
                self._take_orders()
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
                    self._take_orders()  # a halt does not wait for the read
                    self._driver.send(("state", self._link.read()))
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
            self._announce(IDLE)

    def _announce(self, phase: Phase) -> None:
        self._driver.send(("phase", tuple(phase)))  # as __main__.Phase, the driver could not unpickle it

    def _send(self, now_s: float) -> None:
        if self._command is None:
            return
        made_s, twist, gripper_open = self._command
        if now_s - made_s > COMMAND_LIFE_S:
            raise ArmFault("driver_stalled", "")
        if not (lengths(twist) <= np.array(self._link.info.top_speeds) * 1.001).all():  # the SDKs pass on even NaN
            raise ArmFault("arm_fault", f"The twist {twist} is beyond the arm's limits, and was not sent.")
        self._link.send(twist, gripper_open)

    def _take_orders(self) -> None:
        while self._driver.poll(0):
            self._obey(*self._driver.recv())

    def _obey(self, order: str, value: Any) -> None:
        if order == "move":
            self._command = value if self._command is not None else None
        elif order == "halt":
            self.halt()
        else:
            self.halt()
            phase = INITIALISING if order == "initialise" else IDLE
            self._announce(phase)
            signal.setitimer(signal.ITIMER_REAL, phase.silence_s)
            self._command, refusal = (0.0, np.zeros(6), None), ""  # so that any failure is followed by a halt
            try:
                self._link.initialise() if order == "initialise" else self._link.engage()
            except ArmFault:
                raise
            except AdpError as error:
                refusal = str(error)
            if refusal or order == "initialise":
                self.halt()
            else:
                self._command = (time.monotonic(), np.zeros(6), None)
                self._announce(ENGAGED)
            self._driver.send(("done", refusal))


def connect(settings: Settings) -> Link:
    if settings.arm == "jaco2":
        from adp_ros.arms.jaco2 import Jaco2

        return Jaco2(settings)
    from adp_ros.arms.kortex import Kortex

    return Kortex(settings)


def main(driver: Connection) -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))  # through the halt below
    signal.setitimer(signal.ITIMER_REAL, CONNECTING.silence_s)
    # The first two are the driver going away, and the last a halt that fails on a link that is already lost.
    with contextlib.suppress(EOFError, ConnectionError, ArmFault), contextlib.ExitStack() as at_exit:
        try:
            settings, left_moving = driver.recv()
            link = connect(settings)
            at_exit.callback(link.close)
            if left_moving:  # by an owner that died
                link.halt()
            for thread_id in os.listdir("/proc/self/task"):  # the SDK's too
                take_real_time(int(thread_id))
            owner = SdkProcess(link, driver)
            at_exit.callback(owner.halt)
            driver.send(("connected", (link.info, link.read())))
            gc.freeze()
            owner.run()
        except AdpError as error:
            driver.send(("lost", str(error)))


if __name__ == "__main__":
    main(Connection(int(sys.argv[1])))
