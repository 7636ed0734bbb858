"""The console node. It subscribes only while a page or the overlay topic is being watched."""

import asyncio
import logging
import math
import os
import sys
import time
from collections.abc import Mapping
from functools import partial
from typing import Any

from aiohttp import web
from rclpy.subscription import Subscription
from sensor_msgs.msg import Image, Joy
from std_msgs.msg import String
from std_srvs.srv import Trigger

from adp_ros.datasets.catalogue import Catalogue
from adp_ros.display.spectator import spectator_jpeg
from adp_ros.errors import AdpError, unknown
from adp_ros.files import user_path
from adp_ros.nodes.reference_topic import subscribe_to_reference
from adp_ros.processes import background_pool, end_pools
from adp_ros.ros import encode, images, roles, topics
from adp_ros.ros.node import LATCHED, UNRELIABLE, GraphNode
from adp_ros.settings import CAMERAS
from adp_ros.web import access
from adp_ros.web.console.review import ReviewRoutes
from adp_ros.web.console.server import make_app
from adp_ros.web.console.state import ConsoleState

SHOWN = (topics.STATUS, topics.TRACE, topics.TIMING, topics.CHUNK, topics.COMMANDED_TWIST, topics.MEASURED_POSE)
OVERLAY_S = 0.1
CLOSED_AFTER_S = 2.0  # a page that has asked for nothing for this long counts as closed
ANSWER_S = 2.0
ANSWER_POLL_S = 0.005
THREAD_TURN_S = 0.001  # A key waits several times for the ROS thread, and by default for 5 ms each.


class Console(GraphNode):
    def __init__(self) -> None:
        super().__init__("console")
        settings = self.settings
        if settings.device in (None, "script", "joystick"):  # Otherwise the operator's keys pass through here.
            os.nice(5)  # the loop comes first
        sys.setswitchinterval(THREAD_TURN_S)
        assert settings.console_address
        host, ports = settings.console_address
        listener, self._url = access.listen(host, ports)
        shown_nodes = roles.nodes(settings)
        if settings.role == "robot":
            shown_nodes.append("inference")  # which runs on the other machine
        self._state = ConsoleState(settings, shown_nodes)
        self._asked_s = -math.inf
        self._subscribed: dict[str, Subscription] = {}
        services = ["start", "stop", "home", "recover"]
        if settings.is_simulated:
            services.append("reset")
        if settings.dataset:
            services += [topics.episode(order) for order in topics.EPISODE_ORDERS]
        self._triggers = {name: self.create_client(Trigger, name) for name in services}
        self._instructions = self.create_publisher(String, topics.INSTRUCTION, 4)
        self._controls = self.create_publisher(Joy, topics.CONSOLE_JOY, 4)
        self._overlays = {view: self.create_publisher(Image, topics.overlay(view), 1) for view in CAMERAS}
        for topic in (topics.RUN, topics.TRAINED_TASKS):
            self.create_subscription(String, topic, partial(self._add, topic), LATCHED)
        subscribe_to_reference(self, self._state.set_reference)
        self.every(OVERLAY_S, self._follow_demand)
        # In this process, drawing the arm or reading an episode would make the operator's keys late.
        self._drawing_pool = background_pool()
        self._drawing: asyncio.Future[bytes] | None = None
        self._can_draw = True
        self._reading_pool = background_pool()
        review = None
        if settings.dataset:
            review = ReviewRoutes(partial(Catalogue, user_path(settings.dataset)), self._reading_pool)
        app = make_app(self._state, self, review)
        self.in_background(partial(web.run_app, app, sock=listener, print=None, access_log=None, handle_signals=False))
        self.get_logger().info(f"Console: {self._url}/{access.token_hint()}")

    def health(self) -> tuple[str, Mapping[str, object], bool]:
        text = "open" if self._subscribed else "closed"
        return text, {"url": self._url}, True

    def close(self) -> None:
        logging.disable()  # Requests that are under way now fail, which is no news. ROS has its own log.
        end_pools(self._drawing_pool, self._reading_pool)

    async def spectate(self) -> bytes | None:
        qpos = self._state.simulator_qpos(time.monotonic())
        if qpos is None or not self._can_draw:
            return None
        try:
            if self._drawing is None or self._drawing.done():  # Pages share a picture, so that none queue up.
                self._drawing = asyncio.wrap_future(self._drawing_pool.submit(spectator_jpeg, qpos))
            return await asyncio.shield(self._drawing)
        except Exception as error:  # as without OpenGL, which a simulated arm with a real camera does not need
            self._can_draw = False
            if not isinstance(error, RuntimeError):  # which is how a pool ends
                self.get_logger().warning(f"The console cannot draw the arm ({error}). Install OSMesa.")
            return None

    def keep_watching(self) -> None:
        self._asked_s = time.monotonic()

    async def call(self, service: str) -> str:
        if service not in self._triggers:
            raise unknown("service", service, self._triggers)
        client = self._triggers[service]
        end_s = time.monotonic() + ANSWER_S
        future = client.call_async(Trigger.Request())
        while not future.done():
            if time.monotonic() > end_s:
                client.remove_pending_request(future)
                raise web.HTTPGatewayTimeout(text=f"No answer to {service}. If the arm moves, cut its power.")
            await asyncio.sleep(ANSWER_POLL_S)
        reply = future.result()
        if not reply.success:
            raise AdpError(reply.message)
        return str(reply.message)

    def instruct(self, instruction: str) -> None:
        if not self._instructions.get_subscription_count():
            raise AdpError("No node is listening for an instruction yet.")
        self._instructions.publish(String(data=instruction))

    def send_controls(self, source: str, axes: list[float], buttons: list[int], late_s: float) -> None:
        self._controls.publish(Joy(header=encode.header(time.time() - late_s, source), axes=axes, buttons=buttons))

    def _add(self, topic: str, message: Any) -> None:
        self._state.add(topic, message, time.monotonic())

    def _follow_demand(self) -> None:
        watched_views = [view for view, publisher in self._overlays.items() if publisher.get_subscription_count()]
        if watched_views or time.monotonic() - self._asked_s < CLOSED_AFTER_S:
            self._subscribe_only_to(self._shown_topics())
        else:
            self._subscribe_only_to({})
        for view in watched_views:
            picture = self._state.picture(view, time.monotonic())
            if picture:
                self._overlays[view].publish(images.to_image(picture.header, picture.frame))

    def _shown_topics(self) -> dict[str, str]:
        """Each with its message type."""
        kinds = {topic: topics.RECORDED[topic] for topic in SHOWN}
        kinds[topics.DIAGNOSTICS] = kinds[topics.STATUS]
        kinds[topics.COLLECTION] = kinds[topics.STATUS]
        if self.settings.is_simulated:
            kinds[topics.SIM_STATE] = topics.RECORDED[topics.JOINT_STATES]
        for view in self._state.views():
            kinds[topics.jpeg(view)] = topics.JPEG_KIND
        return kinds

    def _subscribe_only_to(self, kinds: dict[str, str]) -> None:
        for topic in self._subscribed.keys() - kinds.keys():
            self.destroy_subscription(self._subscribed.pop(topic))
        for topic in kinds.keys() - self._subscribed.keys():  # unreliably, so that no publisher ever waits for us
            message_class = encode.message_class(kinds[topic])
            on_message = partial(self._add, topic)
            self._subscribed[topic] = self.create_subscription(message_class, topic, on_message, UNRELIABLE)
