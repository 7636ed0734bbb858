"""What the page tells the operator: the next step in each state, and whatever needs their attention."""

from typing import Any

from adp_ros.cameras.watch import ADVICE
from adp_ros.control.stops import HARMLESS_STOPS

PageState = dict[str, Any]  # as `ConsoleState.state` gives it

WITH_POLICY = {
    "waiting": "Waiting for the policy's next chunk. Stop or Esc halts the arm.",
    "running": "The policy has the arm. Stop or Esc halts it.",
    "teleop": "You have taken over. Start gives the arm back to the policy.",
    "homing": "Going to the start pose. Stop or Esc halts the arm.",
    "home": "At the start pose. Start gives the arm to the policy.",
    "settled": "The arm has come to rest, which does not prove success. Set another task, or press Start to go on.",
    "timeout": "The task ran out of time. Press Start to go on, after setting another task if you wish.",
    "stopped": "Start gives the arm to the policy, and Recover takes it home.",
}
WITHOUT_POLICY = {
    "homing": WITH_POLICY["homing"],
    "stopped": "Start lets you steer, and Recover takes the arm home.",
}
HOW_TO_STEER = {
    "keyboard": "Hold a key to move the arm.",
    "gamepad": "Hold the left shoulder button, and move a stick.",
    "spacemouse": "Push the puck to move the arm.",
    "joystick": "Move the arm with its own joystick.",
    "script": "The script steers and saves by itself.",
}
BY_PHASE = {
    "idle": "Press Record to begin an episode.",
    "armed": "Recording begins when you move the arm.",
    "recording": "Save it when the task is done.",
    "ended": "The recording has ended. Save or discard it.",
}
# The camera node goes on reporting these while they last.
CAMERA_STOPS = ("camera_silent", "camera_late", "camera_unplugged", "camera_dark", "camera_blank")


def next_step(state: PageState) -> str:
    status = state["status"]
    if status is None:
        return "The driver is not reporting. If this lasts, read the log in its terminal."
    reason = status["stop_reason"]
    is_fault = bool(reason) and reason not in HARMLESS_STOPS
    if state["has_policy"] and not is_fault and (waiting := _waiting_for_model(state["nodes"])):
        return waiting
    if state["has_policy"]:
        step = WITH_POLICY.get(status["state"], "")
    else:
        step = WITHOUT_POLICY.get(status["state"], HOW_TO_STEER.get(state["device"], ""))
    if reason in CAMERA_STOPS and state["nodes"]["camera"]["ok"]:
        return f"The camera works again. {step}"
    return f"Once that is put right: {step}" if is_fault else step


def next_in_recording(collection: dict[str, str]) -> str:
    step = BY_PHASE[collection["phase"]]
    if collection["open_instruction"] not in ("", collection["instruction"]):
        return f"{step} It keeps its own task, '{collection['open_instruction']}'."
    return step


def notices(state: PageState) -> list[str]:
    """Each lasts as long as its cause."""
    nodes = state["nodes"]
    found = []
    if nodes.get("teleop", {}).get("values", {}).get("late"):
        found.append("Your input comes late, so the arm ignores it. Check the link and the load, and press again.")
    elif _is_ailing(nodes.get("teleop")):
        found.append(f"There is {nodes['teleop']['text']}. Start the device's driver, and check its cable.")
    if _is_ailing(nodes["camera"]):
        found.append(f"A camera gives no usable frames ({nodes['camera']['text']}). Check its view and its cable.")
    if change := nodes["camera"]["values"].get("scene_change"):
        found.append(f"{change} {ADVICE}")
    if state["is_new_task"]:
        found.append("This checkpoint was not trained on these words, and may do something else. Choose a listed task.")
    if state["has_policy"] and (state["status"] or {}).get("scored") == "false":
        found.append("The simulator does not know this task, so it scores nothing.")
    return found + _recording_notices(state["collection"])


def _recording_notices(collection: dict[str, str] | None) -> list[str]:
    if collection is None:
        return []
    found = []
    if collection["gaps"] and collection["phase"] == "idle":
        found.append(f"The episode just saved has {collection['gaps']}. Redo records it again.")
    elif collection["gaps"]:
        found.append(f"Data is being lost: this episode has {collection['gaps']}. Lower the load, then press Redo.")
    if collection["earlier_task"]:
        found.append(
            f"The last episode's task was '{collection['earlier_task']}', but new ones are stored under "
            f"'{collection['instruction']}'. Set the task if that is wrong."
        )
    return found


def _waiting_for_model(nodes: dict[str, Any]) -> str:
    text = nodes["inference"]["text"]
    if text == "ready":
        return ""
    if text == "loading":
        return "The model is loading, which can take minutes. The arm stays still until it is ready."
    return "Waiting for the inference node to start. If it runs on another machine, start role:=policy there."


def _is_ailing(node: dict[str, Any] | None) -> bool:
    """A silent node says nothing about its devices."""
    return node is not None and not node["ok"] and node["text"] != "silent"
