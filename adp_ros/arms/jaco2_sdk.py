"""Kinova's Gen2 USB SDK as C sees it: where it is, its structures and its functions. Names with `_` are ours."""

import ctypes
import os
from ctypes import POINTER, c_char, c_float, c_int16, c_int32, c_uint8, c_uint16, c_uint32
from pathlib import Path
from typing import Any

from adp_ros.errors import AdpError
from adp_ros.files import user_path

# The command layer, and the comm layer that it opens: as the official SDK names them, and as kinova-ros does.
LIBRARIES = {
    "Kinova.API.USBCommandLayerUbuntu.so": "Kinova.API.CommLayerUbuntu.so",
    "USBCommandLayerUbuntu.so": "USBCommLayerUbuntu.so",
}
FOLDERS = ["/opt/JACO-SDK/API", "/opt/JACO2SDK/API", "/usr/lib", "/usr/local/lib"]
SEMAPHORE = Path("/dev/shm/sem.KinovaMutex")
# We never call it. It came with the seventh actuator in the structures, which the version number does not reveal.
SEVEN_ACTUATOR_FUNCTION = "RunGravityZEstimationSequence7DOF"
NEWER_SDK = "Use the libraries of kinova-ros's newest branch, built for this processor."
OK = 1
MAX_DEVICES = 20
CARTESIAN_VELOCITY = 7  # a point's Type
FINGERS_STILL = 0  # a point's HandMode, as is the next
FINGER_VELOCITY = 2


def _struct(name: str, **fields: Any) -> Any:
    return type(name, (ctypes.Structure,), {"_fields_": list(fields.items())})


KinovaDevice = _struct("KinovaDevice", SerialNumber=c_char * 20, Model=c_char * 20, _rest=c_int32 * 5)
CartesianPosition = _struct("CartesianPosition", Coordinates=c_float * 6, Fingers=c_float * 3)
AngularPosition = _struct("AngularPosition", Actuators=c_float * 7, Fingers=c_float * 3)
UserPosition = _struct(
    "UserPosition",
    Type=c_int32,
    Delay=c_float,
    CartesianPosition=c_float * 6,
    Actuators=c_float * 7,
    HandMode=c_int32,
    Fingers=c_float * 3,
)
TrajectoryPoint = _struct("TrajectoryPoint", Position=UserPosition, _rest=c_int32 * 11)
TrajectoryFIFO = _struct("TrajectoryFIFO", TrajectoryCount=c_uint32, _rest=c_uint32 * 2)
QuickStatus = _struct(
    "QuickStatus",
    Finger1Status=c_uint8,
    _fingers=c_uint8 * 2,
    RetractType=c_uint8,
    _complexity=c_uint8,
    ControlEnableStatus=c_uint8,
    _module=c_uint8,
    ControlFrameType=c_uint8,
    _faults=c_uint8 * 3,
    RobotType=c_uint8,
    _rest=c_uint8 * 2,
)
JoystickCommand = _struct("JoystickCommand", ButtonValue=c_int16 * 16, _axes=c_float * 6)
Finger = _struct("Finger", _head=c_uint32 * 29, _address=c_uint16, IsFingerConnected=c_uint16)
Gripper = _struct("Gripper", Model=c_char * 20, Fingers=Finger * 3)
ClientConfigurations = _struct(
    "ClientConfigurations",
    _head=c_int32 * 26,
    MaxTranslationVelocity=c_float,
    MaxOrientationVelocity=c_float,
    _rest=c_int32 * 592,
)

FUNCTIONS: dict[str, list[Any]] = {
    "InitAPI": [],
    "CloseAPI": [],
    "RefresDevicesList": [],  # sic
    "GetDevices": [POINTER(KinovaDevice), POINTER(c_int32)],
    "SetActiveDevice": [KinovaDevice],
    "StartControlAPI": [],
    "StopControlAPI": [],
    "SetCartesianControl": [],
    "SetFrameType": [c_int32],
    "SendBasicTrajectory": [TrajectoryPoint],
    "EraseAllTrajectories": [],
    "MoveHome": [],
    "InitFingers": [],
    "GetControlType": [POINTER(c_int32)],
    "GetGlobalTrajectoryInfo": [POINTER(TrajectoryFIFO)],
    "GetCartesianPosition": [POINTER(CartesianPosition)],
    "GetAngularPosition": [POINTER(AngularPosition)],
    "GetGripperStatus": [POINTER(Gripper)],
    "GetJoystickValue": [POINTER(JoystickCommand)],
    "GetQuickStatus": [POINTER(QuickStatus)],
    "GetClientConfigurations": [POINTER(ClientConfigurations)],
    "GetEndEffectorOffset": [POINTER(c_uint32), POINTER(c_float), POINTER(c_float), POINTER(c_float)],
}


def find(choice: str | None) -> Path:
    """The command layer, in the chosen folder or the usual ones."""
    folders = FOLDERS + os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep)
    if choice:
        chosen = user_path(choice)
        folders = [str(chosen.parent)] if chosen.is_file() else [str(chosen), str(chosen / "API")]
    for name in filter(None, folders):
        folder = Path(name).absolute()
        for command, comm in LIBRARIES.items():
            if (folder / command).is_file():
                if not (folder / comm).is_file():
                    raise AdpError(f"{folder} has {command} but not {comm}. Copy that beside it.")
                return folder / command
    searched = choice or f"{', '.join(FOLDERS)} or LD_LIBRARY_PATH"
    raise AdpError(
        f"Kinova's Gen2 SDK ({' or '.join(LIBRARIES)}) is not in {searched}. "
        "Install it, or set sdk:= to its folder, such as kinova-ros's kinova_driver/lib/x86_64-linux-gnu."
    )


def check_semaphore() -> None:
    """InitAPI would crash on one that it may not open."""
    if SEMAPHORE.exists() and not os.access(SEMAPHORE, os.R_OK | os.W_OK):
        raise AdpError(f"Another user, probably through sudo, left {SEMAPHORE}. Delete it: sudo rm {SEMAPHORE}")


def load(path: Path) -> ctypes.CDLL:
    try:
        library = ctypes.CDLL(str(path))
        for name, arguments in FUNCTIONS.items():
            getattr(library, name).argtypes = arguments
    except (OSError, AttributeError) as error:
        raise AdpError(f"Cannot load Kinova's SDK: {error}. {NEWER_SDK}") from error
    if not hasattr(library, SEVEN_ACTUATOR_FUNCTION):
        raise AdpError(
            f"{path} is an old build of Kinova's SDK: it lacks {SEVEN_ACTUATOR_FUNCTION}. Such builds have six "
            f"actuators in their structures, and would misread our finger commands. {NEWER_SDK}"
        )
    return library
