"""The kinds of value that a setting can have, and how each is read from text."""

import ipaddress
import math
import re
from dataclasses import dataclass
from typing import NamedTuple

from adp_ros.errors import AdpError, unknown
from adp_ros.files import user_path
from adp_ros.instruction import clean_instruction
from adp_ros.plugins import OWN_CODE_FORM, Registry

FLAGS = {"true": True, "yes": True, "on": True, "1": True, "false": False, "no": False, "off": False, "0": False}
ROS_NAME = "[A-Za-z_][A-Za-z0-9_]*"
NAME_RULE = "Each part starts with a letter, and has only letters, digits and underscores."
MAX_NAMESPACE_CHARACTERS = 64  # with a topic, it must fit ROS's limit of 247
MAX_TOPIC_CHARACTERS = 160
MAX_REACH_M = 2.0
CONSOLE_PORTS = range(8780, 8800)
LAST_PORT = 65535


class AnyText:
    """Any text. The other kinds derive from this one."""

    def parse(self, name: str, text: str) -> object:
        return text

    def allowed(self) -> str:
        """The values that it takes, in a sentence, or nothing if the description says so already."""
        return ""


class Instruction(AnyText):
    def parse(self, name: str, text: str) -> str:
        return clean_instruction(text)


class Flag(AnyText):
    def parse(self, name: str, text: str) -> bool:
        if text.lower() not in FLAGS:
            raise AdpError(f"{name} is '{text}'; give true or false.")
        return FLAGS[text.lower()]


class Choice(AnyText):
    def __init__(self, *choices: str) -> None:
        self.choices = choices

    def parse(self, name: str, text: str) -> str:
        if text.lower() not in self.choices:
            raise unknown(name, text, self.choices)
        return text.lower()

    def allowed(self) -> str:
        return f"One of: {', '.join(f'`{choice}`' for choice in self.choices)}."


class NameOrFile(Choice):
    """One of our names, or the path of a YAML file."""

    def parse(self, name: str, text: str) -> str:
        if text.lower() in self.choices:
            return text.lower()
        if "." not in text and "/" not in text:
            raise unknown(name, text, [*self.choices, "FILE.yaml"])
        return str(user_path(text).absolute())

    def allowed(self) -> str:
        return Choice(*self.choices, "FILE.yaml").allowed()


@dataclass(frozen=True)
class Part(AnyText):
    """One of ours, or a lab's own class."""

    registry: Registry

    def parse(self, name: str, text: str) -> str:
        if self.registry.is_ours("off") and FLAGS.get(text.lower()) is False:  # YAML tools turn `off` into `false`
            return "off"
        return self.registry.parse(text)

    def allowed(self) -> str:
        return Choice(*self.registry.ours, OWN_CODE_FORM).allowed()


@dataclass(frozen=True)
class Number(AnyText):
    least: float
    most: float

    def parse(self, name: str, text: str) -> float:
        value = _number(text)
        if not self.least <= value <= self.most:
            raise AdpError(f"{name} is '{text}'; give a number from {self.least} to {self.most}.")
        return value

    def allowed(self) -> str:
        return f"From {self.least:,.10g} to {self.most:,.10g}."


class WholeNumber(Number):
    def parse(self, name: str, text: str) -> int:
        value = _number(text)
        if not (self.least <= value <= self.most and value.is_integer()):
            raise AdpError(f"{name} is '{text}'; give a whole number from {self.least} to {self.most}.")
        return int(value)


class Pose(AnyText):
    def parse(self, name: str, text: str) -> tuple[float, ...]:
        pose = _numbers(text)
        position_is_near = all(abs(value_m) <= MAX_REACH_M for value_m in pose[:3])
        rotation_is_radians = all(abs(value_rad) <= 2 * math.pi for value_rad in pose[3:])
        if not (len(pose) == 6 and position_is_near and rotation_is_radians):
            raise AdpError(f"{name} is '{text}'; give x,y,z in metres, then a rotation vector in radians.")
        return pose


class Box(AnyText):
    def parse(self, name: str, text: str) -> tuple[float, ...]:
        bounds_m = _numbers(text)
        sides_m = zip(bounds_m[::2], bounds_m[1::2], strict=False)
        if len(bounds_m) != 6 or not all(-MAX_REACH_M <= low_m < high_m <= MAX_REACH_M for low_m, high_m in sides_m):
            raise AdpError(f"{name} is '{text}'; give x_min,x_max,y_min,y_max,z_min,z_max in metres, from -2 to 2.")
        return bounds_m


class Intrinsics(AnyText):
    def parse(self, name: str, text: str) -> tuple[float, ...]:
        pixels = _numbers(text)
        if len(pixels) != 4 or not all(10 < value < 1e5 for value in pixels):
            raise AdpError(f"{name} is '{text}'; give fx,fy,cx,cy in pixels of a 640x480 frame.")
        return pixels


class Topic(AnyText):
    def parse(self, name: str, text: str) -> str:
        if len(text) > MAX_TOPIC_CHARACTERS or not re.fullmatch(rf"(~?/)?{ROS_NAME}(/{ROS_NAME})*", text):
            raise AdpError(f"{name} is '{text}'; give a topic of up to {MAX_TOPIC_CHARACTERS} characters. {NAME_RULE}")
        return text


class Namespace(AnyText):
    def parse(self, name: str, text: str) -> str:
        if len(text) > MAX_NAMESPACE_CHARACTERS or not re.fullmatch(rf"/|/?{ROS_NAME}(/{ROS_NAME})*/?", text):
            raise AdpError(f"{name} is '{text}'; give up to {MAX_NAMESPACE_CHARACTERS} characters. {NAME_RULE}")
        return "/" + text.strip("/")


class IPv4(AnyText):
    def parse(self, name: str, text: str) -> str:
        try:
            ipaddress.IPv4Address(text)
        except ValueError:
            raise AdpError(f"{name} is '{text}'; give the other machine's IPv4 address, in digits.") from None
        return text


class Listen(AnyText):
    def parse(self, name: str, text: str) -> str:
        listen_address(text)
        return text


class ListenAddress(NamedTuple):
    host: str
    ports: range  # to try in turn. With no port given, several graphs can share a machine.


def listen_address(text: str) -> ListenAddress | None:
    """From HOST, PORT or HOST:PORT. None for `off`."""
    text = text.lower()
    if text in ("off", "false", "no", "none"):
        return None
    if text in ("on", "true", "yes"):
        return ListenAddress("127.0.0.1", CONSOLE_PORTS)
    name = r"(?P<name>[a-z\d.-]*[a-z.][a-z\d.-]*)"
    ipv6 = r"\[(?P<ipv6>[a-f\d:]+)\]"
    port = r"(?:^|:)(?P<port>\d{1,5})"
    found = re.fullmatch(f"(?:{name}|{ipv6})?(?:{port})?", text)
    if not found or int(found["port"] or 0) > LAST_PORT:
        raise AdpError(f"console is '{text}'; give HOST, PORT or HOST:PORT, or off.")
    host = found["name"] or found["ipv6"] or "127.0.0.1"
    if not found["port"]:
        return ListenAddress(host, CONSOLE_PORTS)
    return ListenAddress(host, range(int(found["port"]), int(found["port"]) + 1))


def _numbers(text: str) -> tuple[float, ...]:
    return tuple(_number(part) for part in re.split(r"[,\s]+", text.strip("[]() ")))


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan  # which fails every range check
