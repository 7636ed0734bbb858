"""The graph, described once for the launch file and for `adp run`.

`ros2 launch` imports this in the system's Python, so it may use only the standard library and PyYAML.
"""

import json
import os
import subprocess
import sys
from itertools import pairwise
from pathlib import Path

from adp_ros.errors import AdpError
from adp_ros.files import PACKAGE, SHARE
from adp_ros.processes import module_arguments, python_arguments
from adp_ros.ros import discovery
from adp_ros.settings import Settings, resolve


def node_arguments(name: str) -> list[str]:
    """What follows the Python interpreter on a node's command line."""
    return [*module_arguments("adp_ros.nodes"), name]


def parameter_arguments(settings: Settings) -> list[str]:
    """ROS reads each value as YAML. JSON is YAML, and keeps an instruction like "yes" or "a: b" a string."""
    defaults = resolve({}).values()
    words = []
    for name, value in settings.values().items():
        is_wanted = name in settings.stated or value != defaults[name]
        if is_wanted and value is not None and name != "params_file":
            words += ["-p", f"{name}:={json.dumps(value, ensure_ascii=False)}"]
    return words


def remap_rules(arguments: list[str]) -> tuple[str, ...]:
    """Of a node's command line, those for topics and services."""
    rules = [rule for option, rule in pairwise(arguments) if option in ("-r", "--remap")]
    return tuple(rule for rule in rules if not rule.startswith("__"))


def environment(settings: Settings, shared_memory: bool = False) -> dict[str, str]:
    """Variables to add for a node, or for any other process that joins the graph."""
    one_thread = {"OPENBLAS_NUM_THREADS": "1"}  # NumPy only meets tiny matrices here, and idle threads spin
    return one_thread | discovery.environment(settings, shared_memory)


def find_python(module: str) -> str:
    """An interpreter that has this module. The one that runs `ros2 launch` usually lacks our requirements."""
    candidates = _python_candidates()
    probe = f"import importlib.util as u, sys; sys.exit(not u.find_spec({module!r}))"
    for python in candidates:
        if not os.access(python, os.X_OK):
            continue
        if subprocess.run([python, *python_arguments(probe)], check=False).returncode == 0:
            return python
    raise AdpError(
        f"Found no Python with {module} among: {', '.join(candidates)}. "
        "Run `make setup` in the checkout, or set ADP_PYTHON to one that has this package's requirements."
    )


def _python_candidates() -> list[str]:
    chosen = os.environ.get("ADP_PYTHON")
    if chosen:
        return [chosen]
    checkout = PACKAGE.parent
    built_from = SHARE / "checkout.txt"  # colcon copies the package away from its venv; setup.py leaves this note
    if built_from.is_file():
        checkout = Path(built_from.read_text(encoding="utf-8"))
    venvs = [checkout / ".venv"]
    if os.environ.get("VIRTUAL_ENV"):
        venvs.append(Path(os.environ["VIRTUAL_ENV"]))
    pythons = [str(venv / "bin" / "python") for venv in venvs]
    return [*pythons, sys.executable]
