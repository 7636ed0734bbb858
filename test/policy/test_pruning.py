"""The pruning seam: our methods, a lab's own, their state and their mistakes."""

import gc
import textwrap
import weakref

import cv2
import numpy as np
import pytest
import torch
from common import MICRO, ROOT

from adp_ros.errors import AdpError
from adp_ros.policy import Policy
from adp_ros.settings import resolve

EXAMPLE = ROOT / "examples/pruning_method.py"
CONTROLS = "adp_ros.policy.pruning.controls"


@pytest.fixture
def policy(micro):
    return Policy.load(micro, "cpu")


@pytest.fixture
def pruned(frames):
    """One call on one view of 16 tokens."""

    def call(session, keep=0.5, instruction="cube on plate"):
        return session.predict([frames[0][::8, ::8]], instruction, np.zeros(8), keep)

    return call


@pytest.fixture
def method(tmp_path):
    """Writes a lab's file, and returns the name of its class."""

    def write(answer, *members):
        body = "\n".join([*members, f"def select(self, call): return {answer}"])
        header = "import torch\nfrom adp_ros.policy.pruning import PruningMethod\nclass Mine(PruningMethod):\n"
        (tmp_path / "my.py").write_text(header + textwrap.indent(body, "    "))
        return f"{tmp_path}/my.py:Mine"

    return write


def test_rankings_differ_and_leave_the_model_as_it_was(policy, pruned):
    def kept(name):
        return set(pruned(policy.session(name)).kept)

    top = kept("adp")
    assert kept("reversed") == set(range(16)) - top and kept("random") != top != kept(f"{CONTROLS}:Layer2")
    assert set(pruned(policy).kept) == top
    with torch.no_grad():  # a first layer that adds nothing, and a second that scores as it did
        first, second = policy.model.llama.layers[:2]
        second.load_state_dict(first.state_dict())
        first.o.weight.zero_(), first.down.weight.zero_()
    assert kept(f"{CONTROLS}:Layer1") == top == kept("adp")
    with pytest.raises(AdpError, match="has 3 layers, so layer 3 cannot score"):
        kept(f"{CONTROLS}:Layer3")


def test_flops_include_a_methods_unpruned_layers(policy, pruned):
    session = policy.session(f"{CONTROLS}:Layer2")
    full, deep, adp = pruned(session, 1.0), pruned(session), pruned(policy)
    assert full.llm_flops == MICRO.llm_flops(full.sequence)
    assert adp.llm_flops == MICRO.llm_flops(full.sequence - 8)
    assert deep.llm_flops == adp.llm_flops + full.llm_flops * 2 // 3


def test_a_seed_repeats_random_tokens(policy, pruned):
    sessions = [policy.session("random", seed) for seed in (1, 1, 2)]
    first, again, other = ([pruned(session).kept for _ in range(2)] for session in sessions)
    assert first == again != other and first[0] != first[1]
    sessions[0].reset()
    assert pruned(sessions[0]).kept == first[0]


def test_state_sees_full_calls_and_lasts_until_a_reset_or_a_new_instruction(micro, pruned, method):
    name = method(
        "torch.tensor([len(self.seen)])",
        "def start(self, model, views, seed): self.seen = []",
        "def observe(self, call, kept): self.seen.append(kept)",
    )
    policy = Policy.load(micro, "cpu", pruning=name)
    session = policy.session()
    pruned(session, 1.0)
    session.warm_up("plate on cube", [0.5], (56, 56))
    with pytest.raises(AdpError, match="empty"):
        pruned(session, instruction=" ")
    assert [pruned(caller).kept for caller in (session, policy, session, policy)] == [[1], [0], [2], [1]]
    assert [pruned(session, instruction="plate on cube").kept for _ in range(2)] == [[0], [1]]
    session.reset()
    assert pruned(session, instruction="plate on cube").kept == [0]


def test_the_example_keeps_what_changed(policy):
    session = policy.session(f"{EXAMPLE}:MostChanged")
    frame = np.full((56, 56, 3), 128, np.uint8)
    session.predict([frame], "cube on plate", center_crop=False)
    frame[14:28, 28:42] = (255, 0, 0)
    assert session.predict([frame], "cube on plate", keep=1 / 16, center_crop=False).kept == [6]
    assert len(EXAMPLE.read_text().splitlines()) < 40


def test_settings_and_the_predict_command_name_the_method(adp, micro, method, pruned, tmp_path):
    name = method("torch.tensor([5, 3])")
    policy = Policy.from_settings(resolve({"checkpoint": str(micro), "compute": "cpu", "pruning": name}))
    assert pruned(policy).kept == [3, 5]
    cv2.imwrite(str(tmp_path / "scene.png"), np.zeros((56, 56, 3), np.uint8))
    arguments = ["--checkpoint", micro, "--image", tmp_path / "scene.png", "--instruction", "cube on plate"]
    assert adp("predict", *arguments, "--keep", 0.5, "--pruning", name)["kept"] == [3, 5]


@pytest.mark.parametrize(
    ("answer", "members", "message"),
    [
        ("[0, 1]", [], "returned a list"),
        ("call.text_scores()[:8]", [], "returned torch.float32"),
        ("torch.arange(8)[None]", [], r"shape \(1, 8\)"),
        ("torch.arange(9)", [], "1 to 8 token indices"),
        ("torch.arange(0)", [], "1 to 8 token indices"),
        ("torch.arange(7)", ["static_shapes = True"], "exactly 8"),
        ("torch.tensor([2, 5, 2])", [], "index 2 2 times"),
        ("torch.tensor([16])", [], "from 0 to 15"),
        ("torch.tensor([-1])", [], "index -1"),
        ("torch.arange(8)", ["seen = []"], "belongs to the class"),
        ("torch.arange(8)", ["static_shapes = True", "def __init__(self): self.seen = []"], "`seen` is a list"),
        (
            "torch.arange(8)",
            ["static_shapes = True", "def observe(self, call, kept): self.last = call.visual"],
            "changed its `last` from nothing",
        ),
    ],
)
def test_a_methods_mistake_is_named(policy, pruned, method, answer, members, message):
    with pytest.raises(AdpError, match=f"Mine.*{message}"):
        pruned(policy.session(method(answer, *members)))


def test_a_dropped_policy_frees_its_weights_at_once(micro, pruned):
    policy = Policy.load(micro, "cpu")
    pruned(policy)
    model = weakref.ref(policy.model)
    gc.disable()
    del policy
    assert model() is None
