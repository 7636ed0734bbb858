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
from adp_ros.instruction import check_instruction
from adp_ros.teleop.devices import KEYS
from adp_ros.web import access
from adp_ros.web.console.state import ConsoleState

FOLDER = Path(__file__).parent
MAX_BODY_BYTES = 8192
VIEW_QUALITY = 80
CLOCK_DRIFT = 1e-3  # a slow clock must not look like a growing delay


class Graph(Protocol):
    """What the page can do."""

    def keep_watching(self) -> None: ...
    async def call(self, service: str) -> str: ...
    def instruct(self, instruction: str) -> None: ...
    def press(self, source: str, axes: list[float], buttons: list[int]) -> None: ...


class Controls(BaseModel, allow_inf_nan=False):
    """The keys that are down, or a gamepad in the browsers' standard layout."""

    at_s: float  # by the page's clock
    keys: list[str] | None = None
    axes: list[float] = Field(default=[], max_length=4)
    buttons: list[bool] = Field(default=[], max_length=32)


def make_app(board: ConsoleState, graph: Graph) -> web.Application:
    page, policy = _page()

    async def index(_: web.Request) -> web.Response:
        return web.Response(text=page, content_type="text/html", headers={"Content-Security-Policy": policy})

    async def state(_: web.Request) -> web.Response:
        graph.keep_watching()
        return web.json_response(board.state(time.monotonic()))

    async def frame(request: web.Request) -> web.Response:
        graph.keep_watching()
        view = request.match_info["view"]
        picture = board.picture(view, time.monotonic()) if view in board.views() else None
        if picture is None:
            return web.Response(status=204)
        return web.Response(body=jpeg.encode(picture[1], VIEW_QUALITY), content_type="image/jpeg")

    async def call(request: web.Request) -> web.Response:
        return web.json_response({"message": await graph.call(request.match_info["service"])})

    async def instruct(request: web.Request) -> web.Response:
        try:
            instruction = (await request.read()).decode().replace("\xa0", " ").strip()
        except UnicodeDecodeError as error:
            raise AdpError("Send the instruction as UTF-8 text.") from error
        check_instruction(instruction)
        graph.instruct(instruction)
        return web.json_response({"message": "The task is changed."})

    async def controls(request: web.Request) -> web.WebSocketResponse:
        """A socket keeps a key's release behind its press."""
        socket = web.WebSocketResponse(max_msg_size=MAX_BODY_BYTES, compress=False)
        await socket.prepare(request)
        least_lag_s = math.inf
        async for message in socket:
            try:
                held = Controls.model_validate_json(message.data if message.type is WSMsgType.TEXT else "")
            except ValidationError:
                break
            lag_s = time.monotonic() - held.at_s * (1 + CLOCK_DRIFT)
            least_lag_s = min(least_lag_s, lag_s)
            if lag_s - least_lag_s > STEER_LIFE_S:  # held up on the way, so the operator may have let go since
                held = Controls(
                    at_s=held.at_s, keys=None if held.keys is None else [], axes=[0] * 4, buttons=[False] * 6
                )
            if held.keys is None:
                graph.press("browser", held.axes, list(map(int, held.buttons)))
            else:
                graph.press("keyboard", [], [int(key in held.keys) for key in KEYS])
        return socket

    app = web.Application(middlewares=[access.guard()], client_max_size=MAX_BODY_BYTES)
    app.add_routes([web.get("/", index), web.get("/state", state), web.get("/frame/{view}", frame)])
    app.add_routes([web.get("/controls", controls), web.post("/instruction", instruct)])
    app.add_routes([web.post("/call/{service:.+}", call)])
    return app


def _page() -> tuple[str, str]:
    """One document, so that one token opens it, and a policy that lets it run nothing else."""
    page, allowed = (FOLDER / "page.html").read_text(encoding="utf-8"), []
    for tag, names in (("style", ["page.css"]), ("script", ["page.js", "controls.js"])):
        text = "".join((FOLDER / name).read_text(encoding="utf-8") for name in names)
        page = page.replace(f"<{tag}></{tag}>", f"<{tag}>{text}</{tag}>")
        allowed.append(f"{tag}-src 'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'")
    return page, "; ".join(
        ["default-src 'none'", "connect-src 'self'", "img-src data:", "frame-ancestors 'none'", *allowed]
    )
