"""The inference node's use of a lab's code, without a live graph."""

from types import SimpleNamespace

import pytest

from adp_ros.errors import AdpError
from adp_ros.nodes.inference import Inference
from adp_ros.ros import roles
from adp_ros.settings import resolve


@pytest.mark.parametrize("part", ["gate", "pruning"])
@pytest.mark.parametrize(("code", "cause"), [("1 / 0", "ZeroDivisionError"), ("class Mine: ...", "Derive it from")])
def test_a_bad_part_fails_before_the_checkpoint_is_opened(tmp_path, part, code, cause):
    (tmp_path / "mine.py").write_text(code)
    settings = resolve({part: f"{tmp_path}/mine.py:Mine", "checkpoint": tmp_path / "missing"})
    with pytest.raises(AdpError, match=cause):
        Inference._work(SimpleNamespace(settings=settings))


def test_the_run_names_the_robot_sides_gate_and_the_method_as_it_was_loaded():
    own = resolve({"role": "policy", "pruning": "/lab/mine.py:Mine"})
    node = SimpleNamespace(settings=own, _loaded_code={"gate": "guarded", "pruning": "mine.py:Mine@0123"})
    joined = roles.join(own, roles.announcement(resolve({"role": "robot", "gate": "Paper"})))
    assert Inference._code_for(node, joined) == {"gate": "paper", "pruning": "mine.py:Mine@0123"}
