"""Check the SDK, arm, camera, checkpoint, GPU and DDS for a run's settings, without moving anything."""

import argparse
from typing import Any

from adp_ros.cli.options import add_settings, read_settings
from adp_ros.errors import AdpError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_settings(parser)


def run(options: argparse.Namespace) -> dict[str, Any]:
    from rich.console import Console

    from adp_ros import doctor
    from adp_ros.datasets.scene_check import SceneChanged

    settings = read_settings(options)
    results = {}
    with Console(stderr=True).status("") as status:
        for name, check in doctor.for_settings(settings).items():
            status.update(f"Checking: {name}")
            try:
                results[name] = {"ok": True, "message": check(settings)}
            except SceneChanged as warning:
                results[name] = {"ok": True, "warning": True, "message": str(warning)}
            except AdpError as error:
                results[name] = {"ok": False, "message": str(error)}
    failed = [name for name, result in results.items() if not result["ok"]]
    return {"checks": results, "error": f"Failed: {', '.join(failed)}." if failed else None}


def describe(result: dict[str, Any]) -> str:
    lines = []
    for name, check in result["checks"].items():
        verdict = "ok" if check["ok"] else "FAIL"
        if check.get("warning"):
            verdict = "warn"
        lines.append(f"{verdict:<5}{name:<12}{check['message']}")
    return "\n".join(lines)
