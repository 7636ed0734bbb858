"""Tell clients apart, and remember each one's episode. One that we cannot tell from another gets no stored state."""

import logging
from dataclasses import dataclass
from typing import NamedTuple

from adp_ros import assembly
from adp_ros.plugins import PRUNING_METHODS
from adp_ros.policy import Policy, Session
from adp_ros.policy.pruning import PruningMethod
from adp_ros.settings import Settings
from adp_ros.web.serve.client_gate import ClientGate

MAX_CLIENTS = 256
MAX_CLIENTS_WITH_STATE = 4  # reuse stores 0.3 GB for each, with the 7B model and two views
NEW_EPISODE_S = 10.0  # of silence
ADVICE = {
    "unnamed": "A client gave no name, so its calls are not pruned. Add ?client=NAME to its URL.",
    "crowded": "There are more clients than --clients allows, so the newest ones' calls are not pruned.",
}

logger = logging.getLogger(__name__)


class Caller(NamedTuple):
    address: str
    name: str  # empty if it gave none
    episode: str
    instruction: str

    def key(self) -> tuple[str, str, str]:
        """Two clients at one address that give no name can differ only in their instruction."""
        return self.address, self.name, "" if self.name else self.instruction


@dataclass
class Client:
    """What is remembered of one robot's episode. The gate and the session begin and end together."""

    caller: Caller
    gate: ClientGate
    session: Session
    asked_s: float


def keeps_state(method_class: type[PruningMethod]) -> bool:
    """Whether a pruning method has any of the hooks that make or update a memory."""
    hooks = ("__init__", "start", "observe")
    return any(getattr(method_class, hook) is not getattr(PruningMethod, hook) for hook in hooks)


class Clients:
    """A client is taken out for its call and put back after the answer, so one whose call fails begins afresh."""

    def __init__(self, policy: Policy, settings: Settings, limit: int | None) -> None:
        self._policy = policy
        self._settings = settings
        self._needs_name = keeps_state(PRUNING_METHODS.load(settings.pruning))
        self._limit = limit or (MAX_CLIENTS_WITH_STATE if self._needs_name else MAX_CLIENTS)
        self._by_key: dict[tuple[str, str, str], Client] = {}
        self._warned_of: set[str] = set()

    def __len__(self) -> int:
        return len(self._by_key)

    def why_not_remembered(self, caller: Caller, now_s: float) -> str | None:
        """The reason why this caller must get a full call that leaves no trace, or None."""
        self._forget_the_silent(now_s)
        if self._needs_name and not caller.name:
            return self._warn_once("unnamed")
        # If a newcomer pushed another out, clients that take turns would all lose their state at every call.
        if caller.key() not in self._by_key and len(self._by_key) >= self._limit:
            return self._warn_once("crowded")
        return None

    def take(self, caller: Caller, now_s: float) -> Client:
        """A new instruction or episode makes a new client."""
        client = self._by_key.pop(caller.key(), None)
        if client is None or client.caller != caller:
            gate = ClientGate(assembly.make_gate(self._settings), self._policy.action_space)
            client = Client(caller, gate, self._policy.session(), now_s)
        client.asked_s = now_s
        return client

    def put_back(self, client: Client) -> None:
        self._by_key[client.caller.key()] = client

    def _forget_the_silent(self, now_s: float) -> None:
        for key, client in list(self._by_key.items()):
            if now_s - client.asked_s > NEW_EPISODE_S:
                del self._by_key[key]

    def _warn_once(self, reason: str) -> str:
        if reason not in self._warned_of:
            self._warned_of.add(reason)
            logger.warning(ADVICE[reason])
        return reason
