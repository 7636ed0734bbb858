"""The HTTP routes: OFT's `/act`, and `/health`."""

import asyncio
import logging
import time
from concurrent.futures import ThreadPoolExecutor

from aiohttp import web
from aiohttp.http import HttpProcessingError

from adp_ros.errors import AdpError
from adp_ros.web import access
from adp_ros.web.serve import wire
from adp_ros.web.serve.server import PolicyServer
from adp_ros.web.serve.uploads import UploadReader

MAX_WAITING = 16
URL_FIELDS = ("client", "episode")  # OFT's client can give these with no change to its code

logger = logging.getLogger(__name__)


def make_app(server: PolicyServer) -> web.Application:
    """Returns once the model is warm."""
    logging.getLogger("aiohttp.server").addFilter(_is_our_fault)
    routes = ActRoutes(server)
    app = web.Application(middlewares=[access.guard()])
    app.add_routes([web.post("/act", routes.act), web.post("/act/", routes.act), web.get("/health", routes.health)])
    return app


def _is_our_fault(record: logging.LogRecord) -> bool:
    """A client that sends broken HTTP is told so in the reply, and our log needs no traceback of it."""
    return not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError))


class ActRoutes:
    def __init__(self, server: PolicyServer) -> None:
        self._server = server
        self._uploads = UploadReader()
        self._waiting = 0
        self._model_thread = ThreadPoolExecutor(1, "model")  # The event loop stays free to answer /health.
        self._model_thread.submit(server.warm_up).result()

    async def act(self, request: web.Request) -> web.Response:
        body = await self._uploads.read(request)
        if self._waiting == MAX_WAITING:
            raise web.HTTPServiceUnavailable(text=f"{MAX_WAITING} requests are waiting already. Send fewer at once.")
        self._waiting += 1
        try:
            labels = {key: request.query[key] for key in URL_FIELDS if key in request.query}
            answer = self._model_thread.submit(self._answer, body, labels, request.remote or "", time.monotonic())
            return await asyncio.wrap_future(answer)
        finally:
            self._waiting -= 1

    async def health(self, _: web.Request) -> web.Response:
        return web.json_response({"status": "ok", "waiting": self._waiting, **self._server.about()})

    def _answer(self, body: bytes, labels: dict[str, str], address: str, arrived_s: float) -> web.Response:
        fields, encoded = wire.read_body(body)
        try:
            prediction, reason = self._server.act(fields | labels, address, arrived_s)
        except AdpError:
            raise
        except (Exception, SystemExit) as error:
            # A lab's code may raise anything. In asyncio, StopIteration would hang the request and SystemExit end us.
            logger.exception("A request failed.")
            raise web.HTTPInternalServerError(
                text=f"The server's gate, pruning method or model failed ({type(error).__name__}: {error}). "
                "The server's log shows where."
            ) from error
        model_ms = sum(prediction.stages_s.values()) * 1e3
        headers = {
            "X-Pruned": "false" if prediction.kept is None else "true",
            "X-Reason": reason,
            "Server-Timing": f"model;dur={model_ms:.3f}",
        }
        return web.json_response(text=wire.write_actions(prediction.actions, encoded), headers=headers)
