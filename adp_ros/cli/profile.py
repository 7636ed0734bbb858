"""Show where the time went in a recorded run, or compare two."""

import argparse
from typing import Any

from adp_ros.bags import tables
from adp_ros.cli.options import path_option
from adp_ros.display.tables import Table, as_text
from adp_ros.errors import AdpError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("bag", type=path_option, help="a rosbag2 folder, or an .mcap or .db3 file")
    parser.add_argument("other", type=path_option, nargs="?", help="a second one, to compare with the first")
    parser.add_argument("--html", type=path_option, metavar="F.html", help="also write a page with plots")
    parser.add_argument("--namespace", help="which graph, if a bag holds several")
    parser.add_argument(
        "--budget", action="append", default=[], metavar="NAME=MOST", help="exit with 1 above it: overhead_ms.p99=30"
    )


def run(options: argparse.Namespace) -> dict[str, Any]:
    from rich.console import Console

    from adp_ros.bags.profile import profile
    from adp_ros.bags.reader import Bag

    budgets = [tables.parse_budget(part) for text in options.budget for part in text.split(",")]
    page = options.html
    if page and (page.suffix.lower() not in (".html", ".htm") or not page.parent.is_dir()):
        raise AdpError(f"Cannot write the page {page}. Give an .html name in a folder that exists.")
    bags = [Bag(path) for path in (options.bag, options.other) if path]
    with Console(stderr=True).status("Reading"):
        runs = [profile(bag, options.namespace) for bag in bags]
    result = runs[0][0] if len(runs) == 1 else {"a": runs[0][0], "b": runs[1][0]}
    if page:
        from adp_ros.bags.page import render

        try:
            page.write_text(render(runs, _tables(result)), encoding="utf-8", errors="replace")
        except OSError as error:
            raise AdpError(f"Cannot write the page {page} ({error.strerror}). Choose another --html.") from error
    return result | {"error": "\n".join(tables.misses(runs[-1][0], budgets)) or None}


def describe(result: dict[str, Any]) -> str:
    reports = {"A: ": result["a"], "B: ": result["b"]} if "a" in result else {"": result}
    lines = [
        [f"{letter}{line}"] for letter, r in reports.items() for line in [*r["notes"], r.get("bottleneck")] if line
    ]
    return "\n\n".join([*map(as_text, [*_tables(result), *filter(None, [lines])]), *filter(None, [result["error"]])])


def _tables(result: dict[str, Any]) -> list[Table]:
    return tables.of_two(result["a"], result["b"]) if "a" in result else tables.of_one(result)
