"""A real arm as the driver sees it. Its SDK runs in another process, so no hang or crash there can hold us up."""

import contextlib
import os
import queue
import signal
import subprocess
import sys
import threading
import time
from multiprocessing.connection import Connection, Pipe

from adp_ros.arms import sdk_process
from adp_ros.arms.base import BLIND_FAULTS, Arm, ArmFault
from adp_ros.arms.lock import lock_arm
from adp_ros.control.poses import ArmState, Array
from adp_ros.errors import AdpError
from adp_ros.plugins import ARMS
from adp_ros.processes import module_arguments, take_real_time
from adp_ros.settings import Settings

POLL_S = 0.02
EXIT_S = 0.3  # for the SDK process to halt the arm and close the SDK
RETRY_S = 2.0
CLOSE_S = 3.0
RESCUING = sdk_process.Phase(may_move=True, silence_s=5.0)  # connecting to halt an arm, which is soon tried again
HUNG = "The arm's SDK stopped answering."
STANDARD_ERROR = 2


class RemoteArm(Arm):
    """`read` raises each fault once, and for as long as it has no pose. `send` does nothing unless engaged."""

    def __init__(self, settings: Settings) -> None:
        """Locks the arm, and connects without taking control."""
        kind: type[Arm] = ARMS.load(settings.arm)
        self.axis_directions = kind.axis_directions
        self._hardware = kind.hardware(settings)
        self._environment = os.environ | self._hardware.environment
        self._state: ArmState | None = None  # None while the connection is down
        self._blindness: tuple[str, str] | None = None  # the reason and the message, while the arm cannot be read
        self._engaged = False
        self._lost_because = ""
        self._phase = sdk_process.CONNECTING
        self._sending = threading.Lock()
        self._faults: queue.SimpleQueue[ArmFault] = queue.SimpleQueue()
        self._answers: queue.SimpleQueue[str] = queue.SimpleQueue()
        self._closing = threading.Event()
        self._first_try_over = threading.Event()
        self._arm_lock = lock_arm(self._hardware)
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()
        self._first_try_over.wait()
        if self._state is None:
            self.close()
            raise AdpError(self._lost_because)

    def read(self) -> ArmState:
        state = self._state
        if not self._faults.empty():
            raise self._faults.get()
        if state is None:
            raise ArmFault("arm_lost", self._lost_because)
        if blindness := self._blindness:
            raise ArmFault(*blindness)
        return state

    def engage(self) -> None:
        if not self._engaged:
            self._ask("engage")
            self._engaged = True

    def initialise(self) -> None:
        self._ask("initialise")

    def send(self, twist: Array, gripper_open: bool | None) -> None:
        if self._engaged:
            self._tell("move", (time.monotonic(), twist, gripper_open))

    def halt(self) -> None:
        self._engaged = False
        self._tell("halt")

    def close(self) -> None:
        self.halt()
        self._closing.set()
        self._thread.join(CLOSE_S)
        self._process.kill()  # if it still hangs
        self._thread.join(EXIT_S)  # for it to release the lock

    def _tell(self, request: str, value: object = None) -> None:
        if self._state is not None:
            with self._sending, contextlib.suppress(OSError):  # the listening thread reports the loss
                self._pipe.send((request, value))

    def _ask(self, request: str) -> None:
        self._answers = queue.SimpleQueue()
        self.read()
        self._tell(request)
        refusal = self._answers.get()  # the listening thread's timeouts bound this wait
        if refusal:
            raise AdpError(refusal)

    def _run(self) -> None:
        with self._arm_lock:  # held between SDK processes too, and until the last one has ended
            self._keep_connected()

    def _keep_connected(self) -> None:
        take_real_time()
        urgent = False
        while True:
            was_connected = self._run_sdk_process(urgent)
            if not self._first_try_over.is_set():  # it never connected
                self._first_try_over.set()
                return
            # One that ended while the arm could move is replaced at once, even at exit, and the next one halts the arm.
            urgent = was_connected and self._phase.may_move
            if not urgent and self._closing.wait(RETRY_S):
                return

    def _run_sdk_process(self, urgent: bool) -> bool:
        """Until it ends. Returns whether it connected."""
        self._start_sdk_process(urgent)
        try:
            self._pipe.send((self._hardware.settings, self._phase.may_move))
            cause = self._listen(self._pipe)
        except (EOFError, OSError):
            cause = _describe_exit(self._process.wait())
        was_connected = self._state is not None
        self._lost_because = cause
        self._state = None
        self._engaged = False
        if was_connected:
            self._faults.put(ArmFault("arm_lost", cause))
        self._answers.put(cause)
        with self._sending:
            self._pipe.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(0 if cause == HUNG else EXIT_S)  # a Gen3 stops only once its connection is gone
        self._process.kill()
        self._process.wait()
        return was_connected

    def _start_sdk_process(self, urgent: bool) -> None:
        self._pipe, theirs = Pipe()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, *module_arguments(sdk_process.__name__), str(theirs.fileno())],
                env=self._environment,
                # It shares the lock, since it can still command the arm after this process is killed.
                pass_fds=[theirs.fileno(), self._arm_lock.fileno()],
                stdout=STANDARD_ERROR,
                start_new_session=True,  # Ctrl-Z must not freeze it while the arm moves
            )
        if not urgent:  # so its imports can wait their turn
            with contextlib.suppress(OSError):
                os.sched_setscheduler(self._process.pid, os.SCHED_OTHER, os.sched_param(0))

    def _listen(self, pipe: Connection) -> str:
        """Until the connection ends. Returns why."""
        heard_s = time.monotonic()
        self._phase = RESCUING if self._phase.may_move else sdk_process.CONNECTING
        while self._phase.may_move or not self._closing.is_set():
            if not pipe.poll(POLL_S):
                is_interrupted = self._closing.is_set() and self._phase == sdk_process.INITIALISING
                is_silent = time.monotonic() - heard_s > self._phase.silence_s and not pipe.poll(0)
                if is_interrupted or is_silent:
                    return HUNG
                continue
            kind, value = pipe.recv()
            heard_s = time.monotonic()
            if kind == "state":
                self._state = value
                self._blindness = None
            elif kind == "phase":
                self._phase = sdk_process.Phase(*value)
            elif kind == "connected":
                info, state = value
                if self._first_try_over.is_set() and info.model != self.info.model:
                    return f"A {info.model} is connected in place of the {self.info.model}. Launch again."
                self.info = info
                self._state = state
                self._phase = sdk_process.IDLE
                self._first_try_over.set()
            elif kind == "done":
                self._answers.put(value)
            elif kind == "fault":
                self._on_fault(*value)
            elif kind == "lost":
                return str(value) or "The connection failed."
        return "The link is closed."

    def _on_fault(self, reason: str, message: str) -> None:
        self._engaged = False
        if self._blindness is None:  # or it is the same fault again
            self._faults.put(ArmFault(reason, message))
        if reason in BLIND_FAULTS:
            self._blindness = (reason, message)
        self._answers.put(message or reason)


def _describe_exit(code: int) -> str:
    if code == -signal.SIGALRM:
        return HUNG
    how = signal.Signals(-code).name if code < 0 else f"exit code {code}"
    return f"The arm's SDK crashed ({how})."
