"""`adp doctor`'s check of the scene camera against a checkpoint's or a data set's reference view."""

from pathlib import Path

from adp_ros import jpeg
from adp_ros.cameras.feed import picture_fault
from adp_ros.cameras.reference import ReferenceView
from adp_ros.cameras.watch import ADVICE, SceneWatch
from adp_ros.control.stops import STOPS
from adp_ros.datasets import reference, trained_on
from adp_ros.errors import AdpError

LOOKS = 4


class SceneChanged(AdpError):
    """A warning: the run would go on, but its policy may fail."""


def check_scene(jpegs: list[bytes], checkpoint: Path | None, dataset: Path | None) -> str:
    """`jpegs` are the camera's recent frames. The checkpoint's view counts before the data set's."""
    if not jpegs:
        raise AdpError(STOPS["camera_silent"])
    frames = [jpeg.decode(frame) for frame in jpegs[-LOOKS:]]
    if fault := picture_fault(frames[-1]):
        raise AdpError(STOPS[fault])
    view = ReferenceView.read(checkpoint / trained_on.FOLDER) if checkpoint else None
    if view is None and dataset:
        view = reference.of_dataset(dataset)
    if view is None:
        return "not compared, since neither a checkpoint nor a dataset gives a reference view"
    watch = SceneWatch()
    watch.set_reference(view)
    for frame in frames:
        watch.look(frame)
    if watch.warnings:
        raise SceneChanged(" ".join([*watch.warnings, ADVICE]))
    if watch.verdict == "matches":
        return "matches the reference view"
    return "as bright as the reference view, but too few of its landmarks are in sight to tell a shift"
