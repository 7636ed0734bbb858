"""Tasks that a program gives and waits for. Each ends as `settled`, `timeout` or `stopped`."""

import json
import math
from dataclasses import asdict, dataclass

from adp_ros.control.controller import Controller
from adp_ros.control.poses import ArmState
from adp_ros.control.settling import Settling
from adp_ros.control.stops import POLICY_STATES, State
from adp_ros.errors import AdpError
from adp_ros.instruction import clean_instruction, instruction_digest

DEFAULT_TIMEOUT_S = 30.0
MAX_TIMEOUT_S = 86_400
MAX_ID_CHARACTERS = 64


@dataclass(frozen=True)
class TaskOrder:
    instruction: str
    timeout_s: float = DEFAULT_TIMEOUT_S
    id: str = ""  # by which its caller knows its result

    @classmethod
    def checked(cls, instruction: str, timeout_s: float = DEFAULT_TIMEOUT_S, id: str = "") -> "TaskOrder":
        if not isinstance(timeout_s, int | float) or not 0 < timeout_s <= MAX_TIMEOUT_S:
            raise AdpError(f"The timeout is {timeout_s!r}; give seconds above 0, and at most {MAX_TIMEOUT_S}.")
        if not isinstance(id, str) or not id.isprintable() or len(id) > MAX_ID_CHARACTERS:
            raise AdpError(f"A task's id is text of up to {MAX_ID_CHARACTERS} characters.")
        if not isinstance(instruction, str):
            raise AdpError("The instruction must be text.")
        return cls(clean_instruction(instruction), timeout_s, id)

    @classmethod
    def from_text(cls, text: str) -> "TaskOrder":
        """What the `task` topic carries: an instruction, or a JSON object of this class's fields."""
        if not text.lstrip().startswith("{"):
            return cls.checked(text)
        try:
            return cls.checked(**json.loads(text))
        except AdpError:
            raise
        except (ValueError, TypeError, RecursionError):
            raise AdpError('A task is an instruction, or JSON like {"instruction": "...", "timeout_s": 30}.') from None

    def to_text(self) -> str:
        return json.dumps(asdict(self))


@dataclass(frozen=True)
class TaskEnd:
    order: TaskOrder
    outcome: str
    reason: str = ""  # why it was stopped


class TaskRunner:
    """Holds a settled arm, with or without a task, and sees each task to its end. It never clears a stop.

    A task is pending until the policy plans for its words and any move home is over. No chunk may play meanwhile.
    """

    def __init__(self, controller: Controller, settling: Settling | None) -> None:
        """With no `settling`, as in a dry run, the arm never counts as settled."""
        self.order: TaskOrder | None = None
        self.is_pending = False
        self.ends: list[TaskEnd] = []  # for the caller to report, and to empty
        self._controller = controller
        self._settling = settling
        self._deadline_s = math.inf
        self._homings = 0  # the controller's count, when the task came
        self._policys_digest = ""
        self._replaced_digests: set[str] = set()  # of tasks that never began, whose words may still reach the policy

    def give(self, order: TaskOrder, now_s: float, monotonic_s: float) -> None:
        if self.order and self.is_pending:
            self._replaced_digests.add(instruction_digest(self.order.instruction))
        self._end("stopped", "replaced")
        self.order = order
        self.is_pending = True
        self._deadline_s = monotonic_s + order.timeout_s
        self._homings = self._controller.homings
        self._controller.hold(now_s)
        self.update(monotonic_s)

    def policy_plans_for(self, digest: str, now_s: float) -> bool:
        """Told at each of the policy's heartbeats. Returns whether the pending task has now begun."""
        is_new = digest != self._policys_digest
        self._policys_digest = digest
        was_replaced = digest in self._replaced_digests
        self._replaced_digests.discard(digest)
        if is_new and self._settling:
            self._settling.reset()
        if self.order is None:
            if is_new and self._controller.state is State.SETTLED:
                self._start(now_s)
            return False
        is_for_task = digest == instruction_digest(self.order.instruction)
        if not self.is_pending:
            if not is_for_task and was_replaced:
                self.is_pending = True
                self._controller.hold(now_s)
            elif not is_for_task:
                self._end("stopped", "replaced")
            return False
        if is_for_task and not self._interruption() and self._controller.state is not State.HOMING:
            self.is_pending = not self._start(now_s)
        return not self.is_pending

    def watch(self, arm: ArmState, gripper_open: bool | None) -> None:
        """Count one tick. The wait for a slow model's next chunk is neither motion nor stillness."""
        if self._settling is None:
            return
        if self._controller.state is State.RUNNING:
            self._settling.tick(arm, gripper_open)
        if self._settling.has_settled:
            self._controller.rest(State.SETTLED)
        if self._controller.state not in POLICY_STATES:
            self._settling.reset()

    def update(self, monotonic_s: float) -> None:
        """End the task if it is over. Call this after anything that may have changed the controller's state."""
        if self.order is None:
            return
        if reason := self._interruption():
            self._end("stopped", reason)
        elif self._controller.state is State.SETTLED and not self.is_pending:
            self._end("settled")
        elif monotonic_s > self._deadline_s:
            self._controller.rest(State.TIMED_OUT)
            self._end("timeout")

    def _interruption(self) -> str:
        """Why the task cannot have the arm, if it cannot."""
        controller = self._controller
        if controller.state is State.STOPPED:
            return controller.stop_reason
        if controller.state is State.TELEOP:
            return "teleop"
        if controller.homings != self._homings:
            return "home"
        return ""

    def _start(self, now_s: float) -> bool:
        controller = self._controller
        if not controller.watchdog.ready or controller.watchdog.fault():
            return False
        if self._settling:
            self._settling.reset()
        controller.start(now_s)
        controller.hold(now_s)  # A chunk from an earlier frame may be for the old words.
        return True

    def _end(self, outcome: str, reason: str = "") -> None:
        if self.order:
            self.ends.append(TaskEnd(self.order, outcome, reason))
        if reason != "replaced":
            self._replaced_digests.clear()
        self.order = None
        self.is_pending = False
