"""What `adp doctor` checks. Each returns what it found, or raises an AdpError with the cure. None moves the arm."""

import os
import posixpath
import re
import shutil
import subprocess
import tempfile
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from adp_ros.arms import jaco2_sdk
from adp_ros.arms.jaco2 import Jaco2Arm
from adp_ros.arms.opening import open_arm
from adp_ros.control.poses import is_near_proprio_jump
from adp_ros.control.stops import STOPS
from adp_ros.datasets.scene_check import check_scene
from adp_ros.errors import AdpError
from adp_ros.files import BUNDLED_POLICY, user_path
from adp_ros.plugins import ARMS
from adp_ros.ros import decode, supervisor, topics
from adp_ros.ros.client import connected
from adp_ros.settings import SPECS, Settings
from adp_ros.settings.reading import KINOVA_LIMITS, OF_ROS_ARM

UDEV_FOLDERS = [Path("/etc/udev/rules.d"), Path("/usr/lib/udev/rules.d"), Path("/lib/udev/rules.d")]
UDEV_RULE = 'SUBSYSTEM=="usb", ATTR{idVendor}=="22cd", MODE:="666"'
UNCOMMENTED_RULE = re.compile(rb'^[^#\n]*idVendor\}=="22cd"', re.IGNORECASE | re.MULTILINE)
WATCH_S = 2.0
CAMERA_START_S = 20.0
MIN_CAMERA_HZ = 9.5
MAX_MODEL_S = 0.35

Check = Callable[[Settings], str]


def for_settings(settings: Settings) -> dict[str, Check]:
    checks: dict[str, Check] = {}
    if settings.role != "policy":
        if not settings.is_simulated and issubclass(ARMS.load(settings.arm), Jaco2Arm):
            checks |= {"SDK": sdk, "udev rule": udev_rule, "semaphore": semaphore}
        checks |= {"arm": arm, "DDS": dds, "camera": camera, "scene": scene}
    if settings.has_model:
        checks |= {"GPU": gpu, "checkpoint": checkpoint}
    return checks


def sdk(settings: Settings) -> str:
    return str(jaco2_sdk.find(settings.sdk))


def udev_rule(_: Settings) -> str:
    for folder in UDEV_FOLDERS:
        for path in folder.glob("*.rules"):
            if os.access(path, os.R_OK) and UNCOMMENTED_RULE.search(path.read_bytes()):
                return str(path)
    raise AdpError(
        f"Without one, only root can open the arm. Run: echo '{UDEV_RULE}' | sudo tee "
        f"{UDEV_FOLDERS[0]}/10-kinova-arm.rules && sudo udevadm control --reload; then replug the arm."
    )


def semaphore(_: Settings) -> str:
    jaco2_sdk.check_semaphore()
    return "usable"


def arm(settings: Settings) -> str:
    if settings.is_simulated:
        return "simulated; give arm:=jaco2, kortex or ros to check a real one"
    with closing(open_arm(settings)) as connected_arm:
        info = connected_arm.info
        pose = connected_arm.read().pose
    if info.needs:
        raise AdpError(f"Found a {info.model}. {info.needs}")
    speed_m_s, turn_rad_s = info.top_speeds
    x, y, z = pose[:3]
    place = f"at x {x:.3f}, y {y:.3f}, z {z:.3f} m"
    found = f"a {info.model} {place}, good for {speed_m_s:.2f} m/s and {turn_rad_s:.2f} rad/s"
    if settings.arm == "ros" and is_near_proprio_jump(pose):
        return f"{found}. Near this pose, proprio's rotation jumps: turn tool_offset by 1.571 rad about z"
    return found


def dds(settings: Settings) -> str:
    no_cameras = replace(settings, camera=None, camera_topic=None, wrist_camera=None, wrist_camera_topic=None)
    simulated: dict[str, Any] = {name: SPECS[name].default for name in ("arm", *OF_ROS_ARM, *KINOVA_LIMITS)}
    rate_hz = _frame_rates_hz(replace(no_cameras, **simulated), ["driver", "camera"], ["scene"])["scene"]
    if rate_hz < MIN_CAMERA_HZ:
        raise AdpError(
            f"Only {rate_hz:.0f} of 30 frames a second crossed between two nodes. Check that loopback is up and open."
        )
    return f"{rate_hz:.0f} of 30 simulated frames a second crossed between processes"


def camera(settings: Settings) -> str:
    views = settings.camera_views
    if not views and settings.is_simulated:
        return "simulated"
    if not views:
        raise AdpError("None is set. Give camera:=/dev/video0, or camera_topic:=.")
    rates_hz = _frame_rates_hz(settings, ["camera"], views)
    found = ", ".join(f"{view} at {rate_hz:.0f} Hz" for view, rate_hz in rates_hz.items())
    if min(rates_hz.values()) < MIN_CAMERA_HZ:
        raise AdpError(f"{found}, and 10 are needed. Add light, lower the resolution, or use another USB port.")
    return found


