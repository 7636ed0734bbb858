"""From a request's fields to actions, with a gate and a session of the policy for each client."""

import logging
from dataclasses import dataclass
from typing import Any

from adp_ros import assembly
from adp_ros.control.poses import PROPRIO_VALUES, Array
from adp_ros.errors import AdpError
from adp_ros.instruction import check_instruction
from adp_ros.policy import Policy, Prediction, Session
from adp_ros.policy.policy import MAX_VIEWS
from adp_ros.settings import Settings
from adp_ros.web.serve import wire
from adp_ros.web.serve.client_gate import ClientGate, needs_state

MAX_CLIENTS = 256
MAX_NAME_CHARACTERS = 200
NEW_EPISODE_S = 10.0  # of silence
WARM_UP_FRAME_SIZE = (224, 224)  # what OFT's clients send
WARM_UP_INSTRUCTION = "take action"

ClientKey = tuple[str, str, str]  # the address, the `client` field and the instruction

logger = logging.getLogger(__name__)


class ServerError(Exception):
    """The gate, the pruning method or the model failed. Unlike an AdpError, this is not the request's fault."""


@dataclass
class Client:
    """What is remembered of one robot's episode. The gate and the session begin and end together."""

    gate: ClientGate
    session: Session
    asked_s: float


class PolicyServer:
    """One thread at a time may call `warm_up` and `act`."""

    def __init__(self, policy: Policy, settings: Settings) -> None:
        self._policy = policy
        self._settings = settings
        self._keeps = assembly.keeps_in_use(settings, policy.action_space)
        self._gate_needs_state = needs_state(assembly.make_gate(settings))
        self._code_in_use = assembly.code_in_use(settings)  # A file that is edited later is not what runs.
        self._clients: dict[ClientKey, Client] = {}  # the least recently used first
        self._has_warned_of_state = False

    def warm_up(self) -> None:
        """So that the first client does not wait for the compiler."""
        space = self._policy.action_space
        instruction = space.instruction if space and space.instruction else WARM_UP_INSTRUCTION
        self._policy.session().warm_up(instruction, self._keeps, WARM_UP_FRAME_SIZE)

    def about(self) -> dict[str, Any]:
        space = self._policy.action_space
        return {
            "fingerprint": self._policy.fingerprint,
            "device": str(self._policy.device),
            "views": space.views if space else None,
            **self._code_in_use,
        }

    def act(self, fields: dict[str, Any], address: str, now_s: float) -> tuple[Prediction, str]:
        """The answer to a request, with the gate's reason."""
        images = self._images(fields)
        instruction = _instruction(fields)
        proprio = self._proprio(fields)
        is_gated = self._settings.gate != "off"
        state = self._state(fields) if is_gated and self._gate_needs_state else proprio
        key = (address, str(fields.get("client"))[:MAX_NAME_CHARACTERS], instruction)
        try:
            if is_gated:
                return self._act_gated(key, images, instruction, proprio, state, now_s)
            # No call is ever pruned, so nothing has to be remembered.
            return self._predict(self._policy.session(), images, instruction, proprio, 1.0), "off"
        except AdpError as error:  # Every field has passed its check by now.
            raise ServerError(error) from error

    def _act_gated(
        self,
        key: ClientKey,
        images: list[Array],
        instruction: str,
        proprio: Array | None,
        state: Array | None,
        now_s: float,
    ) -> tuple[Prediction, str]:
        # The client is put back only after its answer, so one whose call fails halfway begins afresh.
        client = self._clients.pop(key, None)
        if client is None or now_s - client.asked_s > NEW_EPISODE_S:
            client = self._new_client(now_s)
        prune, reason = client.gate.decide(state)
        keep = self._keeps[-1] if prune else 1.0
        prediction = self._predict(client.session, images, instruction, proprio, keep)
        client.gate.answered(prediction.actions)
        client.asked_s = now_s
        self._clients[key] = client
        self._forget_old_clients(now_s)
        return prediction, reason

    def _new_client(self, now_s: float) -> Client:
        gate = ClientGate(assembly.make_gate(self._settings), self._policy.action_space)
        return Client(gate, self._policy.session(), now_s)

    def _forget_old_clients(self, now_s: float) -> None:
        """A pruning method may hold much memory for each, and a silent client would begin afresh anyway."""
        for key, client in list(self._clients.items()):
            if len(self._clients) > MAX_CLIENTS or now_s - client.asked_s > NEW_EPISODE_S:
                del self._clients[key]

    def _images(self, fields: dict[str, Any]) -> list[Array]:
        space = self._policy.action_space
        wrist_names = [name for name in fields if "wrist" in name]
        if space and "wrist" not in space.views:  # OFT ignores them too, for a model with one view.
            wrist_names = []
        elif space and not wrist_names:  # The error then names the key that is missing.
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
        self, session: Session, images: list[Array], instruction: str, proprio: Array | None, keep: float
    ) -> Prediction:
        space = self._policy.action_space
        if space is None:
            return session.predict(images, instruction, proprio, keep)
        return session.predict(images, instruction, proprio, keep, space.view_weights, space.center_crop)


def _instruction(fields: dict[str, Any]) -> str:
    instruction = fields.get("instruction")
    if not isinstance(instruction, str):
        raise AdpError("instruction is missing, or is not text. Put it at the top level of the body.")
    check_instruction(instruction)
    return instruction
