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
        from adp_ros.display.screen import Screen
        from adp_ros.display.video import Video
        from adp_ros.ros.monitor import Monitor

        video = Video(video_path) if video_path else None
        monitor = Monitor(settings.namespace, settings.arm, video)
        with closing(Screen(monitor.line)) as screen, monitor.spinning() as spun:
            error = supervise(settings, screen.log_descriptor, spun.done)
        saved = video is not None and video.close()
        spun.result()
        return monitor.summary() | {"video": str(video_path) if saved else None, "error": error}


def describe(result: dict[str, Any]) -> str:
    lines = []
    if result["calls"] > 1:
        task_time = f", in {result['task_time_s']:.1f} s" if result["successes"] else ""
        medians = ", ".join(f"{name.replace('_', ' ')} {ms:.1f}" for name, ms in result["median_ms"].items())
        outcome = f"Outcome:   {result['successes']} of {result['episodes']} simulated episodes succeeded{task_time}"
        lines += [
            *([outcome] if result["episodes"] else []),
            f"Chunks:    {result['calls']} at {result['rate_hz']:.1f} Hz",
            f"Pruned:    {result['pruned_share']:.0%} of calls; the gate switched {result['gate_switches']} times",
            f"Median ms: {medians}",
        ]
    lines += [f"Saved:     {result['saved']} demonstration(s)"] if result["saved"] else []
    lines += [f"{name.title() + ':':<10} {result[name]}" for name in ("video", "error") if result[name]]
    return "\n".join(lines) or "Ended before the arm moved."