def scene(settings: Settings) -> str:
    if "scene" not in settings.camera_views:
        return "simulated" if settings.is_simulated else "not checked without a camera"
    jpegs: list[bytes] = []
    _frame_rates_hz(settings, ["camera"], ["scene"], jpegs)
    dataset = user_path(settings.dataset) if settings.dataset else None
    folder = None
    if settings.has_model and (settings.checkpoint or not dataset):
        from adp_ros.policy.checkpoint import locate

        folder = locate(settings.checkpoint or BUNDLED_POLICY)
    return check_scene(jpegs, folder, dataset)


def gpu(settings: Settings) -> str:
    import torch

    from adp_ros.policy.memory import free_bytes
    from adp_ros.policy.precision import choose_device

    device = choose_device(settings.compute)
    if device.type == "cuda":
        return f"{torch.cuda.get_device_name(device)}, with {free_bytes(device) / 1e9:.1f} GB free"
    if settings.compute == "auto" and shutil.which("nvidia-smi"):
        raise AdpError(
            f"An NVIDIA driver is installed, but torch {torch.__version__} sees no GPU. "
            "Update the driver, or install torch's build for the CUDA version that nvidia-smi shows."
        )
    return "none in use, which is enough for the bundled policy but not for a 7B one"


def checkpoint(settings: Settings) -> str:
    from adp_ros.assembly import check_space, keeps_in_use, make_gate
    from adp_ros.control.chunks import CHUNK_STEPS
    from adp_ros.policy import Policy

    policy = Policy.from_settings(settings, spare_cores=2)
    space = check_space(settings, policy.action_space, policy.own_action_space)
    make_gate(settings)
    session = policy.session()
    instruction = settings.instruction or space.instruction
    session.warm_up(instruction, keeps_in_use(settings, space))  # the first call compiles
    model_s = session.warm_up(instruction, keeps_in_use(settings, space))
    if model_s > MAX_MODEL_S and settings.replan_steps != CHUNK_STEPS:
        raise AdpError(f"A call takes {model_s:.2f} s, too long for chunks to overlap. Use a GPU, or replan_steps:=8.")
    views = " and ".join(space.views)
    return f"made for {space.made_for}, {space.rate_hz:g} Hz, {views} view; a call takes {model_s * 1e3:.0f} ms"


def _frame_rates_hz(
    settings: Settings, nodes: list[str], views: list[str], jpegs: list[bytes] | None = None
) -> dict[str, float]:
    """Run the real nodes, in a namespace of their own, and count what arrives. `jpegs` gets the frames."""
    settings = _in_own_namespace(settings)
    arrivals_s: dict[str, list[float]] = {view: [] for view in views}
    ages_s: dict[str, float] = {}

    def note_arrival(view: str, frame: Any) -> None:
        arrivals_s[view].append(time.monotonic())
        if jpegs is not None:
            jpegs.append(bytes(frame.data))
        age_s = time.time() - decode.seconds(frame.header.stamp)
        ages_s[view] = min(age_s, ages_s.get(view, age_s))

    with connected(settings), tempfile.TemporaryFile("w+", errors="replace") as log:
        import rclpy
        from rclpy.executors import SingleThreadedExecutor
        from sensor_msgs.msg import CompressedImage

        node = rclpy.create_node("doctor", namespace=settings.namespace)
        executor = SingleThreadedExecutor()
        executor.add_node(node)
        for view in views:
            node.create_subscription(CompressedImage, topics.jpeg(view), partial(note_arrival, view), 10)
        processes: list[subprocess.Popen[bytes]] = [supervisor.start(name, settings, log.fileno()) for name in nodes]
        try:
            end_s = time.monotonic() + CAMERA_START_S
            while time.monotonic() < end_s:
                if any(process.poll() is not None for process in processes):
                    log.seek(0)
                    raise AdpError(log.read().strip().rpartition("\n")[2] or "A node ended without a word.")
                executor.spin_once(timeout_sec=0.05)
                if all(arrivals_s.values()):
                    end_s = min(end_s, time.monotonic() + WATCH_S)
        finally:
            supervisor.end(processes)
            executor.shutdown()
            node.destroy_node()
    for view, age_s in ages_s.items():
        if age_s > settings.max_frame_age_s:
            raise AdpError(f"The {view} camera is {age_s:.2f} s late. {STOPS['camera_late']}")
    rates_hz = {}
    for view, times_s in arrivals_s.items():
        watched = [time_s for time_s in times_s if time_s > end_s - WATCH_S]
        rates_hz[view] = len(watched) / WATCH_S
    return rates_hz


def _in_own_namespace(settings: Settings) -> Settings:
    """Apart from any graph that runs, but with the same camera topics."""

    def absolute(topic: str | None) -> str | None:
        return posixpath.join(settings.namespace, topic) if topic else None

    return replace(
        settings,
        camera_topic=absolute(settings.camera_topic),
        wrist_camera_topic=absolute(settings.wrist_camera_topic),
        namespace=f"{settings.namespace.rstrip('/')}/doctor_{os.getpid()}",
        role="all",
        peer=None,
        device=None,
        dataset=None,
        episodes=None,
    )
