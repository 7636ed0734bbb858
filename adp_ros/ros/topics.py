"""Names under the graph's namespace. docs/graph.md says what each carries."""

CHUNK = "chunk"
COMMANDED_TWIST = "commanded_twist"
COMMANDED_POSE = "commanded_pose"
MEASURED_POSE = "measured_pose"
JOINT_STATES = "joint_states"
ROBOT_DESCRIPTION = "robot_description"
INSTRUCTION = "instruction"
TRACE = "trace"
STATUS = "status"
HEARTBEAT = "heartbeat"
HOLD = "hold"
SIM_STATE = "sim/state"
DIAGNOSTICS = "/diagnostics"
TIMING = "timing"
RUN = "run"
ACTION = "action"
EPISODE = "episode"
ROBOT = "robot"
TELEOP = "teleop"
CONSOLE_JOY = "console/joy"
COLLECTION = "collection"
REFERENCE_VIEW = "reference_view"
TRAINED_TASKS = "trained_tasks"
TASK = "task"
TASK_RESULT = "task/result"
PLANNED_PATH = "planned_path"

ARM_STREAMS = (COMMANDED_TWIST, COMMANDED_POSE, MEASURED_POSE, JOINT_STATES)
TASK_WAIT = "task/wait"  # a service
EPISODE_ORDERS = ("record", "save", "fail", "discard", "redo")  # the collector's services

# What `record:=` stores besides frames, with each type.
RECORDED = {
    RUN: "std_msgs/msg/String",
    CHUNK: "trajectory_msgs/msg/MultiDOFJointTrajectory",
    COMMANDED_TWIST: "geometry_msgs/msg/TwistStamped",
    COMMANDED_POSE: "geometry_msgs/msg/PoseStamped",
    MEASURED_POSE: "geometry_msgs/msg/PoseStamped",
    JOINT_STATES: "sensor_msgs/msg/JointState",
    INSTRUCTION: "std_msgs/msg/String",
    TRACE: "diagnostic_msgs/msg/DiagnosticArray",
    TIMING: "diagnostic_msgs/msg/DiagnosticArray",
    STATUS: "diagnostic_msgs/msg/DiagnosticArray",
}
JPEG_KIND = "sensor_msgs/msg/CompressedImage"


def image(view: str) -> str:
    return f"camera/{view}/image_raw"


def episode(order: str) -> str:
    return f"episode/{order}"


def overlay(view: str) -> str:
    return f"overlay/{view}"


def jpeg(view: str) -> str:
    return f"{image(view)}/compressed"
