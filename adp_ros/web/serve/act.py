"""OFT's `/act` server on our policy."""

import asyncio
import logging
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from aiohttp import web

from adp_ros.assembly import make_gate
from adp_ros.control.poses import Array
from adp_ros.errors import AdpError
from adp_ros.instruction import check_instruction
from adp_ros.policy import Policy, Prediction
from adp_ros.policy.policy import MAX_VIEWS
from adp_ros.settings import Settings
from adp_ros.web import access
from adp_ros.web.serve import wire
from adp_ros.web.serve.client_gate import RemoteGate

MAX_BODY_BYTES = 24 << 20  # two 1920x1080 views
MAX_WAITING, MAX_CLIENTS = 16, 256


class Actor:
    """Turns a request's fields into actions. One thread at a time may use it."""

    def __init__(self, policy: Policy, settings: Settings) -> None:
        self.policy, self.gate, self._settings = policy, settings.gate, settings
        self._keep = settings.keep or (policy.action_space.keep if policy.action_space else 0.5)
        self._gates: dict[tuple[str, ...], RemoteGate] = {}  # the least recently used first
        self._warned = False

    def warm_up(self) -> None:
        """So that the first client does not wait for the compiler."""
        space, blank = self.policy.action_space, np.zeros((224, 224, 3), np.uint8)
        proprio = None if space and space.proprio == "none" else np.zeros(self.policy.shape.proprio_values)
        for keep in {1.0, 1.0 if self.gate == "off" else self._keep}:
            for views in [len(space.views)] if space else range(1, MAX_VIEWS + 1):
                self._predict([blank] * views, (space and space.instruction) or "take action", proprio, keep)

    def act(self, fields: dict[str, Any], address: str) -> tuple[Prediction, str]:
        """With the gate's reason."""
        images, instruction = self._images(fields), fields.get("instruction")
        if not isinstance(instruction, str):
            raise AdpError("instruction is missing, or is not text. Put it at the top level of the body.")
        check_instruction(instruction)
        space, values = self.policy.action_space, self.policy.shape.proprio_values
        # As in OFT, a model without proprio ignores the state. Only an action space can say that one must have it.
        wanted = space.proprio != "none" if space else values and "state" in fields
        proprio = wire.vector("state", fields.get("state"), values) if wanted else None
        if values and not space and proprio is None and not self._warned:
            self._warned = True
            logging.getLogger(__name__).warning("A request has no state, so it runs without the proprio projector.")
        if self.gate == "off":
            return self._predict(images, instruction, proprio, 1.0), "off"

        key = (address, str(fields.get("client"))[:200], instruction)
        known = self._gates.pop(key, None)
        remote = self._gates[key] = known or RemoteGate(make_gate(self._settings), space)
        if len(self._gates) > MAX_CLIENTS:
            del self._gates[next(iter(self._gates))]
        state = wire.vector("state", fields.get("state"), values or 8) if remote.needs_state else proprio
        gate = remote.look(time.monotonic(), state)
        prediction = self._predict(images, instruction, proprio, self._keep if gate.prune else 1.0)
        remote.answered(prediction.actions)
        return prediction, gate.reason

    def _images(self, fields: dict[str, Any]) -> list[Array]:
        space, wrists = self.policy.action_space, [name for name in fields if "wrist" in name]
        if space and "wrist" not in space.views:  # as OFT does for a model with one view
            wrists = []
        elif space:
            wrists = wrists or ["wrist_image"]
        if len(wrists) >= MAX_VIEWS:
            raise AdpError(f"{', '.join(wrists)[:200]} all count as wrist views. Send one key that contains 'wrist'.")
        return [wire.image(name, fields.get(name)) for name in ("full_image", *wrists)]

    def _predict(self, images: list[Array], instruction: str, proprio: Array | None, keep: float) -> Prediction:
        space = self.policy.action_space
        state = proprio if self.policy.shape.proprio_values else None
        weights, crop = (space.view_weights, space.center_crop) if space else (None, True)
        return self.policy.predict(images, instruction, state, keep, weights, crop)


def make_app(actor: Actor) -> web.Application:
    worker, waiting = ThreadPoolExecutor(1, "model"), 0  # off the loop, so that health answers meanwhile
    worker.submit(actor.warm_up).result()

    def answer(body: bytes, address: str) -> web.Response:
        fields, encoded = wire.read_body(body)
        prediction, reason = actor.act(fields, address)
        headers = {
            "X-Pruned": str(prediction.kept is not None).lower(),
            "X-Reason": reason,
            "Server-Timing": f"model;dur={sum(prediction.stages_s.values()) * 1e3:.3f}",
        }
        return web.json_response(text=wire.write_actions(prediction.actions, encoded), headers=headers)

    async def act(request: web.Request) -> web.Response:
        nonlocal waiting
        if (size := request.content_length or 0) > MAX_BODY_BYTES:  # before any of it is read
            advice = f"The body has {size} bytes, and may have {MAX_BODY_BYTES}. Send smaller images."
            raise web.HTTPRequestEntityTooLarge(MAX_BODY_BYTES, size, text=advice)
        body = await request.read()
        if waiting == MAX_WAITING:
            raise web.HTTPServiceUnavailable(text=f"{MAX_WAITING} requests are waiting already. Send fewer at once.")
        waiting += 1
        try:
            return await asyncio.wrap_future(worker.submit(answer, body, request.remote or ""))
        finally:
            waiting -= 1

    async def health(_: web.Request) -> web.Response:
        policy, space = actor.policy, actor.policy.action_space
        about = {"fingerprint": policy.fingerprint, "device": str(policy.device), "views": space and space.views}
        return web.json_response({"status": "ok", "gate": actor.gate, "waiting": waiting} | about)

    app = web.Application(middlewares=[access.guard()], client_max_size=MAX_BODY_BYTES)
    app.add_routes([web.post("/act", act), web.get("/health", health)])
    return app
