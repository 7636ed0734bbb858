"""The review page's routes: list a data set's episodes, play one, and edit it."""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import Executor
from functools import cached_property
from typing import Any, Literal

import numpy as np
from aiohttp import web
from pydantic import BaseModel, ValidationError

from adp_ros import jpeg
from adp_ros.datasets.catalogue import Catalogue, ListedEpisode
from adp_ros.datasets.demo import Demo
from adp_ros.datasets.edits import Edits
from adp_ros.datasets.episodes import number
from adp_ros.datasets.labels import Label, LabelReader, count_by_task
from adp_ros.datasets.review import what_looks_wrong
from adp_ros.datasets.summary import ReviewCache, review_episode
from adp_ros.errors import AdpError

LABELLING_S = 0.3  # for each listing, so that the first comes quickly. The next goes on from there.
CLOSED_AFTER_S = 10.0  # Episodes are checked only while a page asks for the list.
VIEW_QUALITY = 80


class EditOrder(BaseModel, allow_inf_nan=False):
    action: Literal["relabel", "trim", "withdraw", "restore"]
    instruction: str | None = None
    outcome: str | None = None
    start_s: float | None = None
    end_s: float | None = None


class ReviewRoutes:
    """Reading an episode takes a while, so `pool` does it. The live console's keys must never wait for that."""

    def __init__(self, open_catalogue: Callable[[], Catalogue], pool: Executor) -> None:
        self._open_catalogue = open_catalogue
        self._pool = pool
        self._labels = LabelReader()
        self._listed: dict[str, ListedEpisode] = {}  # by identity, the newest first
        self._asked_s = 0.0
        self._checking: asyncio.Task[None] | None = None
        self._played: dict[str, Demo] = {}  # the last one, by identity and without its edits
        self._lock = asyncio.Lock()  # for the catalogue, the labels and the cache

    def add_to(self, app: web.Application) -> None:
        app.router.add_get("/episodes", self._list)
        app.router.add_get("/episodes/{identity}", self._describe)
        app.router.add_get(r"/episodes/{identity}/{step:\d{1,9}}", self._frame)
        app.router.add_post("/episodes/{identity}", self._edit)

    @cached_property
    def _catalogue(self) -> Catalogue:
        """Not sooner, since in a live graph the collector makes the folder."""
        return self._open_catalogue()

    @cached_property
    def _cache(self) -> ReviewCache:
        return ReviewCache(self._catalogue.folder if self._catalogue.is_ours else None)

    async def _list(self, _: web.Request) -> web.Response:
        self._asked_s = time.monotonic()
        async with self._lock:
            listing = await asyncio.to_thread(self._listing)
        if listing["unchecked"] and (self._checking is None or self._checking.done()):
            self._checking = asyncio.create_task(self._check_episodes())
        return web.json_response(listing)

    def _refresh(self) -> None:
        newest_first = sorted(self._catalogue.episodes().values(), key=lambda episode: -number(episode.name))
        self._listed = {episode.identity: episode for episode in newest_first}

    def _listing(self) -> dict[str, Any]:
        self._refresh()
        summaries = {}
        for episode in self._listed.values():
            if not episode.is_withdrawn and (summary := self._cache.summary(episode.key)):
                summaries[episode.name] = summary
        wrong = what_looks_wrong(summaries)

        rows = []
        counted = []
        label_until_s = time.monotonic() + LABELLING_S
        for episode in self._listed.values():
            label = self._label(episode, may_read=time.monotonic() < label_until_s)
            if label and not episode.is_withdrawn:
                counted.append(label)
            row = {
                "identity": episode.identity,
                "number": number(episode.name),
                "withdrawn": episode.is_withdrawn,
                "edited": episode.is_edited,
                "checked": episode.name in summaries,
                "faults": wrong.get(episode.name, []),
            }
            rows.append(row | (label._asdict() if label else {}))
        return {
            "folder": str(self._catalogue.folder),
            "episodes": rows,
            "tasks": count_by_task(counted),
            "unchecked": len(self._unchecked()),
        }

    def _label(self, episode: ListedEpisode, may_read: bool) -> Label | None:
        if summary := self._cache.summary(episode.key):
            return summary.label
        path = self._catalogue.folder / episode.name
        if self._catalogue.is_ours and (may_read or self._labels.has_read(path)):
            return self._labels.read(path)
        return None

    def _unchecked(self) -> list[ListedEpisode]:
        return [episode for episode in self._listed.values() if self._cache.summary(episode.key) is None]

    async def _check_episodes(self) -> None:
        while time.monotonic() - self._asked_s < CLOSED_AFTER_S and (unchecked := self._unchecked()):
            review = await asyncio.wrap_future(self._pool.submit(review_episode, unchecked[0].load))
            async with self._lock:
                await asyncio.to_thread(self._cache.add, unchecked[0].key, review)

    def _episode(self, request: web.Request) -> ListedEpisode:
        episode = self._listed.get(request.match_info["identity"])
        if episode is None:
            raise AdpError("That episode is no longer in the data set. Choose one from the list.")
        return episode

    async def _original(self, episode: ListedEpisode) -> Demo:
        key = episode.identity + episode.name  # Its frames are read by its path.
        if key not in self._played:
            demo = await asyncio.wrap_future(self._pool.submit(episode.load_original))
            self._played = {key: demo}
        return self._played[key]

    async def _describe(self, request: web.Request) -> web.Response:
        episode = self._episode(request)
        demo = await self._original(episode)
        edits = Edits.read(episode.edits_path)
        return web.json_response(_curves(demo) | {"edits": edits.model_dump()})

    async def _frame(self, request: web.Request) -> web.Response:
        demo = await self._original(self._episode(request))
        step = min(int(request.match_info["step"]), len(demo.frame_indices) - 1)
        return web.Response(body=await asyncio.to_thread(_views_side_by_side, demo, step), content_type="image/jpeg")

    async def _edit(self, request: web.Request) -> web.Response:
        try:
            order = EditOrder.model_validate_json(await request.read())
        except ValidationError as error:
            raise AdpError("Send an edit as JSON, with an action and its values.") from error
        original = await self._original(self._episode(request)) if order.action == "trim" else None

        def apply() -> str:
            self._refresh()  # Another program may have moved it since the last listing.
            episode = self._episode(request)
            if original:
                done = self._catalogue.trim(episode, original, order.start_s, order.end_s)
            elif order.action == "relabel":
                done = self._catalogue.relabel(episode, order.instruction, order.outcome)
            elif order.action == "withdraw":
                done = self._catalogue.withdraw(episode)
            else:
                done = self._catalogue.restore(episode)
            self._refresh()
            return done

        async with self._lock:
            return web.json_response({"message": await asyncio.to_thread(apply)})


def _curves(demo: Demo) -> dict[str, Any]:
    """A value for each step. Without an action space, they are in the data's own units."""
    actions = demo.grid.actions
    speeds = np.linalg.norm(actions[:, :3], axis=1)
    grippers = actions[:, -1]
    if demo.space:
        speeds = speeds * demo.space.linear_m_s_per_unit
        grippers = (grippers - demo.space.gripper_closed) / (demo.space.gripper_open - demo.space.gripper_closed)
    return {
        "instruction": demo.instruction,
        "outcome": demo.outcome,
        "step_s": demo.step_s,
        "has_units": demo.space is not None,
        "speeds": speeds.round(4).tolist(),
        "grippers": grippers.round(2).tolist(),
        "whole": demo.grid.whole.tolist(),
    }


def _views_side_by_side(demo: Demo, step: int) -> bytes:
    for images in demo.read_frames(demo.frame_indices[step : step + 1]):
        if len(images) == 1 and isinstance(images[0], bytes):
            return images[0]
        frames = [jpeg.decode(image) if isinstance(image, bytes) else image for image in images]
        return jpeg.encode(np.hstack([jpeg.resize(frame) for frame in frames]), VIEW_QUALITY)
    raise AdpError("This episode has no camera.")
