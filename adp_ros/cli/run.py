"""Run the policy on the arm, as `ros2 launch adp_ros jaco2.launch.py` does."""

import argparse
from contextlib import closing
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from adp_ros.cli.options import add_settings, path_option, read_settings
from adp_ros.ros import roles
from adp_ros.ros.client import connected
from adp_ros.ros.supervisor import supervise
from adp_ros.settings import SPECS, Settings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--video", type=path_option, metavar="F.mp4", help="save the frames, with dropped tokens dimmed"
    )
    add_settings(parser)
    parser.formatter_class = argparse.RawDescriptionHelpFormatter
    parser.epilog = "settings:\n" + "\n".join(f"  {name}:=\n      {SPECS[name].description}" for name in SPECS)


def run(options: argparse.Namespace) -> dict[str, Any]:
    return launch(read_settings(options), options.video)


def launch(settings: Settings, video_path: Path | None = None) -> dict[str, Any]:
    roles.check_launch(settings)
    if settings.has_model and find_spec("torch") is None:
        raise ModuleNotFoundError(name="torch")
    with connected(settings):
        from adp_ros.display.screen import StatusScreen
        from adp_ros.display.video import Video
        from adp_ros.nodes.monitor import Monitor

        video = Video(video_path) if video_path else None
        monitor = Monitor(settings.namespace, settings.arm, video)
        with closing(StatusScreen(monitor.status_line)) as screen, monitor.spinning() as monitoring:
            error = supervise(settings, screen.log_descriptor, monitoring.done)
        has_video = video is not None and video.close()
        monitoring.result()  # raises what the monitor's thread raised
        return monitor.summary() | {"video": str(video_path) if has_video else None, "error": error}


def describe(result: dict[str, Any]) -> str:
    lines = []
    if result["calls"] > 1:
        if result["episodes"]:
            outcome = f"{result['successes']} of {result['episodes']} simulated episodes succeeded"
            if result["successes"]:
                outcome += f", in {result['task_time_s']:.1f} s"
            lines.append(f"Outcome:   {outcome}")
        medians = ", ".join(f"{name.replace('_', ' ')} {ms:.1f}" for name, ms in result["median_ms"].items())
        lines += [
            f"Chunks:    {result['calls']} at {result['rate_hz']:.1f} Hz",
            f"Pruned:    {result['pruned_share']:.0%} of calls; the gate switched {result['gate_switches']} times",
            f"Median ms: {medians}",
        ]
    if result["saved"]:
        lines.append(f"Saved:     {result['saved']} demonstration(s)")
    if result["video"]:
        lines.append(f"Video:     {result['video']}")
    if result["error"]:
        lines.append(f"Error:     {result['error']}")
    return "\n".join(lines) or "Ended before the arm moved."
