"""ros2 launch adp_ros jaco2.launch.py [name:=value ...]"""

import re
import sys
from functools import partial
from pathlib import Path
from typing import Any

from ament_index_python import get_packages_with_prefixes
from launch import LaunchContext, LaunchDescription
from launch.actions import DeclareLaunchArgument, OpaqueFunction, RegisterEventHandler, Shutdown
from launch.event_handlers import OnProcessIO
from launch_ros.actions import Node
from launch_ros.parameter_descriptions import ParameterValue

from adp_ros.arms import description
from adp_ros.ros import launching, roles
from adp_ros.settings import SPECS, Settings, resolve
from adp_ros.settings.params_file import is_near


def generate_launch_description() -> LaunchDescription:
    # The defaults stay empty here, or they would override a params_file.
    arguments = [DeclareLaunchArgument(name, default_value="", description=SPECS[name].description) for name in SPECS]
    return LaunchDescription([*arguments, OpaqueFunction(function=nodes)])


def nodes(context: LaunchContext) -> list[Any]:
    settings = resolve({name: value for name, value in context.launch_configurations.items() if meant_for_us(name)})
    roles.check_launch(settings)
    python = launching.find_python("torch" if settings.has_model else roles.ROBOT_MODULE)
    ours = {
        name: Node(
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
        for name in roles.nodes(settings)
    }
    if "driver" not in ours:
        return list(ours.values())
    on_log = OnProcessIO(target_action=ours["driver"], on_stderr=partial(describe_robot, settings))
    return [RegisterEventHandler(on_log), *ours.values()]


def describe_robot(settings: Settings, event: Any) -> list[Node]:
    """The description and TF, for RViz. Only the driver learns which Jaco2 it is, and says so once."""
    found = re.search(rf"{launching.CONNECTED} (j2\w+)", event.text.decode(errors="replace"))
    if not found or "robot_state_publisher" not in get_packages_with_prefixes():
        return []
    return [
        Node(
            package="robot_state_publisher",
            executable="robot_state_publisher",
            namespace=settings.namespace,
            parameters=[{"robot_description": ParameterValue(description.urdf(found[1]), value_type=str)}],
            additional_env=launching.environment(settings),
        )
    ]


def meant_for_us(name: str) -> bool:
    """A launch file that includes this one passes down its own arguments; of those, only near misses are typos."""
    launched_directly = any(Path(word).name in (Path(__file__).name, "teleop.launch.py") for word in sys.argv)
    return name.isidentifier() and (launched_directly or is_near(name, SPECS))


def end_all(event: Any, context: LaunchContext) -> list[Shutdown]:
    if context.is_shutdown:
        return []
    if event.returncode:  # raising is how a launch file makes `ros2 launch` itself fail
        raise RuntimeError(f"{event.process_name} exited with code {event.returncode}, so the graph stops.")
    return [Shutdown(reason=f"{event.process_name} exited")]
