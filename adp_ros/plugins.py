"""The parts that a lab can replace: the pruning method, the gate, the arm and the simulated task.

A part is named by one of our names, or as `FILE.py:Name` or `module:Name`. Ours are listed in that form too.
`ros2 launch` imports this in the system's Python, so it may use only the standard library and PyYAML.
"""

import hashlib
import importlib
import importlib.util
import inspect
import re
import sys
import traceback
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

from adp_ros.errors import AdpError, unknown
from adp_ros.files import user_path

OWN_CODE_FORM = "FILE.py:Name"


@dataclass(frozen=True)
class Registry:
    setting: str
    interface: str  # the class that a part must derive from
    ours: dict[str, str]

    def parse(self, text: str) -> str:
        """The name in its one spelling. This runs no code, so it is safe for a name from a bag or another machine."""
        if text.lower() in self.ours:
            return text.lower()
        place, _, name = text.rpartition(":")
        if place.lower().endswith(".py") and name.isidentifier():
            return f"{user_path(place).absolute()}:{name}"
        if re.fullmatch(r"\w+(\.\w+)*", place) and name.isidentifier():
            return text
        raise unknown(self.setting, text, [*self.ours, OWN_CODE_FORM])

    def is_ours(self, name: str) -> bool:
        return name.lower() in self.ours

    def load(self, name: str) -> Any:
        """This runs the code that is named. So the name must come from the user, and never from stored data."""
        name = self.parse(name)
        part = _load(self.ours.get(name, name))
        interface = _load(self.interface)
        is_subclass = inspect.isclass(part) and issubclass(part, interface)
        if not is_subclass:
            raise AdpError(f"{name} is no {self.setting}. Derive it from {self.interface.replace(':', '.')}.")
        if inspect.isabstract(part):
            raise AdpError(f"{name} lacks the methods: {', '.join(sorted(part.__abstractmethods__))}. Add them.")
        return part

    def identify(self, name: str) -> str:
        """For results to record which code ran: our name, or a lab's class with a hash of its file."""
        if self.is_ours(name):
            return name.lower()
        module = _import(self.parse(name).rpartition(":")[0])
        path = Path(inspect.getfile(module))
        digest = hashlib.sha256(path.read_bytes()).hexdigest()
        return f"{path.name}:{name.rpartition(':')[2]}@{digest[:12]}"


PRUNING_METHODS = Registry(
    "pruning",
    "adp_ros.policy.pruning:PruningMethod",
    {
        "adp": "adp_ros.policy.pruning.adp:Adp",
        "reuse": "adp_ros.policy.pruning.reuse:Reuse",
        "adp_in_place": "adp_ros.policy.pruning.adp:AdpInPlace",
        "random": "adp_ros.policy.pruning.controls:Random",
        "reversed": "adp_ros.policy.pruning.controls:Reversed",
    },
)
GATES = Registry(
    "gate",
    "adp_ros.control.gate:Gate",
    {
        "off": "adp_ros.control.gate.presets:OffGate",
        "paper": "adp_ros.control.gate.presets:PaperGate",
        "repo": "adp_ros.control.gate.presets:RepoGate",
        "guarded": "adp_ros.control.gate.presets:GuardedGate",
    },
)
ARMS = Registry(
    "arm",
    "adp_ros.arms.base:Arm",
    {
        "sim": "adp_ros.arms.sim:SimArm",
        "jaco2": "adp_ros.arms.jaco2:Jaco2Arm",
        "kortex": "adp_ros.arms.kortex:KortexArm",
        "ros": "adp_ros.ros.arm.arm:RosArm",
    },
)
TASKS = Registry(
    "task",
    "adp_ros.sim.task:Task",
    {
        "pot": "adp_ros.sim.tasks:PotOnPlate",
        "carrot": "adp_ros.sim.tasks:CarrotInPan",
        "cube": "adp_ros.sim.tasks:CubeOnPlate",
        "wipe": "adp_ros.sim.tasks:WipeTable",
    },
)


def _load(reference: str) -> Any:
    place, _, name = reference.rpartition(":")
    module = _import(place)
    if not hasattr(module, name):
        classes = [key for key, value in vars(module).items() if inspect.isclass(value)]
        raise unknown(f"class in {place}:", name, classes)
    return getattr(module, name)


def _import(place: str) -> ModuleType:
    if place.startswith("adp_ros."):
        return importlib.import_module(place)
    is_file = place.lower().endswith(".py")
    if is_file and not Path(place).is_file():
        raise AdpError(f"There is no file {place}. Give its path from the folder that you are in.")
    try:
        return _import_file(Path(place)) if is_file else importlib.import_module(place)
    except Exception as error:  # a lab's code may raise anything
        raise AdpError(f"Cannot load {place}. Correct it:\n{_own_traceback(error)}") from error


def _import_file(path: Path) -> ModuleType:
    """Once in a process, and under a name that cannot hide a library."""
    name = f"adp_plugin_{hashlib.sha256(bytes(path)).hexdigest()[:12]}"
    if name in sys.modules:
        return sys.modules[name]
    specification = importlib.util.spec_from_file_location(name, path)
    if specification is None or specification.loader is None:
        raise ImportError("its name must end in .py, in lower case")
    module = importlib.util.module_from_spec(specification)
    sys.modules[name] = module  # dataclasses look their module up while it runs
    try:
        specification.loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise
    return module


def _own_traceback(error: Exception) -> str:
    """Without the frames of this file and of Python's import system."""
    frames = traceback.extract_tb(error.__traceback__)
    own_frames = [frame for frame in frames if frame.filename != __file__ and "importlib" not in frame.filename]
    return "".join([*traceback.format_list(own_frames), *traceback.format_exception_only(error)]).rstrip()
