"""The console's routes. The page asks for each frame when it has drawn the last, so a slow one gets fewer."""

import base64
import hashlib
import math
import time
from pathlib import Path
from typing import Protocol

from aiohttp import WSMsgType, web
from pydantic import BaseModel, Field, ValidationError

from adp_ros import jpeg
from adp_ros.control.controller import STEER_LIFE_S
from adp_ros.errors import AdpError
from adp_ros.instruction import clean_instruction
from adp_ros.teleop.devices import KEYS
from adp_ros.web import access
from adp_ros.web.console.state import ConsoleState

FOLDER = Path(__file__).parent
MAX_BODY_BYTES = 8192
VIEW_QUALITY = 80
CLOCK_DRIFT = 1e-3  # a slow clock must not look like a growing delay


class GraphConnection(Protocol):
    """What the page can do to the running graph. The console node provides it."""

    def keep_watching(self) -> None: ...
    async def call(self, service: str) -> str: ...
    def instruct(self, instruction: str) -> None: ...
    def send_controls(self, source: str, axes: list[float], buttons: list[int]) -> None: ...


class HeldControls(BaseModel, allow_inf_nan=False):
    """The keys that are down, or a gamepad in the browsers' standard layout."""

    at_s: float  # by the page's clock
    keys: list[str] | None = None
    axes: list[float] = Field(default=[], max_length=4)
    buttons: list[bool] = Field(default=[], max_length=32)

    def released(self) -> "HeldControls":
        """The same device, with nothing held."""
        keys: list[str] | None = None if self.keys is None else []
        return HeldControls(at_s=self.at_s, keys=keys, axes=[0] * 4, buttons=[False] * 6)


def make_app(console_state: ConsoleState, graph: GraphConnection) -> web.Application:
    page, security_policy = _page()

    async def index(_: web.Request) -> web.Response:
        return web.Response(text=page, content_type="text/html", headers={"Content-Security-Policy": security_policy})

    async def state(_: web.Request) -> web.Response:
        graph.keep_watching()
        return web.json_response(console_state.state(time.monotonic()))

    async def frame(request: web.Request) -> web.Response:
        graph.keep_watching()
        view = request.match_info["view"]
        picture = None
        if view in console_state.views():
            picture = console_state.picture(view, time.monotonic())
        if picture is None:
            return web.Response(status=204)
        return web.Response(body=jpeg.encode(picture.frame, VIEW_QUALITY), content_type="image/jpeg")

    async def call(request: web.Request) -> web.Response:
        return web.json_response({"message": await graph.call(request.match_info["service"])})

    async def instruct(request: web.Request) -> web.Response:
        try:
            text = (await request.read()).decode()
        except UnicodeDecodeError as error:
            raise AdpError("Send the instruction as UTF-8 text.") from error
        graph.instruct(clean_instruction(text))
        return web.json_response({"message": "The task is changed."})

    async def controls(request: web.Request) -> web.WebSocketResponse:
        """A socket keeps a key's release behind its send_controls."""
        socket = web.WebSocketResponse(max_msg_size=MAX_BODY_BYTES, compress=False)
        await socket.prepare(request)
        least_lag_s = math.inf
        async for message in socket:
            if message.type is not WSMsgType.TEXT:
                break
            try:
                held = HeldControls.model_validate_json(message.data)
            except ValidationError:
                break
            lag_s = time.monotonic() - held.at_s * (1 + CLOCK_DRIFT)
            least_lag_s = min(least_lag_s, lag_s)
            if lag_s - least_lag_s > STEER_LIFE_S:  # held up on the way, so the operator may have let go since
                held = held.released()
            if held.keys is None:
                graph.send_controls("browser", held.axes, [int(is_down) for is_down in held.buttons])
            else:
                graph.send_controls("keyboard", [], [int(key in held.keys) for key in KEYS])
        return socket

    app = web.Application(middlewares=[access.guard()], client_max_size=MAX_BODY_BYTES)
    app.router.add_get("/", index)
    app.router.add_get("/state", state)
    app.router.add_get("/frame/{view}", frame)
    app.router.add_get("/controls", controls)
    app.router.add_post("/instruction", instruct)
    app.router.add_post("/call/{service:.+}", call)
    return app


def _page() -> tuple[str, str]:
    """One document, so that one token opens it, and a policy that lets it run nothing else."""
    page = (FOLDER / "page.html").read_text(encoding="utf-8")
    directives = ["default-src 'none'", "connect-src 'self'", "img-src data:", "frame-ancestors 'none'"]
    for tag, names in (("style", ["page.css"]), ("script", ["page.js", "controls.js"])):
        text = "".join((FOLDER / name).read_text(encoding="utf-8") for name in names)
        page = page.replace(f"<{tag}></{tag}>", f"<{tag}>{text}</{tag}>")
        digest = base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()
        directives.append(f"{tag}-src 'sha256-{digest}'")
    return page, "; ".join(directives)
