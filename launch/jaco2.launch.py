"""ros2 launch adp_ros jaco2.launch.py [name:=value ...]"""

import difflib
import sys
from pathlib import Path
from typing import Any

from launch import LaunchContext, LaunchDescription
from launch.actions import DeclareLaunchArgument, OpaqueFunction, Shutdown
from launch_ros.actions import Node

from adp_ros.nodes import graph
from adp_ros.settings import PARAMETERS, describe_parameter, resolve


def generate_launch_description() -> LaunchDescription:
    # The defaults stay empty here, or they would override a params_file.
    arguments = [
        DeclareLaunchArgument(name, default_value="", description=describe_parameter(name)) for name in PARAMETERS
    ]
    return LaunchDescription([*arguments, OpaqueFunction(function=nodes)])


def nodes(context: LaunchContext) -> list[Node]:
    settings = resolve({name: value for name, value in context.launch_configurations.items() if meant_for_us(name)})
    python = graph.find_python()
    return [
        Node(
            executable=python,
            arguments=graph.node_arguments(name),
            name=name,
            exec_name=name,
            namespace=settings["namespace"],
            ros_arguments=graph.parameter_arguments(settings),
            additional_env=graph.environment(settings, name),
            output="screen",
            sigterm_timeout="2",
            sigkill_timeout="1",
            on_exit=end_all,
        )
        for name in graph.NODES
    ]


def meant_for_us(name: str) -> bool:
    """A launch file that includes this one passes down its own arguments; of those, only near misses are typos."""
    launched_directly = any(Path(word).name == Path(__file__).name for word in sys.argv)
    return name.isidentifier() and (launched_directly or bool(difflib.get_close_matches(name, PARAMETERS, cutoff=0.85)))


def end_all(event: Any, context: LaunchContext) -> list[Shutdown]:
    if context.is_shutdown:
        return []
    if event.returncode:  # raising is how a launch file makes `ros2 launch` itself fail
        raise RuntimeError(f"{event.process_name} exited with code {event.returncode}, so the graph stops.")
    return [Shutdown(reason=f"{event.process_name} exited")]
