"""Who can reach the graph, on two hosts that the test makes out of network namespaces."""

import os
import shutil
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager

import pytest

from adp_ros.errors import AdpError
from adp_ros.files import CONFIG
from adp_ros.ros import discovery
from adp_ros.settings import resolve

ROBOT, OTHER = "10.77.0.1", "10.77.0.2"
DDS_VARIABLES = ("ROS_", "RMW_", "FASTRTPS", "SKIP_DEFAULT_XML")
TERMINAL = """
import sys, rclpy
from std_srvs.srv import Trigger
rclpy.init()
node = rclpy.create_node("terminal")
client = node.create_client(Trigger, "/adp/start")
answered = client.wait_for_service(float(sys.argv[1]))
if answered:
    rclpy.spin_until_future_complete(node, future := client.call_async(Trigger.Request()), timeout_sec=10)
    answered = future.done()
print(answered)
node.destroy_node()
rclpy.shutdown()
"""


class Host:
    def __init__(self, name):
        self.name = f"adp{os.getpid()}{name}"
        self.plain = {key: value for key, value in os.environ.items() if not key.startswith(DDS_VARIABLES)}

    def run(self, *command, **variables):
        inside = ["ip", "netns", "exec", self.name, *command]
        return subprocess.run(inside, env=self.plain | variables, capture_output=True, text=True, timeout=60)

    def reaches_start(self, wait_s, **variables):
        return self.run(sys.executable, "-c", TERMINAL, str(wait_s), **variables).stdout.split()[-1] == "True"

    @contextmanager
    def graph(self, log, *arguments, **variables):
        command = ["ip", "netns", "exec", self.name, sys.executable, "-m", "adp_ros", *arguments, "duration:=120"]
        with log.open("w") as file:
            process = subprocess.Popen(command, env=self.plain | variables, stdout=file, stderr=file)
        try:
            deadline_s = time.monotonic() + 60
            while not all(words in log.read_text() for words in ("To stop it", "Console: ")):
                assert time.monotonic() < deadline_s and process.poll() is None, log.read_text()
                time.sleep(0.1)
            yield
        finally:
            process.terminate()
            process.wait(20)


@pytest.fixture
def hosts():
    robot, other = Host("r"), Host("o")
    if not shutil.which("ip") or subprocess.run(["ip", "netns", "add", robot.name], capture_output=True).returncode:
        pytest.skip("needs iproute2, and the right to make network namespaces")
    with ExitStack() as stack:
        stack.callback(subprocess.run, ["ip", "netns", "delete", robot.name])
        subprocess.run(["ip", "netns", "add", other.name], check=True)
        stack.callback(subprocess.run, ["ip", "netns", "delete", other.name])
        robot.run(*f"ip link add name lan type veth peer name lan netns {other.name}".split()).check_returncode()
        for host, address in ((robot, ROBOT), (other, OTHER)):
            for words in (f"address add {address}/24 dev lan", "link set dev lan up", "link set dev lo up"):
                host.run("ip", *words.split()).check_returncode()
        yield robot, other


def test_by_default_only_this_machine_reaches_the_graph(hosts, tmp_path):
    robot, other = hosts
    with robot.graph(tmp_path / "log", "run", ROS_LOCALHOST_ONLY="1", ROS_STATIC_PEERS=OTHER):
        listening = [line.split()[4] for line in robot.run("ss", "-Hlntu").stdout.splitlines()]
        assert len(listening) > 10 and {address.partition(":")[0] for address in listening} == {"127.0.0.1"}
        assert not other.reaches_start(3, ROS_STATIC_PEERS=ROBOT)
        assert robot.reaches_start(20)
        stop = robot.run(sys.executable, "-m", "adp_ros", "stop", RMW_IMPLEMENTATION="rmw_zenoh_cpp")
        assert stop.stdout == "The arm is stopped.\n"
    assert "Stopped (requested)" in (tmp_path / "log").read_text()


def test_the_same_probe_reaches_a_graph_that_was_opened(hosts, tmp_path):
    robot, other = hosts
    with robot.graph(
        tmp_path / "log", "run", "role:=robot", f"peer:={OTHER}", "namespace:=adp", ROS_LOCALHOST_ONLY="1"
    ):
        assert other.reaches_start(20, ROS_STATIC_PEERS=ROBOT)


def test_a_stop_for_another_domain_or_namespace_is_told_the_right_command(hosts, tmp_path):
    robot, _ = hosts
    with robot.graph(tmp_path / "log", "teleop", "namespace:=left", ROS_DOMAIN_ID="7"):
        command = "ROS_DOMAIN_ID=7 adp stop namespace:=/left"
        assert command in (tmp_path / "log").read_text()
        assert command in robot.run(sys.executable, "-m", "adp_ros", "stop").stderr
        assert robot.run(sys.executable, "-m", "adp_ros", "stop", "namespace:=/left", ROS_DOMAIN_ID="7").returncode == 0


@pytest.mark.parametrize(
    ("variables", "advice"),
    [
        ({}, ""),
        ({"ROS_DISTRO": "humble"}, "export FASTRTPS_DEFAULT_PROFILES_FILE="),
        ({"RMW_IMPLEMENTATION": "rmw_cyclonedds_cpp"}, "export CYCLONEDDS_URI="),
    ],
)
def test_a_terminal_is_told_the_variable_that_it_needs(monkeypatch, variables, advice):
    monkeypatch.setattr(os, "environ", variables)
    told = discovery.terminal_advice(resolve({}))
    assert (advice in told and str(CONFIG) in told) if advice else not told
    assert discovery.environment(resolve({}))["ROS_LOCALHOST_ONLY"] == ""


def test_a_middleware_that_we_cannot_close_needs_the_users_word(monkeypatch):
    monkeypatch.setenv("RMW_IMPLEMENTATION", "rmw_zenoh_cpp")
    with pytest.raises(AdpError, match="discovery:=environment"):
        discovery.environment(resolve({}))
    assert discovery.environment(resolve({"discovery": "environment"})) == {}
