"""ros2 launch adp_ros jaco2.launch.py [name:=value ...]"""

import posixpath
import sys
from pathlib import Path
from typing import Any

from ament_index_python import get_packages_with_prefixes
from launch import LaunchContext, LaunchDescription
from launch.actions import DeclareLaunchArgument, OpaqueFunction, Shutdown
from launch_ros.actions import Node
from launch_ros.substitutions import ExecutableInPackage

from adp_ros.processes import module_arguments
from adp_ros.ros import launching, roles
from adp_ros.settings import SPECS, Settings, resolve
from adp_ros.settings.params_file import is_near

STATE_PUBLISHER = "robot_state_publisher"
OF_LAUNCH_ROS = ("ros_namespace", "ros_remaps", "global_params")  # where it keeps what a parent has pushed or set


def generate_launch_description() -> LaunchDescription:
    # The defaults stay empty here, or they would override a params_file.
    arguments = [DeclareLaunchArgument(name, default_value="", description=SPECS[name].description) for name in SPECS]
    return LaunchDescription([*arguments, OpaqueFunction(function=nodes)])


def nodes(context: LaunchContext) -> list[Node]:
    configurations = context.launch_configurations
    given = {name: value for name, value in configurations.items() if meant_for_us(name)}
    if pushed := configurations.get("ros_namespace"):  # by PushRosNamespace; as for any node, an absolute name wins
        given["namespace"] = posixpath.join(pushed, given.get("namespace") or Settings.namespace.lstrip("/"))
    settings = resolve(given)
    roles.check_launch(settings)
    python = launching.find_python("torch" if settings.has_model else roles.ROBOT_MODULE)
    names = roles.nodes(settings)
    actions = [our_node(name, python, settings) for name in names]
    has_urdf = "driver" in names and settings.arm not in ("kortex", "ros")  # theirs are in their own packages
    if has_urdf and is_installed(STATE_PUBLISHER):
        actions.append(state_publisher(python, settings))
    return actions


def our_node(name: str, python: str, settings: Settings) -> Node:
    return Node(
        executable=python,
        arguments=launching.node_arguments(name),
        name=name,
        exec_name=name,
        namespace=settings.namespace,
        ros_arguments=launching.parameter_arguments(settings),
        additional_env=launching.environment(settings),
        output="screen",
        sigterm_timeout="2",
        sigkill_timeout="1",
        on_exit=end_all,
    )


def state_publisher(python: str, settings: Settings) -> Node:
    """TF, for RViz. It starts once the driver has published the arm's URDF."""
    program = ExecutableInPackage(executable=STATE_PUBLISHER, package=STATE_PUBLISHER)
    return Node(
        executable=python,
        arguments=[*module_arguments("adp_ros.ros.state_publisher"), program],
        name=STATE_PUBLISHER,
        exec_name=STATE_PUBLISHER,
        namespace=settings.namespace,
        additional_env=launching.environment(settings),
    )


def is_installed(package: str) -> bool:
    try:
        return package in get_packages_with_prefixes()
    except OSError:  # no ROS install has been sourced
        return False


def meant_for_us(name: str) -> bool:
    """A launch file that includes this one passes down its own arguments; of those, only near misses are typos."""
    launched_directly = any(Path(word).name in (Path(__file__).name, "teleop.launch.py") for word in sys.argv)
    if name in OF_LAUNCH_ROS or not name.isidentifier():
        return False
    return launched_directly or name == "use_sim_time" or is_near(name, SPECS)


def end_all(event: Any, context: LaunchContext) -> list[Shutdown]:
    if context.is_shutdown:
        return []
    if event.returncode:  # raising is how a launch file makes `ros2 launch` itself fail
        raise RuntimeError(f"{event.process_name} exited with code {event.returncode}, so the graph stops.")
    return [Shutdown(reason=f"{event.process_name} exited")]
