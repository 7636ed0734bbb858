"""The console node. It subscribes only while a page or the overlay topic is being watched."""

import asyncio
import math
import os
import time
from collections.abc import Mapping
from functools import partial
from typing import Any

from aiohttp import web
from rclpy.subscription import Subscription
from sensor_msgs.msg import Image, Joy
from std_msgs.msg import String
from std_srvs.srv import Trigger

from adp_ros.errors import AdpError, unknown
from adp_ros.ros import encode, images, roles, topics
from adp_ros.ros.node import LATCHED, UNRELIABLE, GraphNode
from adp_ros.settings import CAMERAS
from adp_ros.web import access
from adp_ros.web.console.server import make_app
from adp_ros.web.console.state import ConsoleState

SHOWN = (topics.STATUS, topics.TRACE, topics.TIMING, topics.CHUNK, topics.COMMANDED_TWIST, topics.MEASURED_POSE)
OVERLAY_S, CLOSED_AFTER_S, ANSWER_S = 0.1, 2.0, 2.0


class Console(GraphNode):
    def __init__(self) -> None:
        super().__init__("console")
        os.nice(5)  # the loop comes first
        settings, address = self.settings, self.settings.console_address
        assert address
        listener, self._url = access.listen(*address)
        remote = ["inference"] if settings.role == "robot" else []
        self._board = ConsoleState(settings, [*roles.nodes(settings), *remote])
        self._asked_s = -math.inf
        self._watched: dict[str, Subscription] = {}
        services = ["start", "stop", "home", "recover", *(["reset"] if settings.is_simulated else [])]
        services += map(topics.episode, topics.EPISODE_ORDERS if settings.dataset else ())
        self._callers = {name: self.create_client(Trigger, name) for name in services}
        self._instructions = self.create_publisher(String, topics.INSTRUCTION, 4)
        self._controls = self.create_publisher(Joy, topics.CONSOLE_JOY, 4)
        self._overlays = {view: self.create_publisher(Image, topics.overlay(view), 1) for view in CAMERAS}
        self.create_subscription(String, topics.RUN, partial(self._add, topics.RUN), LATCHED)
        self.every(OVERLAY_S, self._follow_demand)
        app = make_app(self._board, self)
        self.in_background(partial(web.run_app, app, sock=listener, print=None, access_log=None, handle_signals=False))
        self.get_logger().info(f"Console: {self._url}/{access.token_hint()}")

    def health(self) -> tuple[str, Mapping[str, object], bool]:
        return "open" if self._watched else "closed", {"url": self._url}, True

    def keep_watching(self) -> None:
        self._asked_s = time.monotonic()

    async def call(self, service: str) -> str:
        if service not in self._callers:
            raise unknown("service", service, self._callers)
        caller, end_s = self._callers[service], time.monotonic() + ANSWER_S
        future = caller.call_async(Trigger.Request())
        while not future.done():
            if time.monotonic() > end_s:
                caller.remove_pending_request(future)
                raise web.HTTPGatewayTimeout(text=f"No answer to {service}. If the arm moves, cut its power.")
            await asyncio.sleep(0.005)
        if not future.result().success:
            raise AdpError(future.result().message)
        return str(future.result().message)

    def instruct(self, instruction: str) -> None:
        if not self._instructions.get_subscription_count():
            raise AdpError("No node is listening for an instruction yet.")
        self._instructions.publish(String(data=instruction))

    def press(self, source: str, axes: list[float], buttons: list[int]) -> None:
        self._controls.publish(Joy(header=encode.header(time.time(), source), axes=axes, buttons=buttons))

    def _add(self, topic: str, message: Any) -> None:
        self._board.add(topic, message, time.monotonic())

    def _follow_demand(self) -> None:
        overlaid = [view for view, publisher in self._overlays.items() if publisher.get_subscription_count()]
        kinds = {}
        if overlaid or time.monotonic() - self._asked_s < CLOSED_AFTER_S:
            kinds = {topic: topics.RECORDED[topic] for topic in SHOWN}
            kinds |= dict.fromkeys([topics.DIAGNOSTICS, topics.COLLECTION], kinds[topics.STATUS])
            kinds |= {topics.jpeg(view): topics.JPEG_KIND for view in self._board.views()}
        for topic in self._watched.keys() - kinds.keys():
            self.destroy_subscription(self._watched.pop(topic))
        for topic in kinds.keys() - self._watched.keys():  # unreliably, so that no publisher ever waits for us
            kind = encode.of_kind(kinds[topic])
            self._watched[topic] = self.create_subscription(kind, topic, partial(self._add, topic), UNRELIABLE)
        for view in overlaid:
            if picture := self._board.picture(view, time.monotonic()):
                self._overlays[view].publish(images.to_image(*picture))
