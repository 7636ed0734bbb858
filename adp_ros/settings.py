"""Read and check the settings that config/parameters.yaml describes.

`ros2 launch` imports this in the system's Python, so it may use only the standard library and PyYAML.
"""

import ipaddress
import math
import re
from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

from adp_ros.errors import AdpError, unknown
from adp_ros.files import CONFIG, read_yaml, user_path
from adp_ros.params_file import OF_ROS, Stated, read_params_file

# Every name in PARAMETERS, None if not set; and `stated`, the names that were given.
Settings: TypeAlias = dict[str, Any]

PARAMETERS = read_yaml(CONFIG / "parameters.yaml")
OF_GATE = tuple(name for name in PARAMETERS if name.startswith("gate_"))
FLAGS = {"true": True, "yes": True, "on": True, "1": True, "false": False, "no": False, "off": False, "0": False}
ROS_NAME = "[A-Za-z_][A-Za-z0-9_]*"
NAME_RULE = "Each part starts with a letter, and has only letters, digits and underscores."
MAX_NAMESPACE_CHARACTERS = 64  # with a topic, it must fit ROS's limit of 247
MAX_TOPIC_CHARACTERS = 160
MAX_INSTRUCTION_CHARACTERS = 500
CONSOLE_PORTS = range(8780, 8800)
CAMERAS = {"scene": ("camera", "camera_topic"), "wrist": ("wrist_camera", "wrist_camera_topic")}
SIM_WORKSPACE_M = [-0.3, 0.3, -0.68, -0.3, 0.04, 0.4]
FINGER_CLEARANCE_M = 0.04  # closed fingertips reach 36 mm beyond the tool's origin
START_MARGIN_M = 0.008  # the tool brakes for a wall, so it cannot reach a pose that lies on one


def parse_arguments(arguments: Iterable[str]) -> dict[str, str]:
    given = {}
    for argument in arguments:
        name, separator, value = argument.partition(":=")
        if not separator:
            cure = "Write := in place of =." if "=" in argument else "Put quotes round a value that has spaces."
            raise AdpError(f"'{argument}' is not of the form name:=value. {cure}")
        given[name] = value
    return given


def stated(given: Mapping[str, object]) -> dict[str, Stated]:
    """The params_file, then what was given, each as it would be typed."""
    arguments = {}
    for name, value in given.items():
        if name.lower() not in (*PARAMETERS, *OF_ROS):
            raise unknown("argument", name, PARAMETERS)
        if name.lower() in PARAMETERS and _as_text(value):
            arguments[name.lower()] = Stated(_as_text(value), "argument")
    if "params_file" not in arguments:
        return arguments
    path = user_path(str(arguments["params_file"].value))
    namespace = str(arguments["namespace"].value) if "namespace" in arguments else None
    lines = read_params_file(path, PARAMETERS, namespace, PARAMETERS["namespace"]["default"])
    return {
        name: Stated(_as_text(value), source) for name, (value, source) in lines.items() if _as_text(value)
    } | arguments


def resolve(given: Mapping[str, object]) -> Settings:
    """With a default for all that is not stated."""
    texts = {name: str(origin.value) for name, origin in stated(given).items()}
    settings = {name: _convert(name, texts.get(name) or str(spec["default"])) for name, spec in PARAMETERS.items()}
    settings["stated"] = sorted(texts)
    if settings["instruction"]:
        settings["instruction"] = settings["instruction"].replace("\xa0", " ")  # pasted, and other tokens to a model
        check_instruction(settings["instruction"])
    if settings["role"] == "teleop":
        settings["device"] = settings["device"] or "keyboard"
    if settings["device"] == "joystick":  # it moves the arm by itself, and we only watch
        settings["dry_run"] = True
    _check_hardware(settings)
    _check_network(settings)
    namespace = settings["namespace"]
    if len(namespace) > MAX_NAMESPACE_CHARACTERS or not re.fullmatch(rf"/|/?{ROS_NAME}(/{ROS_NAME})*/?", namespace):
        raise AdpError(f"namespace is '{namespace}'; give up to {MAX_NAMESPACE_CHARACTERS} characters. {NAME_RULE}")
    settings["namespace"] = "/" + settings["namespace"].strip("/")
    return settings


def _check_hardware(settings: Settings) -> None:
    for view, names in CAMERAS.items():
        if all(map(settings.get, names)):
            raise AdpError(f"Both {names[0]} and {names[1]} are set. Choose one source for the {view} view.")
    if camera_views(settings) == ["wrist"]:
        raise AdpError("A wrist camera needs a scene camera too. Set camera or camera_topic.")
    if bool(settings["camera_pose"]) != bool(settings["camera_intrinsics"]):
        raise AdpError("camera_pose and camera_intrinsics go together. Give both or neither.")
    if settings["arm"] == "sim":
        settings["workspace"] = settings["workspace"] or SIM_WORKSPACE_M
    if settings["workspace"] and settings["workspace"][5] <= settings["table_z_m"] + FINGER_CLEARANCE_M:
        raise AdpError("The workspace ends below the table. Correct workspace, or table_z_m.")
    if settings["workspace"] and settings["start_pose"]:
        sides = zip(*workspace_corners_m(settings), settings["start_pose"][:3], strict=True)
        if not all(low_m + START_MARGIN_M <= at_m <= high_m - START_MARGIN_M for low_m, high_m, at_m in sides):
            raise AdpError(
                "start_pose must lie 1 cm inside the workspace and 5 cm above the table. Correct one of them."
            )


def _check_network(settings: Settings) -> None:
    console_address(settings)
    if settings["peer"] and settings["discovery"] == "environment":
        raise AdpError("discovery:=environment leaves peers to your shell. Leave out either it or peer.")
    if settings["peer"]:
        try:
            ipaddress.IPv4Address(settings["peer"])
        except ValueError:
            raise AdpError(f"peer is '{settings['peer']}'; give the other machine's IPv4 address, in digits.") from None


