"""What the page says to do next."""

import pytest

from adp_ros.control.stops import State
from adp_ros.web.console import guidance


def node(text, ok=True, **values):
    return {"text": text, "ok": ok, "values": values}


def page_state(state="running", reason="", has_policy=True, collection=None, **nodes):
    return {
        "status": {"state": state, "stop_reason": reason},
        "has_policy": has_policy,
        "device": "keyboard",
        "is_new_task": False,
        "collection": collection,
        "nodes": {"camera": node("streaming"), "inference": node("ready")} | nodes,
    }


@pytest.mark.parametrize("has_policy", [True, False])
def test_every_state_has_a_next_step(has_policy):
    assert [state for state in State if not guidance.next_step(page_state(state.value, has_policy=has_policy))] == []


def test_the_step_follows_the_cause():
    dark = node("scene: camera_dark", ok=False)
    for state, words in [
        (page_state("teleop"), "gives the arm back"),
        (page_state("waiting", inference=node("loading")), "model is loading"),
        (page_state("stopped", "not_started", inference=node("silent", ok=False)), "role:=policy"),
        (page_state("stopped", "camera_dark", camera=dark), "Once that is put right"),
        (page_state("stopped", "camera_dark"), "The camera works again. Start"),
        (page_state("stopped", "requested", has_policy=False), "Start lets you steer"),
    ]:
        assert words in guidance.next_step(state)


def test_notices_name_what_is_being_lost_and_only_while_it_is():
    collection = {"phase": "recording", "gaps": "", "earlier_task": "", "instruction": "wave"}
    assert guidance.notices(page_state(collection=collection, teleop=node("silent", ok=False))) == []
    for state, words in [
        (page_state(teleop=node("nothing on /joy", ok=False)), "nothing on /joy"),
        (page_state(camera=node("scene: camera_late", ok=False)), "no usable frames"),
        (page_state(camera=node("streaming", scene_change="It has shifted.")), "It has shifted. Put the camera"),
        (page_state(collection=collection | {"gaps": "a gap"}), "Data is being lost"),
        (page_state(collection=collection | {"earlier_task": "point"}), "was 'point', but new ones are stored under"),
    ]:
        (notice,) = guidance.notices(state)
        assert words in notice
