"""Which lines of a params file are ours, by ROS's rules."""

import difflib
import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from adp_ros.errors import AdpError, unknown
from adp_ros.files import read_yaml
from adp_ros.settings.kinds import FLAGS

NODES = ("camera", "inference", "driver", "console", "recorder", "teleop", "collector")
OF_ROS = ("use_sim_time", "qos_overrides", "start_type_description_service")  # which every ROS node has
PARAMETERS_KEY = "ros__parameters"
NEAR_MISS = 0.85  # a name this like one of ours is a typo, and not another program's


class Stated(NamedTuple):
    value: object  # text, a list of texts, or None for the default
    source: str


class Section(NamedTuple):
    nodes: str  # such as /**, /adp/driver or driver; empty for lines outside any section
    values: dict[str, Any]

    @property
    def has_wildcard(self) -> bool:
        return "*" in self.nodes

    def is_for(self, namespace: str, names: Collection[str]) -> bool:
        """Whether it addresses one of our nodes in this namespace."""
        if not self.nodes:
            return True
        if self.nodes in NODES:  # with no namespace, `camera` may as well be a camera's own driver
            return any(name.lower() in names for name in self.values)
        wildcards = {"**": r"(/\w+)*", "*": r"/\w+"}
        pattern = "".join(wildcards.get(part, f"/{re.escape(part)}") for part in self.nodes.split("/") if part)
        prefix = "/".join(["", *filter(None, namespace.split("/"))])
        return any(re.fullmatch(pattern, f"{prefix}/{node}") for node in NODES)


def is_near(name: str, names: Collection[str]) -> bool:
    return bool(difflib.get_close_matches(name.lower(), names, cutoff=NEAR_MISS))


def check_wall_clock(name: str, value: object) -> None:
    if name == "use_sim_time" and FLAGS.get(str(value).strip().lower()):
        raise AdpError(
            "use_sim_time is true, but our stamps, timeouts and stops run on the system's clock. "
            "Set it to false for our nodes, and run any simulator in real time with wall-clock stamps."
        )


def read_params_file(path: Path, names: Collection[str], namespace: str | None, default: str) -> dict[str, Stated]:
    """The settings among `names` that it states. `namespace` is the one given as an argument, if any."""
    sections = list(_sections(read_yaml(path, as_text=True), ""))
    namespace = namespace or _own_namespace(path, sections, names) or default
    ours = [section for section in sections if section.is_for(namespace, names)]
    # A section that names a node overrides one with a wildcard.
    found = _merge(path, [section for section in ours if section.has_wildcard], names)
    found |= _merge(path, [section for section in ours if not section.has_wildcard], names)

    others = [section.nodes for section in sections if any(name in names for name in section.values)]
    if others and not found:  # its limits would be dropped without a word
        raise AdpError(
            f"{path} has settings only for {', '.join(others)}, and our nodes are in {namespace}. "
            "Put them under /**, or give the namespace:= that they are for."
        )
    return found


def _sections(mapping: dict[str, Any], nodes: str) -> Iterator[Section]:
    lines = {}
    for key, value in mapping.items():
        if key == PARAMETERS_KEY:
            if not isinstance(value or {}, dict):
                raise AdpError(f"{PARAMETERS_KEY} must have `name: value` lines indented below it.")
            yield Section(nodes, value or {})
        elif isinstance(value, dict) and key not in OF_ROS:
            yield from _sections(value, f"{nodes}/{key}" if nodes else key)
        else:
            lines[key] = value
    if lines:
        yield Section(nodes if "/" in nodes or PARAMETERS_KEY in mapping else "", lines)


def _own_namespace(path: Path, sections: list[Section], names: Collection[str]) -> str | None:
    """The one that the file states for the nodes that it addresses, as a dump of our nodes does."""
    found = set()
    for section in sections:
        for name, value in section.values.items():
            if name.lower() == "namespace" and value and section.is_for(str(value), names):
                found.add("/" + str(value).strip("/"))
    if len(found) > 1:
        raise AdpError(f"{path} is for the namespaces {', '.join(sorted(found))}. Choose one with namespace:=.")
    return found.pop() if found else None


def _merge(path: Path, sections: list[Section], names: Collection[str]) -> dict[str, Stated]:
    found: dict[str, Stated] = {}
    for section in sections:
        for key, value in section.values.items():
            name = key.lower()
            check_wall_clock(name, value)
            if name not in names:
                _check_foreign(path, key, section, names)
                continue
            if isinstance(value, dict):
                raise AdpError(f"{path} has more lines below {key}. Give it one value.")
            if name in found and found[name].value != value:
                raise AdpError(
                    f"{path} sets {name} to both {found[name].value} and {value}. All nodes share one value."
                )
            found[name] = Stated(value, f"{path}, under {section.nodes}" if section.nodes else str(path))
    return found


def _check_foreign(path: Path, name: str, section: Section, names: Collection[str]) -> None:
    """Refuse a name that is not ours, unless it is ROS's own, or a wildcard may mean it for another node."""
    if name.partition(".")[0] in OF_ROS:
        return
    if section.has_wildcard and not is_near(name, names):
        return
    raise unknown(f"setting in {path}:", name, names)
