"""What a checkpoint or a data set was made on, as latched topics, since the camera may be on another machine."""

import array
from collections.abc import Callable
from pathlib import Path

from sensor_msgs.msg import CompressedImage
from std_msgs.msg import String

from adp_ros.cameras.reference import ReferenceView
from adp_ros.datasets.trained_on import FOLDER, TrainedOn
from adp_ros.errors import AdpError
from adp_ros.ros import topics
from adp_ros.ros.node import LATCHED, GraphNode

LOGGED_TASKS = 8


class ReferencePublisher:
    def __init__(self, node: GraphNode) -> None:
        self._node = node
        self._record: TrainedOn | None = None
        self._views = node.create_publisher(CompressedImage, topics.REFERENCE_VIEW, LATCHED)
        self._tasks = node.create_publisher(String, topics.TRAINED_TASKS, LATCHED)

    def publish(self, view: ReferenceView | None) -> None:
        if view:
            message = CompressedImage(format="png")
            message.data = array.array("B", view.to_png())
            self._views.publish(message)

    def publish_checkpoint(self, checkpoint: Path) -> None:
        """Its weights run without these, so a damaged one ends nothing."""
        try:
            self._record = TrainedOn.read(checkpoint)
            if self._record:
                self._tasks.publish(String(data=self._record.model_dump_json(include={"tasks", "paraphrases"})))
            self.publish(ReferenceView.read(checkpoint / FOLDER))
        except AdpError as error:
            self._node.get_logger().warning(f"The task and the scene may not be checked. {error}")

    def warn_if_new(self, instruction: str) -> None:
        if self._record and not self._record.knows(instruction):
            known = "; ".join(self._record.tasks[:LOGGED_TASKS])
            self._node.get_logger().warning(
                f"The checkpoint was not trained on '{instruction}', and may do something else. It knows: {known}."
            )


def subscribe_to_reference(node: GraphNode, on_view: Callable[[ReferenceView], None]) -> None:
    def on_message(message: CompressedImage) -> None:
        on_view(ReferenceView.from_png(bytes(message.data)))

    node.create_subscription(CompressedImage, topics.REFERENCE_VIEW, on_message, LATCHED)
