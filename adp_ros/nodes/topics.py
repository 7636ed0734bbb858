"""Names under the graph's namespace. docs/graph.md says what each carries."""

CHUNK = "chunk"
COMMANDED_TWIST = "commanded_twist"
COMMANDED_POSE = "commanded_pose"
MEASURED_POSE = "measured_pose"
JOINT_STATES = "joint_states"
INSTRUCTION = "instruction"
TRACE = "trace"
STATUS = "status"
HEARTBEAT = "heartbeat"
HOLD = "hold"
SIM_STATE = "sim/state"
DIAGNOSTICS = "/diagnostics"


def image(view: str) -> str:
    return f"camera/{view}/image_raw"
