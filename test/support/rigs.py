"""The far side of each SDK double: firmware, in a thread, that moves the MuJoCo arm in real time."""

import ctypes
import json
import mmap
import os
import socket
import subprocess
import threading
import time
from collections import deque
from contextlib import suppress
from ctypes import c_double, c_float, c_int16, c_int32, c_uint32
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from adp_ros.arms import jaco2_sdk
from adp_ros.sim import tasks
from adp_ros.sim.world import World

DOUBLES = Path(__file__).parent / "doubles"
RAD_PER_UNIT = np.radians(80) / 6800


def build_sdk(folder, command="USBCommandLayerUbuntu.so", six_actuators=False):
    comm = jaco2_sdk.LIBRARIES[command]
    folder.mkdir(parents=True, exist_ok=True)
    for name, define in ((command, f'-DCOMM_NAME="{comm}"'), (comm, "-DCOMM_LAYER")):
        flags = ["-shared", "-fPIC", "-Wall", "-Werror", define]
        if six_actuators:
            flags.append("-DSIX_ACTUATORS")
        subprocess.run(["cc", *flags, "-o", folder / name, DOUBLES / "jaco2_sdk.c", "-ldl"], check=True)
    return folder


class Rig:
    def __init__(self):
        self.world, self.lock = World(), threading.Lock()
        tasks.CUBE.arrange(self.world, 0)
        self.blocked, self.twist, self.moved_s = False, np.zeros(6), 0.0  # the last is when it was last told to move
        self._running = True
        self.report()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def state(self):
        with self.lock:
            return self.world.arm_state()

    def close(self):
        self._running = False
        self._thread.join()

    def _run(self):
        due_s = time.monotonic()
        while self._running:
            due_s += 0.01  # an arm's clock waits for nobody
            time.sleep(max(due_s - time.monotonic(), 0))
            with self.lock:
                self.twist = self.tick()
                self.moved_s = time.monotonic() if self.twist.any() else self.moved_s
                self.world.step(self.twist * (not self.blocked), None, 0.01)
                self.report()


class Shared(ctypes.Structure):
    _fields_ = (
        *((name, c_int32) for name in ["arms", "hang", "crash", "call_us", "semaphore", "robot_type", "fingers"]),
        *((name, c_int32) for name in ["homed", "fingers_ready", "cold", "control_on", "control_type", "frame_type"]),
        *((name, c_int32) for name in ["home_calls", "calls", "mode_delay_ms", "flags_fingers", "init_calls"]),
        *((name, c_uint32) for name in ["pushed", "taken", "erased"]),
        ("joystick_buttons", c_int16 * 16),
        ("joystick_axes", c_float * 6),
        ("offset_m", c_float),
        *((name, c_float * n) for name, n in {"caps": 2, "pose": 6, "joints_deg": 6, "finger_units": 3}.items()),
        ("pushed_s", c_double * 2000),
        ("fifo", jaco2_sdk.TrajectoryPoint * 2000),
    )


class Jaco2Rig(Rig):
    """It has the faults that users report: a dead band, and a fifth less travel than asked."""

    def __init__(self, folder, sdk):
        path = folder / "jaco2_double"
        path.write_bytes(bytes(ctypes.sizeof(Shared)))
        with path.open("r+b") as file:
            self.arm = arm = Shared.from_buffer(mmap.mmap(file.fileno(), 0))
        arm.arms, arm.call_us, arm.semaphore, arm.robot_type, arm.fingers = 1, 3000, 1, 3, 2
        arm.homed = arm.fingers_ready = arm.cold = arm.control_type = arm.frame_type = 1
        arm.caps[:] = 0.2, 1.07
        arm.mode_delay_ms = 40
        arm.flags_fingers = 1
        self.third_finger_units = 0.0  # the MuJoCo hand has only two
        self.dead_band, self.delivered, self.paused, self.reporting = (0.02, 0.1), 0.8, False, True
        self.depths, self.last_point = deque(maxlen=200_000), None
        self.environment, self.settings = {"JACO2_DOUBLE": str(path)}, {"arm": "jaco2", "sdk": str(sdk)}
        super().__init__()

    def unplug(self, unplugged=True):
        self.arm.arms = not unplugged

    def hang(self, hung=True):
        self.arm.hang = hung

    def crash(self, crashing=True):
        self.arm.crash = crashing

    def take_control(self, taken=True):
        self.arm.control_on = self.arm.control_on and not taken

    def queued(self):
        return self.arm.pushed - max(self.arm.taken, self.arm.erased)

    def tick(self):
        arm, first = self.arm, max(self.arm.taken, self.arm.erased)
        self.depths.append(self.queued())
        if self.paused or first >= arm.pushed:
            return np.zeros(6)
        self.last_point = point = arm.fifo[first % 2000].Position
        arm.taken = first + 1
        if not arm.control_on or arm.control_type or point.Type != 7:
            return np.zeros(6)
        tool = Rotation.from_rotvec(self.world.arm_state().pose[3:])
        linear, angular = np.reshape(point.CartesianPosition[:], (2, 3))
        parts = [tool.apply(linear) if arm.frame_type else linear, tool.apply(angular)]
        if point.HandMode:
            self.world.data.ctrl[6:8] += 0.9 * 0.01 * RAD_PER_UNIT * np.array(point.Fingers[:2])
            self.third_finger_units += 0.9 * 0.01 * point.Fingers[2]
        moves = [np.linalg.norm(part) >= least for part, least in zip(parts, self.dead_band, strict=True)]
        return self.delivered * np.concatenate(parts) * np.repeat(moves, 3)

    def report(self):
        if self.reporting:
            state = self.world.arm_state()
            self.arm.pose[:] = [*state.pose[:3], *Rotation.from_rotvec(state.pose[3:]).as_euler("XYZ")]
            self.arm.joints_deg[:] = np.degrees(state.joints_rad).tolist()
            third = self.third_finger_units if self.arm.fingers == 3 else np.nan
            self.arm.finger_units[:] = [*state.fingers_rad / RAD_PER_UNIT, third]


