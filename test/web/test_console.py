"""The operator's page, in a real browser on the live graph."""

import re
import threading
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urljoin

import numpy as np
import pytest
import requests
from playwright.sync_api import expect
from sensor_msgs.msg import Image

from adp_ros.bags.timeline import STAGE_ENDS
from adp_ros.errors import AdpError
from adp_ros.ros import decode, images
from adp_ros.settings import resolve
from adp_ros.settings.kinds import CONSOLE_PORTS
from adp_ros.sim.camera import SimCamera
from adp_ros.sim.world import START_POSE, World
from adp_ros.web.console.overlay import PinholeCamera

MARKUP = '<img src=x onerror="document.title=1"> é & "cube"'
GREEN = """() => {
    const pixels = document.getElementById("scene").getContext("2d").getImageData(0, 0, 640, 480).data;
    return pixels.filter((value, i) => i % 4 == 1 && value > 200 && pixels[i - 1] < 130).length > 20
}"""
SHOWS = """([id, rgb]) => {
    const pixel = document.getElementById(id).getContext("2d").getImageData(630, 10, 1, 1).data;
    return rgb.every((level, i) => Math.abs(pixel[i] - level) < 4)
}"""
GHOST = """() => {
    const pixels = document.getElementById("scene").getContext("2d").getImageData(280, 0, 80, 90).data;
    return pixels.filter((value, i) => i % 4 == 2 && value > pixels[i - 1] + 40).length > 20
}"""
ANOTHER_SITE = """async url => {
    const outcome = promise => promise.then(() => "allowed", () => "refused");
    const loads = part => new Promise((yes, no) => Object.assign(part, {onload: yes, onopen: yes, onerror: no}));
    await outcome(fetch(`${url}/call/start`, {method: "POST", mode: "no-cors"}));
    await outcome(fetch(`${url}/instruction`, {method: "POST", mode: "no-cors", body: "theirs"}));
    await loads(document.body.appendChild(Object.assign(document.createElement("iframe"), {src: url})));
    return Promise.all([
        fetch(`${url}/state`),
        loads(Object.assign(new Image(), {src: `${url}/frame/scene`})),
        loads(new WebSocket(`${url.replace("http", "ws")}/controls`)),
    ].map(outcome));
}"""


