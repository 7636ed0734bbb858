"""Hold a camera's frames against the reference view, look after look."""

from adp_ros.cameras.feed import picture_fault
from adp_ros.cameras.reference import ReferenceView, SceneChange
from adp_ros.control.poses import Array

LOOK_S = 0.5
ADVICE = "Put the camera and the light back as they were. The console's ghost helps to aim."


class SceneWatch:
    """A change counts once two looks in a row agree on it, so a passing shadow raises no warning."""

    def __init__(self) -> None:
        self.verdict = "unchecked"  # for want of a reference view or of landmarks; or `matches`, or `changed`
        self.warnings: list[str] = []
        self._reference: ReferenceView | None = None
        self._last: SceneChange | None = None
        self._confirmed: SceneChange | None = None
        self._reported: tuple[str, ...] | None = None

    def set_reference(self, reference: ReferenceView) -> None:
        self._reference = reference
        self._last = None
        self._confirmed = None

    def look(self, frame: Array) -> bool:
        """Whether there is something new to say."""
        if self._reference is None or picture_fault(frame):  # which has its own stop
            return False
        change = self._reference.compare(frame)
        last = self._last
        are_landmarks_hidden = change.shift_px is None and not change.is_other_scene  # by the arm, for now
        if are_landmarks_hidden and self._confirmed:
            change = self._confirmed._replace(brightness=change.brightness, is_other_scene=False)
        self._last = change
        kinds = tuple(change.warnings())
        if last is None or kinds != tuple(last.warnings()):
            return False
        self._confirmed = change
        self.warnings = list(change.warnings().values())
        if change.shift_px is None and not kinds:
            self.verdict = "unchecked"
            return False
        self.verdict = "changed" if kinds else "matches"
        is_new = kinds != self._reported
        self._reported = kinds
        return is_new
