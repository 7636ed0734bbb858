"""Time `adp dataset info` and the review page: `python tools/measure_review.py EPISODE`.

The data sets are hard links to that one episode, so they take no space, and are read from memory.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from playwright.sync_api import sync_playwright

INFO_EPISODES = 150
PAGE_EPISODES = 1500
DATASET = [sys.executable, "-m", "adp_ros", "dataset"]


def fill(dataset: Path, episode: Path, count: int) -> Path:
    for number in range(count):
        shutil.copytree(episode, dataset / f"episode_{number:06d}", copy_function=os.link)
    return dataset


def time_info(dataset: Path) -> None:
    for run in ("first", "repeated"):
        started_s = time.perf_counter()
        subprocess.run([*DATASET, "info", dataset], check=True, capture_output=True)
        print(f"info, {run}: {time.perf_counter() - started_s:.1f} s", flush=True)


def time_page(dataset: Path) -> None:
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        started_s = time.perf_counter()
        command = [*DATASET, "view", str(dataset), "--console", "0"]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as server:
            try:
                url = re.search(r"http\S+", server.stderr.readline())[0]
                print(f"view, until it listens: {time.perf_counter() - started_s:.1f} s")
                started_s = time.perf_counter()
                page.goto(url)
                for name, place in (("the list", "first-child"), ("every row's label", "last-child")):
                    page.wait_for_selector(f".episode:{place} > :nth-child(3):not(:empty)", state="attached")
                    print(f"page, until {name}: {time.perf_counter() - started_s:.1f} s", flush=True)
            finally:
                server.terminate()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("episode", type=Path)
    source = parser.parse_args().episode
    with tempfile.TemporaryDirectory(dir=source.parent) as folder:
        time_info(fill(Path(folder, "info"), source, INFO_EPISODES))
        time_page(fill(Path(folder, "page"), source, PAGE_EPISODES))
