"""The driver's topics and service for tasks. control/orders.py has the logic."""

import math
import time

from diagnostic_msgs.msg import DiagnosticArray
from rclpy.callback_groups import ReentrantCallbackGroup
from rclpy.task import Future
from std_msgs.msg import String
from std_srvs.srv import Trigger

from adp_ros.control.controller import Command, Controller
from adp_ros.control.orders import TaskEnd, TaskOrder, TaskRunner
from adp_ros.control.poses import ArmState
from adp_ros.control.settling import Settling
from adp_ros.errors import AdpError
from adp_ros.nodes.workcell import Workcell
from adp_ros.ros import encode, topics
from adp_ros.ros.node import TASK_RESULTS, GraphNode

REPEAT_S = 1.0  # between two tries to tell the policy a pending task's words


class TaskServer:
    def __init__(self, node: GraphNode, controller: Controller, workcell: Workcell) -> None:
        settings = node.settings
        settling = Settling(settings.settle_s, settings.max_speed_m_s, settings.max_turn_rad_s)
        self._runner = TaskRunner(controller, None if settings.dry_run else settling)
        self._node = node
        self._workcell = workcell
        self._told_s = -math.inf
        self._last_outcome = ""
        self._waiters: list[Future] = []
        self._instructions = node.create_publisher(String, topics.INSTRUCTION, 4)
        self.results = node.create_publisher(DiagnosticArray, topics.TASK_RESULT, TASK_RESULTS)
        node.create_subscription(String, topics.TASK, self._on_task, 4)
        # In the node's default group, a call that waits would hold up every tick.
        node.create_service(Trigger, topics.TASK_WAIT, self._wait, callback_group=ReentrantCallbackGroup())

    @property
    def is_pending(self) -> bool:
        return self._runner.is_pending

    def status(self) -> dict[str, str]:
        order = self._runner.order
        return {"task": order.instruction if order else ""}

    def watch(self, arm: ArmState, command: Command) -> None:
        self._runner.watch(arm, command.gripper_open)

    def policy_plans_for(self, digest: str) -> None:
        order = self._runner.order
        has_begun = self._runner.policy_plans_for(digest, time.time())
        if order and has_begun:
            self._workcell.begin_task(order.instruction)
        self._tell_policy()

    def update(self) -> None:
        self._runner.update(time.monotonic())
        while self._runner.ends:
            self._report(self._runner.ends.pop(0))

    def _on_task(self, message: String) -> None:
        try:
            order = TaskOrder.from_text(message.data)
        except AdpError as error:
            self._node.get_logger().error(f"{error} It was ignored.")
            return
        if self._node.settings.role == "teleop":
            self._report(TaskEnd(order, "stopped", "no_policy"))
            return
        self._runner.give(order, time.time(), time.monotonic())
        self.update()
        if self.is_pending:
            self._workcell.expect_task()
        self._told_s = -math.inf
        self._tell_policy()

    def _tell_policy(self) -> None:
        order = self._runner.order
        if order and self.is_pending and time.monotonic() - self._told_s > REPEAT_S:
            self._told_s = time.monotonic()
            self._instructions.publish(String(data=order.instruction))

    def _report(self, end: TaskEnd) -> None:
        values = {"id": end.order.id, "instruction": end.order.instruction}
        values |= {"outcome": end.outcome, "reason": end.reason}
        self.results.publish(encode.to_report(encode.header(time.time()), "task", end.outcome, values))
        because = f" ({end.reason})" if end.reason else ""
        self._node.get_logger().info(f"Task '{end.order.instruction}': {end.outcome}{because}")
        self._last_outcome = end.outcome
        while self._waiters:
            self._waiters.pop().set_result(end.outcome)

    async def _wait(self, _: Trigger.Request, reply: Trigger.Response) -> Trigger.Response:
        """Answers when the task ends, or at once with the last one's outcome."""
        outcome = self._last_outcome
        if self._runner.order:
            ending = Future()
            self._waiters.append(ending)
            outcome = await ending
        reply.success = outcome == "settled"
        reply.message = outcome or f"No task has been given. Publish one on `{topics.TASK}`."
        return reply
