"""The graph, described once for the launch file and for `adp run`.

`ros2 launch` imports this in the system's Python, so it may use only the standard library and PyYAML.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

from adp_ros.errors import AdpError
from adp_ros.files import CONFIG, PACKAGE, SHARE
from adp_ros.settings import Settings

NODES = ("driver", "camera", "inference")  # in the order in which they are told to stop
CONNECTED = "Connected to a"  # the driver logs this, then the model


def nodes(settings: Settings) -> tuple[str, ...]:
    if not settings["record"]:
        return NODES
    folder = Path(settings["record"]).expanduser()
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise AdpError(f"{folder} exists, and a recording overwrites nothing. Choose another record:= folder.")
    return (*NODES, "recorder")


def node_arguments(name: str) -> list[str]:
    """What follows the Python interpreter on a node's command line."""
    return ["-m", "adp_ros.nodes", name]


def parameter_arguments(settings: Settings) -> list[str]:
    """ROS reads each value as YAML. JSON is YAML, and keeps an instruction like "yes" or "a: b" a string."""
    given = {name: value for name, value in settings.items() if value is not None and name != "params_file"}
    return [
        word for name, value in given.items() for word in ("-p", f"{name}:={json.dumps(value, ensure_ascii=False)}")
    ]


def environment(settings: Settings, node: str = "") -> dict[str, str]:
    """Variables to add for a node, or for any other process that joins the graph."""
    variables = {
        "PYTHONSAFEPATH": "1",  # files in the user's folder must not shadow modules
        "OPENBLAS_NUM_THREADS": "1",  # NumPy only meets tiny matrices here, and idle threads spin
    }
    if settings["discovery"] == "environment":
        return variables
    # Sourcing ROS sets these to their open values, so finding them set does not show that the user chose so.
    if (os.environ.get("RMW_IMPLEMENTATION") or "rmw_fastrtps").startswith("rmw_fastrtps"):
        profile = "fastdds_driver.xml" if node == "driver" else "fastdds.xml"
        return variables | {
            "FASTRTPS_DEFAULT_PROFILES_FILE": str(CONFIG / profile),
            "ROS_AUTOMATIC_DISCOVERY_RANGE": "SYSTEM_DEFAULT",  # which leaves it to the profile, as on Humble
            "ROS_DISCOVERY_SERVER": "",
        }
    return variables | {"ROS_AUTOMATIC_DISCOVERY_RANGE": "LOCALHOST", "ROS_LOCALHOST_ONLY": "1"}


def find_python() -> str:
    """An interpreter that has torch. The one that runs `ros2 launch` usually has not."""
    built_from = SHARE / "checkout.txt"  # colcon copies the package away from its venv; setup.py leaves this note
    checkout = Path(built_from.read_text(encoding="utf-8")) if built_from.is_file() else PACKAGE.parent
    venvs = [checkout / ".venv", *map(Path, filter(None, [os.environ.get("VIRTUAL_ENV")]))]
    candidates = [*(str(venv / "bin" / "python") for venv in venvs), sys.executable]
    if chosen := os.environ.get("ADP_PYTHON"):
        candidates = [chosen]
    probe = "import importlib.util as u, sys; sys.exit(not u.find_spec('torch'))"
    for python in candidates:
        if os.access(python, os.X_OK) and subprocess.run([python, "-c", probe], check=False).returncode == 0:
            return python
    raise AdpError(
        f"Found no Python with torch among: {', '.join(candidates)}. "
        "Run `make setup` in the checkout, or set ADP_PYTHON to one that has this package's requirements."
    )