class Blank(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Type", "text/html")
        self.end_headers()
        self.wfile.write(b"<body></body>")


def test_the_page_shows_and_commands_the_graph_and_no_other_site_can(page, launch):
    graph = launch("duration:=120", "heartbeat_timeout_s:=1", "camera_timeout_s:=1")  # the browser shares our cores
    url, asked = graph.console_url(), []

    def watched():
        return any(end.node_name == "console" for end in graph.node.get_subscriptions_info_by_topic(pose_topic))

    pose_topic = graph.node.resolve_topic_name("measured_pose")
    graph.until(graph.moving)
    assert url.startswith("http://127.0.0.1:") and not watched()
    page.on("request", lambda request: asked.append(request.url))
    # The spectator is drawn at a low priority, so its slow start comes before the browser takes the cores.
    graph.until(lambda: requests.get(urljoin(url, "/frame/spectator"), timeout=90).status_code == 200, timeout_s=120)
    page.goto(url)
    expect(page.locator("#state")).to_have_text("running")
    page.wait_for_function(GREEN)
    expect(page.locator("#reason")).to_have_text(re.compile(r"\w+, \d+ tokens"))
    expect(page.locator("#stages td:first-child")).to_have_text(list(STAGE_ENDS))
    expect(page.locator("#nodes .good")).to_have_count(4)
    expect(page.locator("#measured")).to_have_text(re.compile(r"0\.0[1-9]\d|0\.1\d\d"))

    expect(page.locator("#scene-verdict")).to_have_text("The scene matches it.")
    expect(page.locator("#offered button")).to_have_count(4)
    expect(page.locator("#notices")).to_be_empty()
    page.wait_for_function(SHOWS, arg=["spectator", [24, 28, 38]], timeout=60_000)  # its backdrop
    page.check("#ghost")
    page.wait_for_function(GHOST)
    page.uncheck("#ghost")

    page.fill("#instruction", MARKUP)
    page.keyboard.press("Escape")  # even while typing
    expect(page.locator("#why")).to_contain_text("requested")
    page.click("text=Set task")
    graph.until(lambda: any(decode.report(trace)["instruction"] == MARKUP for trace in graph.seen["trace"][-1:]))
    expect(page.locator("#active")).to_have_text(MARKUP)
    expect(page.locator("#notices")).to_contain_text("not trained on these words")
    assert page.locator("img").count() == 0 and all(address.startswith(url) for address in asked)
    page.click("text=Home")
    expect(page.locator("#answer")).to_contain_text("Call recover")
    page.click("text=Reset")
    graph.until(lambda: graph.status("seed") == "1")
    graph.until(lambda: np.abs(decode.pose(graph.seen["measured_pose"][-1])[:3] - START_POSE[:3]).max() < 0.002)
    assert graph.status() == "stopped"

    with ThreadingHTTPServer(("127.0.0.1", 0), Blank) as site:
        threading.Thread(target=site.serve_forever, args=[0.05], daemon=True).start()
        other = page.context.new_page()
        for host in ("site.test", "127.0.0.1"):
            other.goto(f"http://{host}:{site.server_port}/")
            assert other.evaluate(ANOTHER_SITE, url) == ["refused"] * 3
            assert not other.frames[1].locator("#stop").count()
        assert other.goto(url.replace("127.0.0.1", "site.test")).status == 403
        other.close()
        site.shutdown()
    graph.wait(0.2)
    assert graph.status() == "stopped" and "theirs" not in graph.log.read_text()

    for width, height in ((1366, 768), (768, 1024), (390, 800)):
        page.set_viewport_size({"width": width, "height": height})
        page.evaluate("scrollTo(0, 9999)")
        expect(page.locator("#stop")).to_be_in_viewport(ratio=1)
        assert page.evaluate("document.documentElement.scrollWidth") <= width
    for button, state in (
        ("Start", "running"),
        ("Home", "home"),
        ("Stop", "stopped"),
        ("Recover", "home"),
        ("Stop", "stopped"),
    ):
        page.get_by_role("button", name=button).click()
        expect(page.locator("#state")).to_have_text(state)
        assert page.inner_text("#answer") == "" and page.inner_text("#next")

    page.goto("about:blank")
    graph.until(lambda: not watched())
    graph.call("start")
    graph.watch("overlay/scene", Image)
    graph.until(lambda: any((images.from_image(m) == (80, 235, 120)).all(2).any() for m in graph.seen["overlay/scene"]))
    page.goto(url)
    graph.process.terminate()
    expect(page.locator("#state")).to_have_text("disconnected")
    expect(page.locator("main")).to_have_css("opacity", "0.25")


def test_a_token_guards_every_route_and_stays_out_of_the_log(page, launch, monkeypatch):
    monkeypatch.setenv("ADP_TOKEN", token := "0123456789+bcdef")
    graph = launch("role:=teleop", "console:=127.0.0.2:0")
    url = graph.console_url()
    for path in ("/", "/state", "/frame/scene", "/controls", "/call/start", "/instruction", "/episodes"):
        assert {requests.request(method, url + path).status_code for method in ("GET", "POST")} == {401}
    page.goto(f"{url}/?token={token}")
    expect(page.locator("#state")).to_have_text("waiting")
    expect(page.get_by_text("record or save").first).to_be_hidden()  # There is no data set.
    page.evaluate("history.replaceState(null, '', '?token=yesterdays')")
    expect(page.locator("#next")).to_contain_text("The token is wrong")
    for path, data in (("/call/reboot", ""), ("/instruction", " "), ("/instruction", b"\xff")):
        assert requests.post(url + path, data=data, params={"token": token}).status_code == 400
    assert token not in graph.log.read_text()


def test_another_address_is_refused_without_a_token(launch, monkeypatch):
    monkeypatch.delenv("ADP_TOKEN", raising=False)
    graph = launch("role:=teleop", "console:=0.0.0.0")
    assert graph.finish()[0] == 1 and "needs a token" in graph.log.read_text()


def test_addresses_as_people_type_them():
    for text, expected in {
        "OFF": None,
        "false": None,
        "true": ("127.0.0.1", CONSOLE_PORTS),
        "9000": ("127.0.0.1", range(9000, 9001)),
        "0.0.0.0": ("0.0.0.0", CONSOLE_PORTS),
        "Lab-PC:80": ("lab-pc", range(80, 81)),
        "[::1]:80": ("::1", range(80, 81)),
    }.items():
        assert resolve({"console": text}).console_address == expected
    for text in ("70000", "http://a", "a:b"):
        with pytest.raises(AdpError, match="HOST:PORT"):
            resolve({"console": text})


def test_the_lens_finds_the_cube_where_the_simulator_draws_it():
    world, lens, rng = World(), PinholeCamera.of_scene(resolve({})), np.random.default_rng(0)
    pose = [*lens.position_m, *lens.rotation.as_rotvec()]
    stated = PinholeCamera.of_scene(
        resolve({"camera": "0", "camera_pose": pose, "camera_intrinsics": lens.intrinsics.tolist()})
    )
    world.place("plate", np.array([0, 2, 0]))
    with closing(SimCamera()) as camera:
        for cube_m in rng.uniform([0.1, -0.62, 0.02], [0.2, -0.5, 0.06], (6, 3)) * np.tile(
            [[1, 1, 1], [-1, 1, 1]], (3, 1)
        ):
            world.place("cube", cube_m)
            frame = camera.render(world.data.qpos).astype(int)
            centre = np.argwhere(frame[..., 0] > 3 * frame[..., 1]).mean(axis=0)[::-1]
            assert np.abs(stated.project(cube_m[None])[0] - centre).max() < 2
    assert PinholeCamera.of_scene(resolve({"camera": "0"})) is None and lens.project(np.array([[0, -3.0, 0.6]])) is None
