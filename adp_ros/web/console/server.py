"""The console's routes. The page asks for each frame when it has drawn the last, so a slow one gets fewer."""

import math
import time
from typing import Protocol

from aiohttp import WSMsgType, web
from pydantic import BaseModel, Field, ValidationError

from adp_ros import jpeg
from adp_ros.errors import AdpError
from adp_ros.instruction import clean_instruction
from adp_ros.teleop.devices import KEYS, TWIN_KEYS
from adp_ros.web import access
from adp_ros.web.console.document import page_handler
from adp_ros.web.console.review import ReviewRoutes
from adp_ros.web.console.state import ConsoleState

SCRIPTS = ["common.js", "page.js", "controls.js", "player.js", "review.js"]
MAX_BODY_BYTES = 8192
VIEW_QUALITY = 80
CLOCK_DRIFT = 1e-3  # a slow clock must not look like a growing delay
MAX_LATE_S = 60.0  # a far older stamp would be taken for another clock's


class GraphConnection(Protocol):
    """What the page can do to the running graph. The console node provides it."""

    def keep_watching(self) -> None: ...
    async def call(self, service: str) -> str: ...
    def instruct(self, instruction: str) -> None: ...
    def send_controls(self, source: str, axes: list[float], buttons: list[int], late_s: float) -> None: ...
    async def spectate(self) -> bytes | None: ...


class HeldControls(BaseModel, allow_inf_nan=False):
    """The keys that are down, or a gamepad in the browsers' standard layout."""

    at_s: float  # by the page's clock
    keys: list[str] | None = None
    axes: list[float] = Field(default=[], max_length=4)
    buttons: list[bool] = Field(default=[], max_length=32)


def make_app(console_state: ConsoleState, graph: GraphConnection, review: ReviewRoutes | None) -> web.Application:
    async def state(_: web.Request) -> web.Response:
        graph.keep_watching()
        return web.json_response(console_state.state(time.monotonic()))

    async def frame(request: web.Request) -> web.Response:
        graph.keep_watching()
        view = request.match_info["view"]
        body = None
        if view == "spectator":
            body = await graph.spectate()
        elif view == "ghost":
            ghost = console_state.ghost(time.monotonic())
            body = None if ghost is None else jpeg.encode(ghost, VIEW_QUALITY)
        elif view in console_state.views():
            picture = console_state.picture(view, time.monotonic())
            body = None if picture is None else jpeg.encode(picture.frame, VIEW_QUALITY)
        return web.Response(body=body, content_type="image/jpeg") if body else web.Response(status=204)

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
        """A socket keeps a key's release behind its press."""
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
            late_s = min(lag_s - least_lag_s, MAX_LATE_S)  # the teleop node decides what a late one still means
            if held.keys is None:
                graph.send_controls("browser", held.axes, [int(is_down) for is_down in held.buttons], late_s)
            else:
                down = {TWIN_KEYS.get(key, key) for key in held.keys}
                graph.send_controls("keyboard", [], [int(key in down) for key in KEYS], late_s)
        return socket

    app = web.Application(middlewares=[access.guard()], client_max_size=MAX_BODY_BYTES)
    app.router.add_get("/", page_handler("page.html", SCRIPTS))
    app.router.add_get("/state", state)
    app.router.add_get("/frame/{view}", frame)
    app.router.add_get("/controls", controls)
    app.router.add_post("/instruction", instruct)
    app.router.add_post("/call/{service:.+}", call)
    if review:
        review.add_to(app)
    return app
