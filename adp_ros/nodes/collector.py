"""The collector node, which runs with `dataset:=`. It stores each demonstration as a bag of its own."""

import time
from collections.abc import Callable, Mapping
from functools import partial

from diagnostic_msgs.msg import DiagnosticArray
from std_msgs.msg import String
from std_srvs.srv import Trigger

from adp_ros.control.action_space import FILE, RECIPE, ActionSpace
from adp_ros.control.stops import State
from adp_ros.datasets.collection import Collection, DiskError
from adp_ros.errors import AdpError
from adp_ros.files import BUNDLED_POLICY, CONFIG, user_path
from adp_ros.instruction import check_instruction
from adp_ros.ros import decode, encode, topics
from adp_ros.ros.node import LATCHED, GraphNode
from adp_ros.ros.service import offer

QUEUED = 200  # messages of a topic, while the disk is slow
REPORT_S = 0.2


class Collector(GraphNode):
    def __init__(self) -> None:
        super().__init__("collector")
        settings, self._simulated = self.settings, self.settings.is_simulated
        self._collection = collection = Collection(user_path(str(settings.dataset)), self.get_namespace())
        self._alone, self._views = settings.role == "teleop", settings.camera_views or ["scene"]
        self._instruction = settings.instruction or ActionSpace.read(BUNDLED_POLICY / FILE).instruction
        self._status: dict[str, str] = {}
        self._old_seed = self._seed = self._label = self._note = ""

        kinds = {name: topics.RECORDED[name] for name in topics.ARM_STREAMS}
        if settings.device != "joystick":  # whose commands we never see
            kinds[topics.ACTION] = topics.RECORDED[topics.CHUNK]
        for topic, kind in (kinds | {topics.jpeg(view): topics.JPEG_KIND for view in self._views}).items():
            self.create_subscription(encode.of_kind(kind), topic, partial(self._store, topic, kind), QUEUED, raw=True)
        self.create_subscription(DiagnosticArray, topics.STATUS, self._on_status, 10)
        self.create_subscription(String, topics.INSTRUCTION, lambda message: self._instruct(message.data), 4)
        if not self._alone:
            self.create_subscription(
                String, topics.RUN, lambda m: self._instruct(decode.run(m)["instruction"]), LATCHED
            )
        self._reports = self.create_publisher(DiagnosticArray, topics.COLLECTION, 10)
        self._reset = self.create_client(Trigger, "reset")
        orders: dict[str, Callable[[], str]] = {
            "record": collection.record,
            "save": partial(self._save, "success"),
            "fail": partial(self._save, "failure"),
            "discard": collection.discard,
            "redo": collection.redo,
        }
        for name in topics.EPISODE_ORDERS:
            offer(self, topics.episode(name), partial(self._obey, orders[name], name != "record"))
        self.every(REPORT_S, self._follow)

    def health(self) -> tuple[str, Mapping[str, object], bool]:
        collection, saved = self._collection, len(self._collection.saved)
        values = {"phase": collection.phase, "saved": saved, "wanted": self.settings.episodes or ""}
        values |= {"total": collection.earlier + saved, "length_s": f"{collection.length_s:.1f}", "note": self._note}
        return collection.phase, values | {"instruction": self._instruction}, True

    def close(self) -> None:
        if self._collection.phase in ("recording", "ended"):
            self.get_logger().warning("The open episode was not saved.")
        self._collection.close()
        self._reports.publish(self.health_report())
        self._reports.wait_for_all_acked(encode.LAST_WORDS)

    def _store(self, topic: str, kind: str, cdr: bytes) -> None:
        self._collection.store(topic, kind, time.time_ns(), cdr)

    def _instruct(self, text: str) -> None:
        try:
            check_instruction(text.strip())
        except AdpError as error:
            self.get_logger().error(f"{error} The task is unchanged.")
        else:
            self._instruction = text.strip()
            self._follow()

    def _on_status(self, message: DiagnosticArray) -> None:
        self._status = decode.report(message)
        self._follow()

    def _follow(self) -> None:
        status, collection, seed = self._status, self._collection, self._status.get("seed", "")
        watching = self.settings.device == "joystick"
        if collection.phase == "armed":
            self._seed = seed
        right_scene = not seed or self._old_seed != seed == self._seed
        operated = status.get("state") == (State.WAITING if watching else State.TELEOP).value and right_scene
        collection.follow(operated, watching or status.get("held") == "true", time.monotonic())
        if collection.phase == "recording":  # a task that is set afterwards is the next episode's
            self._label = self._instruction
        self._reports.publish(self.health_report())

    def _save(self, outcome: str) -> str:
        # The convention is the same on every arm, and the episode's own `arm` says which one this is. An earlier
        # release would take an episode with more fields in its action space for a damaged one.
        convention = ActionSpace.read(CONFIG / "action_spaces" / "jaco2.yaml")
        space = convention.model_dump(mode="json", exclude={"arm", *RECIPE})
        return self._collection.save(
            {
                "instruction": self._label,
                "outcome": outcome,
                "action_space": space | {"made_for": "sim" if self._simulated else "real", "views": self._views},
                "device": self.settings.device,
                "arm": self.settings.arm,
                "correction": not self._alone,
                "seed": int(self._seed) if self._seed else None,
            }
        )

    def _obey(self, order: Callable[[], str], ends_episode: bool) -> str:
        try:
            self._note = order()
            self.done = len(self._collection.saved) == self.settings.episodes
            if ends_episode and self._simulated and self._alone:  # a real arm never moves without being asked
                self._old_seed = self._status.get("seed", "")
                self._reset.call_async(Trigger.Request())
            self._follow()
        except AdpError as error:
            self._note = str(error)
            if isinstance(error, DiskError):
                self.failure, self.done = error, True
            raise
        finally:
            self.get_logger().info(self._note)
        return self._note
