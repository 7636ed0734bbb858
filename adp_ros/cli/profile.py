"""Show where the time went in a recorded run, or compare two."""

import argparse
from typing import Any

from adp_ros.bags import budgets, tables
from adp_ros.cli.options import check_page_path, path_option
from adp_ros.display.tables import as_text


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
    check_page_path(options.html)
    bags = [Bag(path) for path in (options.bag, options.other) if path]
    with Console(stderr=True).status("Reading"):
        runs = [profile(bag, options.namespace) for bag in bags]
    reports = [report for report, _ in runs]
    result = reports[0]
    if len(runs) == 2:
        from adp_ros.bags.comparison import compare

        result = {"a": reports[0], "b": reports[1]} | compare(*runs)
    if options.html:
        from adp_ros.bags.page import write_profile

        write_profile(options.html, runs, result)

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
    if result.get("changes"):
        parts.append(as_text(tables.changes_table(result["changes"])))
    if "verdict" in result:
        parts.append(result["verdict"])
    if result["error"]:
        parts.append(result["error"])
    return "\n\n".join(parts)
