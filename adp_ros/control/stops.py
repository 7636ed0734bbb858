"""The controller's states, and every reason for which it stops. docs/safety.md lists them too."""

from enum import Enum


class State(Enum):
    WAITING = "waiting"  # for a chunk, which is no fault
    RUNNING = "running"
    TELEOP = "teleop"  # the operator has the arm, until `start` or `home`
    SETTLED = "settled"  # held, since the policy had stopped moving it
    TIMED_OUT = "timeout"  # held, since its task's time was up
    HOMING = "homing"
    HOME = "home"  # and staying there until `start`
    STOPPED = "stopped"  # latched until `start` or `recover`


POLICY_STATES = (State.WAITING, State.RUNNING)  # those in which the arm follows the policy
RESTS = {
    State.SETTLED: "The policy stopped moving the arm, which is held. Its task may or may not have succeeded.",
    State.TIMED_OUT: "The task's time ran out, and the arm is held.",
}
HARMLESS_STOPS = {
    "not_started": "`adp start` gives the arm to the policy, and `adp recover` takes it home. Both are services too.",
    "requested": "Stop was pressed or called.",
    "shutdown": "The driver is exiting.",
}
STOPS = HARMLESS_STOPS | {
    "camera_lost": "The camera node's heartbeat stopped. Check its log and the machine's load.",
    "inference_lost": "The inference node's heartbeat stopped. Check its log, the load and any network link.",
    "camera_silent": "A camera stopped sending frames; the camera node's log names it. Check its cable and driver.",
    "camera_late": (
        "A camera's frames come too late; the camera node's log says by how much. Lower its resolution or its queue. "
        "If only its clock is behind, synchronise that, or set camera_clock:=own."
    ),
    "camera_unplugged": "A camera can no longer be read; the camera node's log names it. Plug it back in.",
    "camera_frozen": "A camera's picture stayed the same while the arm moved. Restart the camera.",
    "camera_dark": "A camera's picture is dark; the camera node's log names it. Uncover it, or turn on the light.",
    "camera_blank": (
        "A camera's picture shows nothing; the camera node's log names it. Uncover it, and check its aim and exposure."
    ),
    "stale_chunk": "The last chunk ran out. Check the camera; for a model slower than 0.35 s, use replan_steps:=8.",
    "late_chunk": "A chunk came too late to play. For a slow model, use replan_steps:=8 and raise open_loop_age_s.",
    "bad_chunk": "A chunk was malformed, not finite or stamped in the future. Check what publishes on `chunk`.",
    "wrong_units": "A chunk was far beyond what the arm can do. Check the action space's units, and stats_key.",
    "tracking_error": "The arm did not follow its commands. Check for an obstacle, a singularity or a joystick in use.",
    "home_failed": "The start pose was not reached. Check for obstacles, and that the workspace contains it.",
    "clock_stepped": "The system clock jumped, so stamps could not be trusted. Let NTP slew it instead.",
    "second_graph": "Another graph or policy was launched in this namespace. Once it has ended, call start.",
    "driver_stalled": "The driver's commands stopped coming, so the arm was halted. Check the machine's load.",
    "arm_lost": "The link to the arm failed, and is being retried. Check its cable and power.",
    "arm_fault": "The arm no longer accepts our commands.",
    "no_pose": "The arm's pose is no longer published.",
    "stale_pose": "The arm's pose is too old.",
    "no_controller": "No controller takes our commands.",
    "controller_halted": "The arm's controller reports a halt.",
}
