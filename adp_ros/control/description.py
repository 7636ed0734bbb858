"""The URDF of each Jaco2 model, derived from the one that the simulator loads."""

import copy
from xml.etree import ElementTree

from adp_ros.files import URDF

BASE_MODEL = "j2n6s200"  # Kinova's names: n is the curved wrist and s the spherical one; 200 is two fingers
# Joint origins as xyz and rpy, from Kinova's kinova_description.
SPHERICAL_WRIST = {
    "joint_5": ("0 0 -0.10375", "1.5707963268 0 3.14159265359"),
    "joint_6": ("0 0.10375 0", "-1.5707963268 0 3.14159265359"),
}
SPHERICAL_JOINT_5_RAD = {"lower": "0.523598776", "upper": "5.759586532"}
THREE_FINGERS = {
    "joint_finger_1": ("0.00279 0.03126 -0.11467", "-1.704787338 0.647614465 1.673174152"),
    "joint_finger_2": ("0.02226 -0.02707 -0.11482", "-1.570796327 0.649262482 -1.386140492"),
    "joint_finger_3": ("-0.02226 -0.02707 -0.11482", "-1.570796327 0.649262482 -1.755452162"),
}
# Our own cylinders for the spherical wrist's two links.
SPHERICAL_LINKS = {"4": ("0 0 -0.06", "0 0 0"), "5": ("0 0.04 0", "1.5708 0 0")}
SPHERICAL_LINK_M = 0.13


def base_frame(model: str) -> str:
    return f"{model}_link_base"


def joint_names(model: str) -> list[str]:
    """Those that the arm reports: six joints, then two fingers. A third finger moves with the second."""
    return [f"{model}_joint_{name}" for name in (1, 2, 3, 4, 5, 6, "finger_1", "finger_2")]


def urdf(model: str) -> str:
    """With no moving joint but `joint_names`, so that robot_state_publisher can place every link."""
    robot = ElementTree.fromstring(URDF.read_text(encoding="utf-8").replace(BASE_MODEL, model))
    if model.startswith("j2s"):
        _make_wrist_spherical(robot, model)
    if model.endswith("300"):
        _add_third_finger(robot, model)
    for joint in robot.findall("joint"):
        if "finger_tip" in joint.attrib["name"]:  # passive, and not measured
            joint.set("type", "fixed")
    return ElementTree.tostring(robot, encoding="unicode")


def _make_wrist_spherical(robot: ElementTree.Element, model: str) -> None:
    joint_5 = _joint(robot, f"{model}_joint_5")
    joint_5.set("type", "revolute")
    joint_5.findall("limit")[0].attrib.update(SPHERICAL_JOINT_5_RAD)
    for number, origin in SPHERICAL_LINKS.items():
        for shape in robot.findall(f"link[@name='{model}_link_{number}']/*[geometry]"):
            _place(shape, origin)
            shape.findall("geometry/*")[0].set("length", str(SPHERICAL_LINK_M))
    for name, origin in SPHERICAL_WRIST.items():
        _place(_joint(robot, f"{model}_{name}"), origin)


def _add_third_finger(robot: ElementTree.Element, model: str) -> None:
    """As a copy of the second finger's links and joints."""
    second_finger = [part for part in robot if _names_second_finger(part.get("name", ""))]
    for part in copy.deepcopy(second_finger):
        for element in part.iter():
            for key, value in element.items():
                if _names_second_finger(value):
                    element.set(key, value.removesuffix("2") + "3")
        robot.append(part)
    ElementTree.SubElement(_joint(robot, f"{model}_joint_finger_3"), "mimic", joint=f"{model}_joint_finger_2")
    for name, origin in THREE_FINGERS.items():
        _place(_joint(robot, f"{model}_{name}"), origin)


def _names_second_finger(text: str) -> bool:
    return "finger" in text and text.endswith("2")


def _joint(robot: ElementTree.Element, name: str) -> ElementTree.Element:
    return robot.findall(f"joint[@name='{name}']")[0]


def _place(element: ElementTree.Element, origin: tuple[str, str]) -> None:
    xyz, rpy = origin
    element.findall("origin")[0].attrib.update(xyz=xyz, rpy=rpy)