def console_address(settings: Settings) -> tuple[str, range] | None:
    """The host, and the ports to try. With no port given, several graphs can share a machine."""
    text = settings["console"].lower()
    if text in ("off", "false", "no", "none"):
        return None
    found = re.fullmatch(
        r"(?:on|true|yes)|(?:([a-z\d.-]*[a-z.][a-z\d.-]*)|\[([a-f\d:]+)\])?(?:(?:^|:)(\d{1,5}))?", text
    )
    if not found or int(found[3] or 0) >= 2**16:
        raise AdpError(f"console is '{text}'; give HOST, PORT or HOST:PORT, or off.")
    return found[1] or found[2] or "127.0.0.1", range(int(found[3]), int(found[3]) + 1) if found[3] else CONSOLE_PORTS


def public_name(source: str) -> str:
    """Cameras take their password before the host, or as a value in the path or the query."""
    scheme, separator, rest = source.partition("://")
    shown = rest.partition("=")[0][rest.rfind("@") + 1 :]
    return scheme + separator + "***@" * ("@" in rest) + shown + "=***" * ("=" in rest)


def public(settings: Settings) -> Settings:
    """Without a stream's password."""
    return settings | {name: public_name(settings[name]) for name in ("camera", "wrist_camera") if settings[name]}


def camera_views(settings: Settings) -> list[str]:
    """Those that a device, stream, file or topic is set for."""
    return [view for view, names in CAMERAS.items() if any(map(settings.get, names))]


def has_distractors(settings: Settings) -> bool:
    """A policy that was taught on a few demonstrations gets the plain table on which they are recorded."""
    if settings["distractors"] is not None:
        return bool(settings["distractors"])
    return not settings["checkpoint"] and settings["role"] != "teleop"


def workspace_corners_m(settings: Settings) -> tuple[list[float], list[float]]:
    low_m, high_m = settings["workspace"][::2], settings["workspace"][1::2]
    return [*low_m[:2], max(low_m[2], settings["table_z_m"] + FINGER_CLEARANCE_M)], high_m


def check_instruction(instruction: str) -> None:
    if not isinstance(instruction, str) or not instruction.strip():
        raise AdpError("The instruction is empty. Say what to do, for example 'put the cube on the plate'.")
    if re.search("[\0\ud800-\udfff]", instruction):
        raise AdpError("The instruction holds bytes that are not text. Give it in UTF-8.")
    if len(instruction) > MAX_INSTRUCTION_CHARACTERS:
        raise AdpError(
            f"The instruction has {len(instruction)} characters; shorten it to {MAX_INSTRUCTION_CHARACTERS}."
        )


def describe_parameter(name: str) -> str:
    spec = PARAMETERS[name]
    choices = f" One of: {', '.join(spec['choices'])}." if "choices" in spec else ""
    default = f" Default: {spec['default']}." if spec["default"] != "" else ""
    return f"{spec['description']}{choices}{default}"


def _as_text(value: object) -> str:
    """A setting as it would be typed."""
    if isinstance(value, list):
        return ",".join(map(str, value))
    return "" if value is None else str(value).strip()


def _convert(name: str, text: str) -> Any:
    spec = PARAMETERS[name]
    if not text:
        return None
    if "flag" in spec:
        if text.lower() not in FLAGS:
            raise AdpError(f"{name} is '{text}'; give true or false.")
        return FLAGS[text.lower()]
    if "topic" in spec:
        if len(text) > MAX_TOPIC_CHARACTERS or not re.fullmatch(rf"(~?/)?{ROS_NAME}(/{ROS_NAME})*", text):
            raise AdpError(f"{name} is '{text}'; give a topic of up to {MAX_TOPIC_CHARACTERS} characters. {NAME_RULE}")
        return text
    if "choices" in spec:
        if "off" in spec["choices"] and FLAGS.get(text.lower()) is False:  # YAML reads `off` as false, and writes that
            return "off"
        if text.lower() not in spec["choices"]:
            raise unknown(name, text, spec["choices"])
        return text.lower()
    if "pose" in spec:
        pose = _numbers(text)
        if len(pose) != 6 or not all(abs(value) <= (2 if i < 3 else 2 * math.pi) for i, value in enumerate(pose)):
            raise AdpError(f"{name} is '{text}'; give x,y,z in metres, then a rotation vector in radians.")
        return pose
    if "intrinsics" in spec:
        pixels = _numbers(text)
        if len(pixels) != 4 or not all(10 < value < 1e5 for value in pixels):
            raise AdpError(f"{name} is '{text}'; give fx,fy,cx,cy in pixels of a 640x480 frame.")
        return pixels
    if "box" in spec:
        bounds_m = _numbers(text)
        if len(bounds_m) != 6 or not all(-2 <= a < b <= 2 for a, b in zip(bounds_m[::2], bounds_m[1::2], strict=True)):
            raise AdpError(f"{name} is '{text}'; give x_min,x_max,y_min,y_max,z_min,z_max in metres, from -2 to 2.")
        return bounds_m
    if bounds := spec.get("number") or spec.get("integer"):
        value, whole = _number(text), "integer" in spec
        if not bounds[0] <= value <= bounds[1] or (whole and value % 1):
            kind = "a whole number" if whole else "a number"
            raise AdpError(f"{name} is '{text}'; give {kind} from {bounds[0]} to {bounds[1]}.")
        return int(value) if whole else value
    return text


def _numbers(text: str) -> list[float]:
    return [_number(part) for part in re.split(r"[,\s]+", text.strip("[]() "))]


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan  # which fails every range check
