"""The episode buttons, on a made-up clock."""

import struct

import pytest

from adp_ros.datasets import episodes
from adp_ros.datasets.collection import MAX_EPISODE_S, Collection
from adp_ros.errors import AdpError
from adp_ros.ros import topics


@pytest.fixture
def collection(tmp_path):
    made = Collection(tmp_path / "demos", "/adp")
    made.set_instruction("wave")
    yield made
    made.close()


def demonstrate(collection, frames_ms=(0,)):
    collection.record()
    collection.follow(True, False, 0.0)  # the operator has the arm, but has not touched it since
    assert collection.phase == "armed"
    collection.follow(True, True, 0.0)
    for stamp_ms in frames_ms:
        header = b"\0\1\0\0" + struct.pack("<iI", 7, stamp_ms * 10**6)
        collection.store(topics.jpeg("scene"), topics.JPEG_KIND, 1, header)


def save(collection, outcome="success", **options):
    demonstrate(collection, **options)
    return collection.save({"outcome": outcome})


def test_redo_takes_back_the_last_attempt_and_never_an_earlier_one(collection, tmp_path):
    with pytest.raises(AdpError, match="Nothing has been recorded"):
        collection.save({"outcome": "success"})
    for _ in range(3):
        save(collection)
    for _ in range(2):
        collection.redo()
    assert (collection.census().total, collection.phase) == (2, "armed")
    for buttons in ([collection.redo], [collection.discard, collection.redo]):
        save(collection)
        demonstrate(collection)
        for press in buttons:
            press()
    assert (collection.census().total, len(episodes.withdrawn(tmp_path / "demos"))) == (4, 1)


def test_the_count_follows_the_folder_and_keeps_tasks_and_outcomes_apart(collection, tmp_path):
    save(collection)
    save(collection, "failure")
    collection.set_instruction("point")
    save(collection)
    save(collection)
    episodes.saved(tmp_path / "demos")[-1].rename(tmp_path / "elsewhere")
    census = collection.census()
    assert (census.total, census.saved, census.successes, census.failures) == (3, 3, 2, 1)
    assert census.tasks == {"wave": {"successes": 1, "failures": 1}, "point": {"successes": 1, "failures": 0}}
    assert "No episode was withdrawn" in collection.redo() and collection.phase == "armed"
    later = Collection(tmp_path / "demos", "/adp").census()
    assert (later.total, later.saved, later.last_instruction) == (3, 0, "point")


def test_an_episode_keeps_the_task_that_it_began_with(collection, tmp_path):
    demonstrate(collection)
    collection.set_instruction("wave")
    assert collection.phase == "recording"
    collection.set_instruction("point")
    assert collection.phase == "ended"
    collection.save({"outcome": "success"})
    save(collection)
    assert [episodes.about(path)["instruction"] for path in episodes.saved(tmp_path / "demos")] == ["wave", "point"]


def test_save_warns_of_gaps_and_a_second_save_changes_nothing(collection):
    assert save(collection, frames_ms=[0, 100, 200]) == "Saved episode_000000 as a success."
    assert collection.save({"outcome": "failure"}) == "Saved episode_000000 as a success."
    assert "a gap of 0.30 s in camera/scene/image_raw/compressed at 0.1 s" in save(collection, frames_ms=[0, 100, 400])
    assert collection.census().total == 2


def test_a_forgotten_recording_ends(collection):
    demonstrate(collection)
    collection.follow(True, False, MAX_EPISODE_S)
    assert collection.phase == "ended"


def test_a_folder_that_holds_something_else_is_refused(tmp_path):
    (tmp_path / "exported/meta").mkdir(parents=True)
    (tmp_path / "exported/meta/info.json").touch()
    for taken in ("exported", "exported/meta/info.json", "exported/meta/info.json/below"):
        with pytest.raises(AdpError, match="another dataset"):
            Collection(tmp_path / taken, "/adp")
