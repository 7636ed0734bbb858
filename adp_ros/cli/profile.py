"""Show where the time went in a recorded run, or compare two."""

import argparse
from typing import Any

from adp_ros.bags import budgets, tables
from adp_ros.cli.options import path_option
from adp_ros.display.tables import as_text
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

    limits = budgets.parse(options.budget)
    page = options.html
    if page and (page.suffix.lower() not in (".html", ".htm") or not page.parent.is_dir()):
        raise AdpError(f"Cannot write the page {page}. Give an .html name in a folder that exists.")
    bags = [Bag(path) for path in (options.bag, options.other) if path]
    with Console(stderr=True).status("Reading"):
        runs = [profile(bag, options.namespace) for bag in bags]
    if page:
        from adp_ros.bags.page import write_page

        write_page(page, runs)

    reports = [report for report, _ in runs]
    result = reports[0] if len(reports) == 1 else {"a": reports[0], "b": reports[1]}
    misses = budgets.misses(reports[-1], limits)
    return result | {"error": "\n".join(misses) if misses else None}


def describe(result: dict[str, Any]) -> str:
    reports = [result["a"], result["b"]] if "a" in result else [result]
    parts = [as_text(table) for table in tables.report_tables(reports)]
    remarks = []
    for prefix, report in zip(tables.prefixes(reports), reports, strict=True):
        remarks += [[prefix + remark] for remark in tables.remarks(report)]
    if remarks:
        parts.append(as_text(remarks))
    if result["error"]:
        parts.append(result["error"])
    return "\n\n".join(parts)
