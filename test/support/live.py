"""Start the real graph as a user would, and watch it from outside over DDS."""

import json
import mmap
import os
import re
import signal
import struct
import subprocess
import sys
import time
import uuid
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

import numpy as np
import rclpy
from diagnostic_msgs.msg import DiagnosticArray
from geometry_msgs.msg import PoseStamped, TwistStamped
from rclpy.executors import SingleThreadedExecutor
from rigs import DOUBLES
from std_srvs.srv import Trigger
from trajectory_msgs.msg import MultiDOFJointTrajectory

from adp_ros.ros.decode import report, seconds

ADP_RUN = (sys.executable, "-m", "adp_ros", "run")
SERVICES = ("start", "stop", "home", "recover", "reset")
WATCHED = {
    "chunk": MultiDOFJointTrajectory,
    "commanded_twist": TwistStamped,
    "measured_pose": PoseStamped,
    "trace": DiagnosticArray,
    "status": DiagnosticArray,
}


class Graph:
    def __init__(self, folder, *arguments, environment=None, command=ADP_RUN, stderr=None):
        self.namespace, self.log = f"t{uuid.uuid4().hex[:8]}", folder / "graph.log"
        self.node, self.executor = rclpy.create_node("probe", namespace=self.namespace), SingleThreadedExecutor()
        self.executor.add_node(self.node)
        self.seen = defaultdict(list)
        for topic, kind in WATCHED.items():
            self.watch(topic, kind)
        self.clients = {name: self.node.create_client(Trigger, name) for name in SERVICES}
        command = [*command, "--json", f"namespace:={self.namespace}", *arguments]
        with self.log.open("w") as log:
            environment = os.environ | (environment or {})
            self.process = subprocess.Popen(
                command,
                cwd=folder,
                env=environment,
                stdout=subprocess.PIPE,
                stderr=stderr or log,
                start_new_session=True,
            )

    def watch(self, topic, kind):
        return self.node.create_subscription(kind, topic, self.seen[topic].append, 200)

    def until(self, condition, timeout_s=60):
        deadline_s = time.monotonic() + timeout_s
        while not condition():
            assert time.monotonic() < deadline_s, f"Timed out. The graph's log:\n{self.log.read_text()}"
            self.executor.spin_once(timeout_sec=0.01)

    def wait(self, duration_s):
        end_s = time.monotonic() + duration_s
        self.until(lambda: time.monotonic() > end_s)

    def call(self, service):
        if service not in self.clients:
            self.clients[service] = self.node.create_client(Trigger, service)
        self.until(self.clients[service].service_is_ready)
        future = self.clients[service].call_async(Trigger.Request())
        self.until(future.done)
        return future.result()

    def ask(self, kind, service, **request):
        client = self.node.create_client(kind, service)
        self.until(client.service_is_ready)
        future = client.call_async(kind.Request(**request))
        self.until(future.done)
        return future.result()

    def status(self, key="state"):
        return report(self.seen["status"][-1])[key] if self.seen["status"] else None

    def stamps_s(self, topic):
        return np.array([seconds(message.header.stamp) for message in self.seen[topic]])

    def velocities_m_s(self, since_s=0):
        return np.array(
            [
                [message.twist.linear.x, message.twist.linear.y, message.twist.linear.z]
                for message in self.seen["commanded_twist"]
                if seconds(message.header.stamp) > since_s
            ]
        )

    def moving(self):
        last = self.seen["commanded_twist"][-1:]
        return any(np.linalg.norm([m.twist.linear.x, m.twist.linear.y, m.twist.linear.z]) > 0.03 for m in last)

    def console_url(self):
        self.until(lambda: "Console: " in self.log.read_text())
        return re.search(r"Console: (http://[\d.:]+)", self.log.read_text())[1]

    def pids(self):
        """The live node processes, by node name."""
        found = {}
        for path in Path("/proc").glob("[0-9]*/cmdline"):
            with suppress(OSError):
                words = path.read_text(errors="replace").split("\0")
                if f"__ns:=/{self.namespace}" in words:
                    found |= {word[8:]: int(path.parent.name) for word in words if word.startswith("__node:=")}
        return found

    def finish(self):
        """The exit code and the printed result."""
        self.until(lambda: self.process.poll() is not None, 90)
        self.wait(0.2)
        return self.process.returncode, json.loads(self.process.stdout.read())

    def close(self):
        self.process.terminate()
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(10)
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.stdout.close()
        self.executor.shutdown()
        self.node.destroy_node()


class PolicySide:
    """`role:=policy` on a clock of its own, behind a link that `set_link` can spoil."""

    def __init__(self, folder, namespace, *arguments, clock_ahead_s=0.0):
        self.log, library = folder / "policy.log", folder / "bad_link.so"
        subprocess.run(["cc", "-shared", "-fPIC", "-O2", "-pthread", "-o", library, DOUBLES / "bad_link.c"], check=True)
        (folder / "ahead").write_bytes(struct.pack("d", clock_ahead_s))
        (folder / "link").write_bytes(bytes(24))
        with (folder / "link").open("r+b") as file:
            self._link = mmap.mmap(file.fileno(), 0)
        paths = os.pathsep.join(filter(None, [str(DOUBLES / "clock"), os.environ.get("PYTHONPATH")]))
        environment = {"LD_PRELOAD": library, "BAD_LINK": "link", "CLOCK_STEP": "ahead", "PYTHONPATH": paths}
        command = [sys.executable, "-m", "adp_ros", "run", "role:=policy", f"namespace:={namespace}", *arguments]
        with self.log.open("w") as log:
            self.process = subprocess.Popen(command, cwd=folder, env=os.environ | environment, stdout=log, stderr=log)

    def set_link(self, delay_s, loss_in, loss_out):
        self._link[:] = struct.pack("3d", delay_s, loss_in, loss_out)

    def close(self):
        self.process.terminate()
        self.process.wait(20)
