"""Run the policy on the arm, as `ros2 launch adp_ros jaco2.launch.py` does."""

import argparse
import os
import threading
import time
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from adp_ros.cli.options import add_settings, path_option, read_settings
from adp_ros.nodes import roles
from adp_ros.nodes.client import connected
from adp_ros.nodes.supervisor import supervise
from adp_ros.settings import PARAMETERS, Settings, describe_parameter


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--video", type=path_option, metavar="F.mp4", help="save the frames, with dropped tokens dimmed"
    )
    add_settings(parser)
    parser.formatter_class = argparse.RawDescriptionHelpFormatter
    parser.epilog = "settings:\n" + "\n".join(f"  {name}:=\n      {describe_parameter(name)}" for name in PARAMETERS)


def run(options: argparse.Namespace) -> dict[str, Any]:
    return launch(read_settings(options), options.video)


def launch(settings: Settings, video_path: Path | None = None) -> dict[str, Any]:
    roles.check_launch(settings)
    if roles.has_model(settings) and find_spec("torch") is None:
        raise ModuleNotFoundError(name="torch")
    with connected(settings, like_node="monitor"):
        from rclpy.executors import SingleThreadedExecutor
        from rich.console import Console
        from rich.live import Live
        from rich.text import Text

        from adp_ros.measure.video import Video
        from adp_ros.nodes.monitor import Monitor

        video = Video(video_path) if video_path else None
        monitor, executor = Monitor(settings["namespace"], settings["arm"], video), SingleThreadedExecutor()
        executor.add_node(monitor)
        console = Console(stderr=True, soft_wrap=True)
        read_end, write_end = os.pipe()
        shown_s = 0.0

        def relay_logs() -> None:  # through the console, so that they scroll above the status line
            with open(read_end, encoding="utf-8", errors="replace") as lines:
                for line in lines:
                    console.print(Text(line.rstrip()))

        def wait_a_moment() -> None:
            nonlocal shown_s
            executor.spin_once(timeout_sec=0.02)
            if time.monotonic() - shown_s > (0.1 if console.is_terminal else 1.0):
                shown_s, line = time.monotonic(), Text(monitor.line())
                live.update(line, refresh=True) if console.is_terminal else console.print(line)

        relay = threading.Thread(target=relay_logs, daemon=True)
        relay.start()
        try:
            with Live(console=console, auto_refresh=False, transient=True) as live:
                error = supervise(settings, wait_a_moment, write_end)
            for _ in range(30):  # the driver's last status may still be queued
                executor.spin_once(timeout_sec=0)
        finally:
            os.close(write_end)
            relay.join(timeout=1)
            saved = video is not None and video.close()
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
