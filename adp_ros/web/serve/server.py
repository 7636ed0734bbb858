"""From a request's fields to actions, with a gate and a session of the policy for each client."""

import hashlib
import logging
from typing import Any

from adp_ros import assembly
from adp_ros.control.poses import PROPRIO_VALUES, Array
from adp_ros.errors import AdpError
from adp_ros.instruction import check_instruction
from adp_ros.policy import Policy, Prediction, Session
from adp_ros.policy.policy import MAX_VIEWS
from adp_ros.settings import Settings
from adp_ros.web.serve import wire
from adp_ros.web.serve.client_gate import needs_state
from adp_ros.web.serve.clients import Caller, Clients

MAX_NAME_CHARACTERS = 200
WARM_UP_FRAME_SIZE = (224, 224)  # what OFT's clients send
WARM_UP_INSTRUCTION = "take action"

logger = logging.getLogger(__name__)


class ServerError(Exception):
    """The gate, the pruning method or the model failed. Unlike an AdpError, this is not the request's fault."""


class PolicyServer:
    """One thread at a time may call `warm_up` and `act`."""

    def __init__(
        self, policy: Policy, settings: Settings, max_clients: int | None = None, views: int | None = None
    ) -> None:
        """`views` is how many the model takes. Without it or an action space, each request decides."""
        space = policy.action_space
        if space and views not in (None, len(space.views)):
            raise AdpError(f"The action space has the views: {', '.join(space.views)}. Leave --views out.")
        self._views = len(space.views) if space else views
        self._policy = policy
        self._settings = settings
        self._keeps = assembly.keeps_in_use(settings, policy.action_space)
        self._gate_needs_state = needs_state(assembly.make_gate(settings))
        self._code_in_use = assembly.code_in_use(settings)  # A file that is edited later is not what runs.
        self._clients = Clients(policy, settings, max_clients)
        self._stateless_session = policy.session("adp")  # for full calls, which any client may share
        self._has_warned_of_state = False

    def warm_up(self) -> None:
        """So that the first client does not wait for the compiler."""
        space = self._policy.action_space
        instruction = space.instruction if space and space.instruction else WARM_UP_INSTRUCTION
        self._policy.session().warm_up(instruction, self._keeps, WARM_UP_FRAME_SIZE, self._views)
        if self._settings.pruning != "adp":
            self._stateless_session.warm_up(instruction, [1.0], WARM_UP_FRAME_SIZE, self._views)

    def about(self) -> dict[str, Any]:
        space = self._policy.action_space
        return {
            "fingerprint": self._policy.fingerprint,
            "device": str(self._policy.device),
            "views": space.views if space else None,
            "clients": len(self._clients),
            **self._code_in_use,
        }

    def act(self, fields: dict[str, Any], address: str, now_s: float) -> tuple[Prediction, str]:
        """The answer to a request, with the reason why it was pruned or not. `now_s` is when it arrived."""
        images = self._images(fields)
        instruction = _instruction(fields)
        proprio = self._proprio(fields)
        is_gated = self._settings.gate != "off"
        state = self._state(fields) if is_gated and self._gate_needs_state else proprio
        caller = Caller(address, _label(fields, "client"), _label(fields, "episode"), instruction)
        try:
            reason = self._clients.why_not_remembered(caller, now_s) if is_gated else "off"
            if reason:
                return self._predict(self._stateless_session, images, instruction, proprio, 1.0, now_s), reason
            client = self._clients.take(caller, now_s)
            prune, reason = client.gate.decide(state)
            keep = self._keeps[-1] if prune else 1.0
            prediction = self._predict(client.session, images, instruction, proprio, keep, now_s)
            client.gate.answered(prediction.actions)
        except AdpError as error:  # Every field has passed its check by now.
            raise ServerError(error) from error
        self._clients.put_back(client)
        return prediction, prediction.refresh or reason

    def _images(self, fields: dict[str, Any]) -> list[Array]:
        wrist_names = [name for name in fields if "wrist" in name]
        if self._views == 1:  # OFT ignores them too, for a model with one view.
            wrist_names = []
        elif self._views and not wrist_names:  # The error then names the key that is missing.
            wrist_names = ["wrist_image"]
        if len(wrist_names) >= MAX_VIEWS:
            listed = ", ".join(wrist_names)[:MAX_NAME_CHARACTERS]
            raise AdpError(f"{listed} all count as wrist views. Send one key that contains 'wrist'.")
        return [wire.image(name, fields.get(name)) for name in ("full_image", *wrist_names)]

    def _proprio(self, fields: dict[str, Any]) -> Array | None:
        """As in OFT, a model without proprio ignores the state. Only an action space can say that one must have it."""
        if not self._policy.shape.proprio_values:
            return None
        space = self._policy.action_space
        if space:
            return None if space.proprio == "none" else self._state(fields)
        if "state" in fields:
            return self._state(fields)
        if not self._has_warned_of_state:
            self._has_warned_of_state = True
            logger.warning("A request has no state, so it runs without the proprio projector.")
        return None

    def _state(self, fields: dict[str, Any]) -> Array:
        return wire.vector("state", fields.get("state"), self._policy.shape.proprio_values or PROPRIO_VALUES)

    def _predict(
        self, session: Session, images: list[Array], instruction: str, proprio: Array | None, keep: float, now_s: float
    ) -> Prediction:
        space = self._policy.action_space
        if space is None:
            return session.predict(images, instruction, proprio, keep, stamp_s=now_s)
        return session.predict(images, instruction, proprio, keep, space.view_weights, space.center_crop, now_s)


def _label(fields: dict[str, Any], key: str) -> str:
    """Empty if there is none. It is hashed to bound its size, since cutting it short could make two clients one."""
    value = fields.get(key)
    if value is None or value == "":
        return ""
    return hashlib.sha256(str(value).encode(errors="backslashreplace")).hexdigest()


def _instruction(fields: dict[str, Any]) -> str:
    instruction = fields.get("instruction")
    if not isinstance(instruction, str):
        raise AdpError("instruction is missing, or is not text. Put it at the top level of the body.")
    check_instruction(instruction)
    return instruction
