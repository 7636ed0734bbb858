"""The collector node, which runs with `dataset:=`. It stores each demonstration as a bag of its own."""

import json
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from functools import partial

from diagnostic_msgs.msg import DiagnosticArray
from std_msgs.msg import String
from std_srvs.srv import Trigger

from adp_ros.cameras.reference import ReferenceView
from adp_ros.control.action_space import RECIPE, ActionSpace
from adp_ros.control.stops import State
from adp_ros.datasets import reference
from adp_ros.datasets.collection import UNFINISHED, Collection, DiskError
from adp_ros.errors import AdpError, explain
from adp_ros.files import CONFIG, user_path
from adp_ros.instruction import clean_instruction
from adp_ros.nodes.reference_topic import ReferencePublisher
from adp_ros.processes import background_pool, end_pools
from adp_ros.ros import decode, encode, topics
from adp_ros.ros.node import LATCHED, GraphNode
from adp_ros.ros.service import offer
from adp_ros.settings import Settings

QUEUED = 200  # messages of a topic, while the disk is slow
REPORT_S = 0.2
COUNT_S = 1.0


def first_instruction(settings: Settings) -> str:
    """What episodes are stored under, until a policy or a person names a task. A real arm has no default."""
    if settings.instruction:
        return settings.instruction
    if not settings.is_simulated and not settings.task:
        return ""
    from adp_ros.sim.tasks import chosen_task  # only a task needs MuJoCo

    return chosen_task(settings.task, None).instruction


