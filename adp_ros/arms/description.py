"""The URDF of each Jaco2 model, derived from the one that the simulator loads.

`ros2 launch` imports this in the system's Python, so it may use only the standard library.
"""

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
    origins: dict[str, tuple[str, str]] = {}

    def joint(name: str) -> ElementTree.Element:
        return robot.findall(f"joint[@name='{model}_{name}']")[0]

    if model[2] == "s":
        origins |= SPHERICAL_WRIST
        joint("joint_5").set("type", "revolute")
        joint("joint_5").findall("limit")[0].attrib.update(SPHERICAL_JOINT_5_RAD)
        for name, origin in SPHERICAL_LINKS.items():
            for shape in robot.findall(f"link[@name='{model}_link_{name}']/*[geometry]"):
                _place(shape, *origin)
                shape.findall("geometry/*")[0].set("length", str(SPHERICAL_LINK_M))
    if model[5] == "3":
        origins |= THREE_FINGERS
        for part in [part for part in robot if "finger" in part.get("name", "") and part.attrib["name"][-1] == "2"]:
            third = copy.deepcopy(part)
            for element in third.iter():
                element.attrib.update({k: v[:-1] + "3" for k, v in element.items() if "finger" in v and v[-1] == "2"})
            robot.append(third)
        ElementTree.SubElement(joint("joint_finger_3"), "mimic", joint=f"{model}_joint_finger_2")
    for name, origin in origins.items():
        _place(joint(name), *origin)
    for element in robot.findall("joint"):
        if "finger_tip" in element.attrib["name"]:  # passive, and not measured
            element.set("type", "fixed")
    return ElementTree.tostring(robot, encoding="unicode")


def _place(element: ElementTree.Element, xyz: str, rpy: str) -> None:
    element.findall("origin")[0].attrib.update(xyz=xyz, rpy=rpy)
