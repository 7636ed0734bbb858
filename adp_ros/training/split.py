"""Which episodes are held out, so that a policy's error can be measured on each of its tasks."""

from collections import defaultdict

from adp_ros.control.chunks import CHUNK_STEPS
from adp_ros.datasets.steps import Steps
from adp_ros.datasets.trained_on import TrainedOn

FIRST_HELD_OUT = 4  # the fifth episode of a task, or the last of fewer
HELD_OUT_EVERY = 20


def held_out(episodes: list[Steps], base: TrainedOn | None = None) -> list[bool]:
    """Whole recordings, since a step's neighbours would give its answer away.

    `base` is what the starting weights have seen: what it held out stays so, and what it trained on is no test.
    """
    base = base or TrainedOn(tasks=[])
    recordings = _recordings(episodes)
    by_task = defaultdict(list)
    for recording in recordings:
        if any(len(piece.actions) >= CHUNK_STEPS for piece in recording):
            by_task[recording[0].instruction].append(recording)

    chosen = [recording for recording in recordings if base.role(recording[0].identity) == "held_out"]
    covered_tasks = {recording[0].instruction for recording in chosen}
    alone = []  # Each is all there is of its task, as when every episode was described in its own words.
    for task, peers in by_task.items():
        unseen = [recording for recording in peers if base.role(recording[0].identity) == "unseen"]
        if len(peers) == 1:
            alone += unseen
            continue
        # Corrections are few and precious, and show only part of the task.
        demonstrations = [recording for recording in unseen if not recording[0].correction]
        if task in covered_tasks:
            chosen += demonstrations[HELD_OUT_EVERY - 1 :: HELD_OUT_EVERY]
        elif demonstrations or unseen:
            candidates = demonstrations or unseen
            chosen += candidates[min(FIRST_HELD_OUT, len(candidates) - 1) :: HELD_OUT_EVERY]
    # Holding one of these out loses its task, so a few are spared if anything else can be measured.
    first_alone = HELD_OUT_EVERY - 1 if chosen else FIRST_HELD_OUT
    chosen += alone[first_alone::HELD_OUT_EVERY]

    identities = {piece.identity for recording in chosen for piece in recording}
    return [episode.identity in identities for episode in episodes]


def _recordings(episodes: list[Steps]) -> list[list[Steps]]:
    """The pieces of each recording. A copy of an episode counts once, so it falls on the same side."""
    distinct = {episode.identity: episode for episode in reversed(episodes)}
    by_name = defaultdict(list)
    for episode in episodes:
        if distinct[episode.identity] is episode:
            by_name[episode.name.rpartition("#")[0] or episode.name].append(episode)
    return list(by_name.values())