class Collector(GraphNode):
    def __init__(self) -> None:
        super().__init__("collector")
        settings = self.settings
        self._dataset = user_path(str(settings.dataset))
        self._collection = Collection(self._dataset, self.get_namespace())
        self._collection.set_instruction(first_instruction(settings))
        self._census = self._collection.census()
        self._has_policy = settings.role != "teleop"
        self._views = settings.camera_views or ["scene"]
        self._driver_status: dict[str, str] = {}
        self._earlier_task = self._census.last_instruction  # of the last run, until the operator has chosen
        self._episode_seed = ""  # of the simulator's scene; empty on a real arm
        self._finished_seed = ""
        self._note = ""  # the answer to the last order

        kinds = {name: topics.RECORDED[name] for name in topics.ARM_STREAMS}
        if settings.device != "joystick":  # whose commands we never see
            kinds[topics.ACTION] = topics.RECORDED[topics.CHUNK]
        for view in self._views:
            kinds[topics.jpeg(view)] = topics.JPEG_KIND
        for topic, kind in kinds.items():
            store = partial(self._store, topic, kind)
            self.create_subscription(encode.message_class(kind), topic, store, QUEUED, raw=True)
        self.create_subscription(DiagnosticArray, topics.STATUS, self._on_status, 10)
        self.create_subscription(String, topics.INSTRUCTION, self._on_instruction, 4)
        if self._has_policy:
            self.create_subscription(String, topics.RUN, self._on_run, LATCHED)
        self._reports = self.create_publisher(DiagnosticArray, topics.COLLECTION, 10)
        self._reset = self.create_client(Trigger, "reset")
        orders: dict[str, Callable[[], str]] = {
            "record": self._collection.record,
            "save": partial(self._save, "success"),
            "fail": partial(self._save, "failure"),
            "discard": self._collection.discard,
            "redo": self._collection.redo,
        }
        for name in topics.EPISODE_ORDERS:
            offer(self, topics.episode(name), partial(self._obey, name, orders[name]))
        self.every(REPORT_S, self._update)
        self.every(COUNT_S, self._count)

        self._pool = background_pool()  # Work in this process would cost the recording some messages.
        if not self._has_policy:  # which has its own reference view, and its own first task
            self._references = ReferencePublisher(self)
            self._keep_reference_view()
            self._resume_task()

    def health(self) -> tuple[str, Mapping[str, object], bool]:
        collection = self._collection
        census = self._census
        values = {
            "phase": collection.phase,
            "saved": census.saved,
            "successes": census.successes,
            "failures": census.failures,
            "wanted": self.settings.episodes or "",
            "total": census.total,
            "tasks": json.dumps(census.tasks),
            "length_s": f"{collection.length_s:.1f}",
            "gaps": collection.gaps(),
            "note": self._note,
            "instruction": collection.instruction,
            "open_instruction": collection.open_instruction if collection.has_recording else "",
            "earlier_task": self._earlier_task if self._earlier_task != collection.instruction else "",
        }
        return collection.phase, values, True

    def close(self) -> None:
        if self._collection.has_recording and self.settings.device != "script":  # whose work is cheap
            saved = self._save(UNFINISHED)
            advice = "Training leaves it out, unless `adp dataset relabel` makes it a success."
            self.get_logger().warning(f"The run ended while an episode was open. {saved} {advice}")
        self._collection.close()
        self._count()
        self._reports.publish(self.health_report())
        self._reports.wait_for_all_acked(encode.LAST_WORDS)
        end_pools(self._pool)

    def _resume_task(self) -> None:
        """Go on with the data set's last task, unless the command names one."""
        settings = self.settings
        earlier = self._earlier_task
        if not earlier or earlier == self._collection.instruction:
            return
        if settings.instruction or settings.task or settings.device == "script":
            now = self._collection.instruction
            self.get_logger().warning(f"The last episode's task was '{earlier}', but this run records '{now}'.")
            return
        self._collection.set_instruction(earlier)
        self.get_logger().info(f"Going on with the last episode's task: {earlier}")
        instructions = self.create_publisher(String, topics.INSTRUCTION, 1)

        def tell_the_simulator() -> None:
            if self._driver_status and instructions.get_subscription_count() > 1:  # One of them is our own.
                timer.cancel()
                instructions.publish(String(data=self._collection.instruction))

        timer = self.every(REPORT_S, tell_the_simulator)

    def _keep_reference_view(self) -> None:
        def publish(job: Future[ReferenceView | None]) -> None:
            error = None if job.cancelled() else job.exception()
            if isinstance(error, AdpError | OSError):
                self.get_logger().warning(f"The scene is not checked. {explain(error)}")
            elif not job.cancelled() and error is None:
                self._references.publish(job.result())

        if self._census.total >= reference.MIN_EPISODES:
            self._pool.submit(reference.keep, self._dataset).add_done_callback(publish)

    def _count(self) -> None:
        self._census = self._collection.census()

    def _store(self, topic: str, kind: str, cdr: bytes) -> None:
        self._collection.store(topic, kind, time.time_ns(), cdr)

    def _on_instruction(self, message: String) -> None:
        self._earlier_task = ""
        self._set_instruction(message.data)

    def _on_run(self, message: String) -> None:
        self._set_instruction(decode.run(message)["instruction"])

    def _set_instruction(self, text: str) -> None:
        try:
            self._collection.set_instruction(clean_instruction(text))
        except AdpError as error:
            self.get_logger().error(f"{error} The task is unchanged.")
        else:
            self._update()

    def _on_status(self, message: DiagnosticArray) -> None:
        self._driver_status = decode.report(message)
        self._update()

    def _update(self) -> None:
        """Start or end the recording as the operator takes or loses the arm, and report."""
        status = self._driver_status
        seed = status.get("seed", "")
        if self._collection.phase == "armed":
            self._episode_seed = seed
        is_right_scene = not seed or (seed == self._episode_seed and seed != self._finished_seed)
        if self.settings.device == "joystick":  # it moves the arm by itself, while the driver waits
            has_arm = status.get("state") == State.WAITING.value
            is_held = True
        else:
            has_arm = status.get("state") == State.TELEOP.value
            is_held = status.get("held") == "true"
        self._collection.follow(has_arm and is_right_scene, is_held, time.monotonic())
        self._reports.publish(self.health_report())

    def _save(self, outcome: str) -> str:
        # The convention is the same on every arm, and the episode's own `arm` says which one this is. An earlier
        # release would take an episode with more fields in its action space for a damaged one.
        convention = ActionSpace.read(CONFIG / "action_spaces" / "jaco2.yaml")
        space = convention.model_dump(mode="json", exclude={"arm", *RECIPE})
        made_for = "sim" if self.settings.is_simulated else "real"
        return self._collection.save(
            {
                "outcome": outcome,
                "action_space": space | {"made_for": made_for, "views": self._views},
                "device": self.settings.device,
                "arm": self.settings.arm_label,
                "correction": self._has_policy,
                "seed": int(self._episode_seed) if self._episode_seed else None,
            }
        )

    def _obey(self, name: str, order: Callable[[], str]) -> str:
        ends_episode = name == "redo" or (name != "record" and self._collection.phase != "idle")
        try:
            self._note = order()
            self._count()
            if ends_episode and name in ("save", "fail"):
                self._after_saving()
            # Only the simulator is reset, since a real arm never moves without being asked.
            if ends_episode and self.settings.is_simulated and not self._has_policy:
                self._finished_seed = self._driver_status.get("seed", "")
                self._reset.call_async(Trigger.Request())
            self._update()
        except AdpError as error:
            self._note = str(error)
            if isinstance(error, DiskError):
                self.failure = error
                self.done = True
            raise
        finally:
            self.get_logger().info(self._note)
        return self._note

    def _after_saving(self) -> None:
        self._earlier_task = ""
        if self.settings.episodes and self._census.successes >= self.settings.episodes:
            self.done = True
        elif not self._has_policy and self._census.total <= reference.EPISODES:
            self._keep_reference_view()
