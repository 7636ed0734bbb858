"""MoveIt Servo takes twists once it has been started, and reports when it halts. Humble and Jazzy differ in both."""

from functools import partial
from typing import Any

from rcl_interfaces.srv import GetParameters
from std_srvs.srv import SetBool, Trigger

from adp_ros.arms.base import ArmFault
from adp_ros.control.poses import Array
from adp_ros.errors import AdpError
from adp_ros.ros.arm.commands import TwistCommander
from adp_ros.ros.arm.link import optional_interface

TWIST_COMMANDS = 1  # in moveit_msgs/srv/ServoCommandType
UNITS_PARAMETERS = ("moveit_servo.command_in_type", "command_in_type")
STATUS_DEPTH = 10
# By the type of the status, which is Humble's and then Jazzy's: its field, and the codes that mean a halt.
HALTS = {
    "std_msgs/msg/Int8": ("data", {-1: "an invalid command", 2: "a singularity", 4: "a collision", 5: "a joint limit"}),
    "moveit_msgs/msg/ServoStatus": (
        "code",
        {-1: "an invalid command", 2: "a singularity", 5: "a collision", 6: "a joint limit"},
    ),
}


class ServoCommander(TwistCommander):
    _halted_for = ""
    _hears_status = False

    def engage(self, pose: Array, by_s: float) -> None:
        self._halted_for = ""
        super().engage(pose, by_s)
        self._servo = self._link.full_name(self._topic).rpartition("/")[0]
        if not self._link.wait_for(self._is_found, by_s):
            raise ArmFault(
                "no_controller",
                f"{self._servo} lacks Servo's status, or its start_servo or switch_command_type service. "
                "command_topic must lie under Servo's node. For another controller, use arm_profile:=twist.",
            )
        self._listen_to_status()
        self._check_units(by_s)
        self._start(by_s)
        self._link.spin()
        self._halted_for = ""  # Servo repeats an old status until it has our first twist.

    def check(self) -> None:
        super().check()
        if self._halted_for:
            raise ArmFault("controller_halted", f"MoveIt Servo halted for {self._halted_for}.")

    def _offers(self, service: str) -> bool:
        return f"{self._servo}/{service}" in self._link.service_types()

    def _is_found(self) -> bool:
        can_start = self._offers("start_servo") or self._offers("switch_command_type")
        return can_start and self._status_type() is not None

    def _status_type(self) -> str | None:
        return next((kind for kind in self._link.published_types(f"{self._servo}/status") if kind in HALTS), None)

    def _listen_to_status(self) -> None:
        if not self._hears_status:
            kind = str(self._status_type())
            on_status = partial(self._on_status, *HALTS[kind])
            self._link.listen(optional_interface(kind), f"{self._servo}/status", on_status, STATUS_DEPTH)
            self._hears_status = True

    def _on_status(self, field: str, halts: dict[int, str], message: Any) -> None:
        self._halted_for = self._halted_for or halts.get(getattr(message, field), "")

    def _check_units(self, by_s: float) -> None:
        if not self._offers("get_parameters"):
            return
        for name in UNITS_PARAMETERS:  # one at a time, since an unknown name empties the whole answer
            request = GetParameters.Request(names=[name])
            reply = self._link.call(GetParameters, f"{self._servo}/get_parameters", request, by_s)
            if any(value.string_value == "unitless" for value in reply.values):
                raise AdpError("Servo would scale our speeds. Set `command_in_type: speed_units` in its parameters.")

    def _start(self, by_s: float) -> None:
        if self._offers("switch_command_type"):  # Jazzy
            switch = optional_interface("moveit_msgs/srv/ServoCommandType")
            self._ask(switch, "switch_command_type", by_s, command_type=TWIST_COMMANDS)
            self._ask(SetBool, "pause_servo", by_s, data=False)
        else:
            self._ask(Trigger, "start_servo", by_s)
            self._ask(Trigger, "unpause_servo", by_s)  # start_servo does not undo stop_servo

    def _ask(self, kind: Any, service: str, by_s: float, **request: object) -> None:
        name = f"{self._servo}/{service}"
        if self._offers(service) and not self._link.call(kind, name, kind.Request(**request), by_s).success:
            raise AdpError(f"{name} refused. Look at Servo's log.")