class KortexRig(Rig):
    """A Gen3's protocol on loopback. A twist lasts until it is replaced, or the connection has been quiet too long."""

    PASSWORD = "s3crét pass"

    def __init__(self, *_, address="127.0.0.1"):
        self._server = socket.create_server((address, 0))
        self._udp_server = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        self._udp_server.bind((address, 0))
        self._udp_sessions = set()
        self.udp_replies_to_lose = 0
        self.logins = 0
        self.feedback_protocols = set()
        self.model_id = 1  # a Gen3; the lite is 2
        self.active_state, self.grips, self._grip, self.least_timeout_s = 7, [], None, 0
        self._held, self._heard_s, self._timeout_s = np.zeros(6), 0.0, 2.0
        self._unplugged = self._hung = self._crashing = False
        self.settings = {"arm": "kortex", "address": address}
        self.environment = {
            "KORTEX_DOUBLE_PORT": str(self._server.getsockname()[1]),
            "KORTEX_DOUBLE_UDP_PORT": str(self._udp_server.getsockname()[1]),
            "KORTEX_PASSWORD": self.PASSWORD,
            "PYTHONPATH": os.pathsep.join(filter(None, [str(DOUBLES), os.environ.get("PYTHONPATH")])),
        }
        super().__init__()
        threading.Thread(target=self._accept, daemon=True).start()
        threading.Thread(target=self._serve_udp, daemon=True).start()

    def unplug(self, unplugged=True):
        self._unplugged = unplugged

    def hang(self, hung=True):
        self._hung = hung

    def crash(self, crashing=True):
        self._crashing = crashing

    def take_control(self, taken=True):
        self.active_state = 4 if taken else 7

    def close(self):
        self._server.close()
        self._udp_server.close()
        super().close()

    def tick(self):
        if time.monotonic() - self._heard_s > self._timeout_s or self.active_state != 7:
            self._held = np.zeros(6)
        if self._grip is not None:
            self.world.data.ctrl[6:8] += np.clip(self._grip * np.radians(80) - self.world.data.ctrl[6:8], -0.01, 0.01)
        return self._held

    def report(self):
        self._state = self.world.arm_state()

    def _accept(self):
        with suppress(OSError):
            while True:
                threading.Thread(target=self._serve, args=[self._server.accept()[0]], daemon=True).start()

    def _serve(self, connection):
        with suppress(OSError), connection, connection.makefile("rw") as stream:
            for line in stream:
                if self._unplugged:
                    continue
                self._heard_s = time.monotonic()
                number, name, message = json.loads(line)
                if name != "KeepAlive":
                    print(json.dumps([number, self._answer(name, message, "TCP")]), file=stream, flush=True)

    def _serve_udp(self):
        """It has sessions of its own, and serves only feedback."""
        with suppress(OSError):
            while True:
                datagram, client = self._udp_server.recvfrom(65536)
                number, name, message = json.loads(datagram)
                if self._unplugged or name == "KeepAlive":
                    continue
                if name == "CreateSession":
                    self._udp_sessions.add(client)
                if client in self._udp_sessions and name in ("CreateSession", "CloseSession", "RefreshFeedback"):
                    reply = self._answer(name, message, "UDP")
                else:
                    reply = {"error": f"{name} is refused"}
                if self.udp_replies_to_lose:
                    self.udp_replies_to_lose -= 1
                else:
                    self._udp_server.sendto(json.dumps([number, reply]).encode() + b"\n", client)

    def _answer(self, name, message, protocol):
        if self._hung:
            return {"hang": True}
        if self._crashing:
            return {"crash": True}
        if name == "CreateSession":
            self.logins += 1
            if (message["username"], message["password"]) != ("admin", self.PASSWORD):
                return {"error": f"INVALID_PASSWORD {message}"}
            self._timeout_s = max(message["connection_inactivity_timeout"] / 1000, self.least_timeout_s)
        elif name == "GetProductConfiguration":
            return {"model": self.model_id}
        elif name == "SendTwistCommand":
            twist = [message["twist"][f"{half}_{axis}"] for half in ("linear", "angular") for axis in "xyz"]
            assert message["reference_frame"] == 3
            self._held = np.concatenate([twist[:3], np.radians(twist[3:])])
            time.sleep(0.01)
        elif name == "SendGripperCommand":
            assert message["mode"] == 3
            self._grip = message["gripper"]["finger"][0]["value"]
            self.grips.append(self._grip)
        elif name == "Stop":
            self._held = np.zeros(6)
        elif name == "RefreshFeedback":
            self.feedback_protocols.add(protocol)
            pose = self._state.pose
            joints_deg = np.degrees(self._state.joints_rad) % 360
            values = [*pose[:3], *Rotation.from_rotvec(pose[3:]).as_euler("xyz", degrees=True)]
            base = {
                f"tool_pose_{n}": v
                for n, v in zip(["x", "y", "z", "theta_x", "theta_y", "theta_z"], values, strict=True)
            }
            state = 9 if self._held.any() and self.active_state == 7 else self.active_state
            motor = {"position": 100 * self._state.fingers_rad[0] / np.radians(80)}
            return {
                "base": base | {"active_state": state, "fault_bank_a": 8 * (state == 4), "fault_bank_b": 0},
                "actuators": [{"position": angle} for angle in joints_deg],
                "interconnect": {"gripper_feedback": {"motor": [motor]}},
            }
        return {}


RIGS = {"jaco2": Jaco2Rig, "kortex": KortexRig}
