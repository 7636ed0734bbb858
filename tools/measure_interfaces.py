"""The figures in the docs: `python tools/measure_interfaces.py serve|console|link|teleop`."""

import gc
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

import json_numpy
import numpy as np
import requests
from browser import open_page
from diagnostic_msgs.msg import DiagnosticArray
from live import Graph, PolicySide
from pad import Pad
from serving import STATE, serving

from adp_ros.bags.profile import profile
from adp_ros.bags.reader import Bag
from adp_ros.files import BUNDLED_POLICY
from adp_ros.ros import decode
from adp_ros.ros.client import connected
from adp_ros.settings import resolve


def serve(folder):
    """A request's round trip less the model's own time."""
    space = (BUNDLED_POLICY / "action_space.yaml").read_text().replace("- scene", "- scene\n- wrist")
    (folder / "two.yaml").write_text(space)
    with serving("--action-space", folder / "two.yaml") as url:
        for size in ((224, 224), (480, 640), (1080, 1920)):
            image = np.random.default_rng(0).integers(256, size=(*size, 3), dtype=np.uint8)
            body = {"instruction": "cube on plate", "state": STATE, "full_image": image, "wrist_image": image}
            added_ms = []
            for _ in range(300 if size[0] < 500 else 30):
                began_s = time.perf_counter()
                data, packed_s = json_numpy.dumps(body), time.perf_counter()
                reply = requests.post(f"{url}/act", data=data)
                json_numpy.loads(reply.text)
                model_ms = float(reply.headers["Server-Timing"].partition("=")[2])
                added_ms.append([(time.perf_counter() - since_s) * 1e3 - model_ms for since_s in (packed_s, began_s)])
            print(
                size,
                "p50, p99 ms; then with the client's packing:",
                np.percentile(added_ms, [50, 99], axis=0).T.round(1),
            )


def console(folder):
    """In turns within each run, since runs differ by more than the console costs."""
    arrivals_ms = {"off": [], "recorded": [], "closed": [], "polled": [], "browser": []}

    def listen(graph, name, work):
        work(1.0 if name != "closed" else 3.0)
        graph.wait(0.05)
        graph.seen["timing"].clear()
        work(5.0)
        graph.wait(0.05)
        reports = (decode.report(message) for message in graph.seen["timing"])
        arrivals_ms[name] += [
            (float(r["received_ms"]), float(r["commanded_ms"])) for r in reports if "commanded_ms" in r
        ]

    def poll(graph, url, duration_s):
        """What a page on another machine asks for."""
        end_s = time.monotonic() + duration_s
        with requests.Session() as session:
            while time.monotonic() < end_s:
                for path in ("/frame/scene", "/state", "/frame/scene", "/state", "/frame/scene"):
                    session.get(url + path)
                    graph.wait(0.036)

    with open_page() as page:
        for run, name in enumerate(("off", "closed", "recorded") * 2):
            more = {"off": ["console:=off"], "recorded": ["console:=off", f"record:=bag{run}"]}.get(name, [])
            with closing(Graph(folder, "duration:=600", *more)) as graph:
                graph.watch("timing", DiagnosticArray)
                graph.until(graph.moving)
                for _ in range(2):
                    listen(graph, name, graph.wait)
                    if name == "closed":
                        listen(graph, "polled", lambda s, graph=graph: poll(graph, graph.console_url(), s))
                        page.goto(graph.console_url())
                        listen(graph, "browser", graph.wait)
                        page.goto("about:blank")
    for name, times_ms in arrivals_ms.items():
        print(name, len(times_ms), "calls; chunk's arrival, command: p50", np.median(times_ms, axis=0).round(1), end="")
        print(" mean", np.mean(times_ms, axis=0).round(1))


def link(folder):
    for delay_ms, loss in ((0, 0), (5, 0.01), (20, 0.02), (20, 0.05)):
        bag = folder / f"bag{delay_ms}_{loss}"
        with (
            closing(Graph(folder, "role:=robot", "duration:=600", f"record:={bag}")) as robot,
            closing(PolicySide(folder, robot.namespace, clock_ahead_s=7.5)) as policy,
        ):
            policy.set_link(delay_ms / 1e3, loss, loss)
            robot.until(lambda: robot.status("episodes") == "3" or robot.status() == "stopped", 150)
            outcome, stops_ms = (robot.status("successes"), robot.status("stop_reason")), {}
            for losses in ((1, 1), (1, 0)) * 2:
                robot.until(lambda: robot.call("reset").success and robot.call("start").success)
                robot.wait(0.5)
                cut_s = time.time()
                policy.set_link(delay_ms / 1e3, *losses)
                robot.until(lambda: robot.status() == "stopped")
                stops_ms.setdefault(losses, []).append(round((robot.stamps_s("status")[-1] - cut_s) * 1e3))
                policy.set_link(delay_ms / 1e3, loss, loss)
        report = profile(Bag(bag), None)[0]
        times_ms = {
            name: [round(report[name][p], 1) for p in ("p50", "p99")] for name in ("network_ms", "frame_to_command_ms")
        }
        print(
            f"{delay_ms} ms, {loss:.0%} lost:",
            outcome,
            times_ms,
            f"{report['network_share']:.0%}",
            stops_ms,
            flush=True,
        )


def teleop(folder):
    """From the operator's act until the command is zero."""
    with open_page() as page, closing(Graph(folder, "role:=teleop", "device:=gamepad", "device_topic:=pad")) as graph:
        pad = Pad(graph)
        page.goto(graph.console_url())
        graph.wait(2)
        hold_pad, hold_key = lambda: pad.hold(Pad.LEFT_SHOULDER, left=1.0), lambda: page.keyboard.down("a")
        trials = {
            "gamepad released": (hold_pad, pad.hold),
            "gamepad unplugged": (hold_pad, lambda: setattr(pad, "message", None)),
            "key released": (hold_key, lambda: page.keyboard.up("a")),
            "focus lost": (hold_key, lambda: page.evaluate("dispatchEvent(new Event('blur'))")),
        }
        for name, (hold, leave) in trials.items():
            times_ms = []
            for trial in range(20):
                graph.call("reset")
                hold()
                graph.until(graph.moving)
                graph.wait(0.1 + trial / 1e3)
                graph.seen["commanded_twist"].clear()
                left_s = time.time()
                leave()
                graph.wait(0.25)
                moves = graph.velocities_m_s().any(axis=1)
                times_ms.append((graph.stamps_s("commanded_twist")[np.flatnonzero([True, *moves])[-1]] - left_s) * 1e3)
                page.keyboard.up("a")
            print(name, "p50, worst ms:", np.percentile(times_ms, [50, 100]).round())


if __name__ == "__main__":
    gc.freeze()  # a full collection would silence the doubles in this process
    with connected(resolve({})), tempfile.TemporaryDirectory() as scratch:
        {"serve": serve, "console": console, "link": link, "teleop": teleop}[sys.argv[1]](Path(scratch))
