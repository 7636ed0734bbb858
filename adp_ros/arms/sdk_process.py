"""The process in which a real arm's SDK runs: `python -m adp_ros.arms.sdk_process SOCKET`.

Its one thread makes every call, at any pace that the arm needs, always with the newest command. It halts the arm when
commands stop coming or the driver goes away, and dies if a call hangs. remote.py is the other end.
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

from adp_ros.arms.base import Arm, ArmFault, finite
from adp_ros.control.poses import ArmInfo, ArmState, Array, lengths
from adp_ros.errors import AdpError
from adp_ros.plugins import ARMS
from adp_ros.processes import take_real_time

COMMAND_LIFE_S = 0.15
TICK_LIMIT_S = 1.0  # then an alarm, which works inside a C call too, ends this process
MAX_LATE_SHARE = 0.2  # of a period; a later tick starts a new grid, since catching up would fill the arm's queue
SLEPT_S = 0.002  # the end of each wait, since poll() rounds up to whole milliseconds
SPEED_ROUNDING = 1.001


class Phase(NamedTuple):
    may_move: bool
    silence_s: float  # after which the driver takes this process for hung


CONNECTING = Phase(may_move=False, silence_s=20.0)
IDLE = Phase(may_move=False, silence_s=2.0)
ENGAGED = Phase(may_move=True, silence_s=0.15)
INITIALISING = Phase(may_move=True, silence_s=90.0)


class SdkProcess:
    def __init__(self, arm: Arm, driver: Connection) -> None:
        self._arm = arm
        self._driver = driver
        self._command: tuple[float, Array, bool | None] | None = None  # with its time; None unless engaged
        self._due_s = time.monotonic()

    def run(self) -> None:
        period_s = self._arm.period_s
        may_skip_read = False
        while True:
            signal.setitimer(signal.ITIMER_REAL, TICK_LIMIT_S)
            try:
                self._serve_requests()
                wait_s = self._due_s - time.monotonic()
                if wait_s > SLEPT_S:
                    self._driver.poll(wait_s - SLEPT_S)
                    continue
                time.sleep(max(wait_s, 0))
                started_s = time.monotonic()
                if started_s - self._due_s >= MAX_LATE_SHARE * period_s:
                    self._due_s = started_s
                self._due_s += period_s
                if self._command is not None and not self._arm.is_paced:
                    self._due_s += period_s  # The next command should come first.
                self._send(started_s)
                if may_skip_read:  # on a slow connection, commands come first
                    may_skip_read = False
                else:
                    self._serve_requests()  # a halt does not wait for the read
                    self._driver.send(("state", checked_state(self._arm)))
                    may_skip_read = time.monotonic() > self._due_s
            except ArmFault as fault:
                if fault.reason == "arm_lost":
                    raise
                self._driver.send(("fault", (fault.reason, str(fault))))
                self.halt()

    def halt(self) -> None:
        if self._command is not None:
            self._command = None
            self._arm.halt()
            self._announce(IDLE)

    def _announce(self, phase: Phase) -> None:
        self._driver.send(("phase", tuple(phase)))  # as __main__.Phase, the driver could not unpickle it

    def _send(self, now_s: float) -> None:
        if self._command is None:
            return
        made_s, twist, gripper_open = self._command
        if now_s - made_s > COMMAND_LIFE_S:
            raise ArmFault("driver_stalled", "")
        is_within_limits = (lengths(twist) <= np.array(self._arm.info.top_speeds) * SPEED_ROUNDING).all()
        if not is_within_limits:  # the SDKs pass on even NaN
            raise ArmFault("arm_fault", f"The twist {twist} is beyond the arm's limits, and was not sent.")
        self._arm.send(twist, gripper_open)

    def _serve_requests(self) -> None:
        while self._driver.poll(0):
            request, value = self._driver.recv()
            self._serve(request, value)

    def _serve(self, request: str, value: Any) -> None:
        if request == "move":
            if self._command is not None:
                self._command = value
                if not self._arm.is_paced:
                    self._due_s = time.monotonic()
        elif request == "halt":
            self.halt()
        else:
            self._driver.send(("done", self._take_control(to_initialise=request == "initialise")))

    def _take_control(self, to_initialise: bool) -> str:
        """Returns the arm's refusal, if any."""
        self.halt()
        phase = INITIALISING if to_initialise else IDLE
        self._announce(phase)
        signal.setitimer(signal.ITIMER_REAL, phase.silence_s)
        self._command = (0.0, np.zeros(6), None)  # so that any failure is followed by a halt
        try:
            if to_initialise:
                self._arm.initialise()
            else:
                self._arm.engage()
        except ArmFault:
            raise
        except AdpError as refusal:
            self.halt()
            return str(refusal) or "The arm refused."
        if to_initialise:
            self.halt()
        else:
            self._command = (time.monotonic(), np.zeros(6), None)
            self._announce(ENGAGED)
        return ""


def checked_state(arm: Arm) -> ArmState:
    """The limits and stops rest on the arm's report, so one that is malformed ends the connection."""
    report = arm.read()
    state = ArmState(finite(report.pose), finite(report.joints_rad), finite(report.fingers_rad))
    joints = len(arm.info.joint_names) - 2
    if (state.pose.shape, state.joints_rad.shape, state.fingers_rad.shape) != ((6,), (joints,), (2,)):
        raise AdpError(
            f"{type(arm).__name__}.read must give a pose of 6 values, and an angle for each of info.joint_names: "
            "the last 2 in fingers_rad, and the rest in joints_rad."
        )
    return state


def main(driver: Connection) -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))  # through the halt below
    signal.setitimer(signal.ITIMER_REAL, CONNECTING.silence_s)
    # The first two are the driver going away, and the last a halt that fails on a connection that is already lost.
    with contextlib.suppress(EOFError, ConnectionError, ArmFault), contextlib.ExitStack() as at_exit:
        try:
            settings, was_left_moving = driver.recv()
            arm = ARMS.load(settings.arm)(settings)
            at_exit.callback(arm.close)
            if was_left_moving:  # by an SDK process that died
                arm.rescue()
            if not isinstance(getattr(arm, "info", None), ArmInfo):
                raise AdpError(f"{type(arm).__name__} has no `info`. Set it to an ArmInfo in `__init__`.")
            for thread_id in os.listdir("/proc/self/task"):  # the SDK's too
                take_real_time(int(thread_id))
            process = SdkProcess(arm, driver)
            at_exit.callback(process.halt)
            driver.send(("connected", (arm.info, checked_state(arm))))
            gc.freeze()
            process.run()
        except (AdpError, ConnectionError) as error:  # an SDK may lose a connection of its own
            driver.send(("lost", str(error)))


if __name__ == "__main__":
    main(Connection(int(sys.argv[1])))
