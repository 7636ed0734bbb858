"""A real arm as the driver sees it. Its SDK lives in an owner process, so no hang or crash there can hold us up."""

import contextlib
import os
import queue
import signal
import subprocess
import sys
import threading
import time
from dataclasses import replace
from multiprocessing.connection import Connection, Pipe

from adp_ros.arms import jaco2_sdk, sdk_process
from adp_ros.arms.address import numeric_address
from adp_ros.arms.base import ArmFault
from adp_ros.arms.lock import lock_arm
from adp_ros.control.poses import ArmInfo, ArmState, Array
from adp_ros.errors import AdpError
from adp_ros.processes import module_arguments, take_real_time
from adp_ros.settings import Settings

POLL_S = 0.02
EXIT_S = 0.3  # for it to halt the arm and close the SDK
RETRY_S, CLOSE_S = 2.0, 3.0
RESCUING = sdk_process.Phase(True, 5.0)  # connecting to halt an arm, which is soon tried again
HUNG = "The arm's SDK stopped answering."


class RemoteArm:
    info: ArmInfo

    def __init__(self, settings: Settings) -> None:
        """Locks the arm, and connects without taking control."""
        if settings.arm == "kortex":
            settings = replace(settings, address=numeric_address(settings.address))
        self._settings = settings
        self._environment = dict(os.environ)
        if settings.arm == "jaco2":  # the SDK opens its second library by bare name, so this must be set at start
            folders = [str(jaco2_sdk.find(settings.sdk).parent), os.environ.get("LD_LIBRARY_PATH")]
            self._environment["LD_LIBRARY_PATH"] = os.pathsep.join(filter(None, folders))
        self._state: ArmState | None = None  # None while the link is down
        self._engaged, self._lost_because = False, ""
        self._phase = sdk_process.CONNECTING
        self._sending = threading.Lock()
        self._faults: queue.SimpleQueue[ArmFault] = queue.SimpleQueue()
        self._answers: queue.SimpleQueue[str] = queue.SimpleQueue()
        self._closing, self._settled = threading.Event(), threading.Event()
        self._arm_lock = lock_arm(settings)
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()
        self._settled.wait()
        if self._state is None:
            self.close()
            raise AdpError(self._lost_because)

    def read(self) -> ArmState:
        state = self._state
        if not self._faults.empty():
            raise self._faults.get()
        if state is None:
            raise ArmFault("arm_lost", self._lost_because)
        return state

    def engage(self) -> None:
        if not self._engaged:
            self._ask("engage")
            self._engaged = True

    def initialise(self) -> None:
        """The firmware's own blocking moves, outside all our limits."""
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

    def _tell(self, order: str, value: object = None) -> None:
        if self._state is not None:
            with self._sending, contextlib.suppress(OSError):  # the listening thread reports the loss
                self._pipe.send((order, value))

    def _ask(self, order: str) -> None:
        self._answers = queue.SimpleQueue()
        self.read()
        self._tell(order)
        if refusal := self._answers.get():  # the listening thread's patience bounds this wait
            raise AdpError(refusal)

    def _run(self) -> None:
        with self._arm_lock:  # held between owners too, and until the last one has ended
            self._keep_connected()

    def _keep_connected(self) -> None:
        take_real_time()
        urgent = False
        while True:
            was_up = self._run_owner(urgent)
            if not self._settled.is_set():  # it never connected
                return self._settled.set()
            # An owner that ended while the arm could move is replaced at once, even at exit, and the next one halts it.
            urgent = was_up and self._phase.may_move
            if not urgent and self._closing.wait(RETRY_S):
                return

    def _run_owner(self, urgent: bool) -> bool:
        """Returns whether it connected."""
        self._pipe, theirs = Pipe()
        with theirs:  # in its own session: Ctrl-Z must not freeze it while the arm moves
            command = [sys.executable, *module_arguments(sdk_process.__name__), str(theirs.fileno())]
            # It shares the lock, since it can still command the arm after this process is killed.
            inherited = [theirs.fileno(), self._arm_lock.fileno()]
            process = subprocess.Popen(
                command, env=self._environment, pass_fds=inherited, stdout=2, start_new_session=True
            )
        self._process = process
        if not urgent:  # so its imports can wait their turn
            with contextlib.suppress(OSError):
                os.sched_setscheduler(process.pid, os.SCHED_OTHER, os.sched_param(0))
        try:
            self._pipe.send((self._settings, self._phase.may_move))
            because = self._listen(self._pipe)
        except (EOFError, OSError):
            because = _ending(process.wait())
        was_up, self._state, self._engaged, self._lost_because = self._state is not None, None, False, because
        self._report("arm_lost" if was_up else "", because)
        with self._sending:
            self._pipe.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(0 if because == HUNG else EXIT_S)  # a Gen3 stops only once its connection is gone
        process.kill()
        process.wait()
        return was_up

    def _listen(self, pipe: Connection) -> str:
        """Until the link ends. Returns why."""
        heard_s, self._phase = time.monotonic(), RESCUING if self._phase.may_move else sdk_process.CONNECTING
        while self._phase.may_move or not self._closing.is_set():
            if not pipe.poll(POLL_S):
                interrupted = self._closing.is_set() and self._phase == sdk_process.INITIALISING
                if interrupted or (time.monotonic() - heard_s > self._phase.silence_s and not pipe.poll(0)):
                    return HUNG
                continue
            (kind, value), heard_s = pipe.recv(), time.monotonic()
            if kind == "state":
                self._state = value
            elif kind == "phase":
                self._phase = sdk_process.Phase(*value)
            elif kind == "connected":
                if self._settled.is_set() and value[0].model != self.info.model:
                    return f"A {value[0].model} is connected in place of the {self.info.model}. Launch again."
                (self.info, self._state), self._phase = value, sdk_process.IDLE
                self._settled.set()
            elif kind == "done":
                self._answers.put(value)
            elif kind == "fault":
                self._engaged = False
                self._report(*value)
            else:
                return str(value)
        return "The link is closed."

    def _report(self, reason: str, message: str) -> None:
        if reason:
            self._faults.put(ArmFault(reason, message))
        self._answers.put(message or reason)


def _ending(code: int) -> str:
    if code == -signal.SIGALRM:
        return HUNG
    return f"The arm's SDK crashed ({signal.Signals(-code).name if code < 0 else f'exit code {code}'})."
