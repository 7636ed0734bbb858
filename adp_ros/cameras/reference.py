"""A reference view of the scene, and how a live frame differs from it.

The view is the median of frames from many moments, so what moves, such as the arm and the objects, fades from it.
Its corners that were in place in most frames are landmarks. A moved camera moves them all, and a moved object few.
"""

import io
import json
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from PIL import Image, PngImagePlugin

from adp_ros.control.poses import Array
from adp_ros.errors import AdpError
from adp_ros.files import write_whole
from adp_ros.jpeg import FRAME_SIZE

FILE = "reference_view.png"  # in a data set or a checkpoint
FORMAT = 1
TEXT_KEY = "adp_reference_view"  # of the PNG's text that holds the format and the landmarks
SIZE = (320, 240)  # Pixels in this file are of this size, unless they are called frame pixels.
FRAME_PX_PER_PX = FRAME_SIZE[0] / SIZE[0]

BLUR_PX = 0.8
MAX_LANDMARKS = 80
CORNER_QUALITY = 0.02  # as a share of the strongest corner's
LANDMARK_SPACING_PX = 10
PATCH_RADIUS_PX = 14
SEARCH_PX = 40
MIN_CORRELATION = 0.95
TIE_CORRELATION = 0.005  # A patch that fits its old place this nearly as well as any other has not moved.
MIN_SHIFT_PX = 1.75
MIN_STILL_SHARE = 0.5  # of the reference's own frames; so of two episodes, both must show it
AGREEMENT_PX = 1.0
AGREEMENT_PER_PX = 0.08  # of two landmarks' distance, since a camera also rolls, and near things move more than far
MIN_AGREEING_SHARE = 0.2  # of all landmarks, and at least two
MAX_UNMOVED_SHARE = 0.35  # of as many as agree on a shift
MIN_FOUND_SHARE = 0.08
OTHER_SCENE_LEVELS = 4  # of 255: over half of the picture differs by more
MAX_BRIGHTNESS_FACTOR = 1.25


class SceneChange(NamedTuple):
    shift_px: float | None  # in frame pixels; 0 if the camera is in place, and None if too few landmarks were found
    right_px: float
    down_px: float
    brightness: float  # 1 is the reference's
    is_other_scene: bool

    def warnings(self) -> dict[str, str]:
        """By their kind."""
        found = {}
        if self.is_other_scene:
            found["scene"] = "The picture does not match the reference view: the camera has moved far, or is elsewhere."
        if self.shift_px:
            across = "right" if self.right_px > 0 else "left"
            upright = "down" if self.down_px > 0 else "up"
            found["shift"] = (
                f"The picture has shifted by {self.shift_px:.0f} pixels from the reference view "
                f"({abs(self.right_px):.0f} {across}, {abs(self.down_px):.0f} {upright})."
            )
        if not 1 / MAX_BRIGHTNESS_FACTOR < self.brightness < MAX_BRIGHTNESS_FACTOR:
            way = "brighter" if self.brightness > 1 else "darker"
            found["brightness"] = f"The picture is {abs(self.brightness - 1):.0%} {way} than the reference view."
        return found


class ReferenceView:
    def __init__(self, picture: Array, landmarks_px: Array | None = None) -> None:
        """Without landmarks, as for a single photograph, every corner is one."""
        self.picture = _shrink(picture)  # RGB
        self.is_photograph = landmarks_px is None
        self._grey = _grey(self.picture)
        self._landmarks_px = _corners(self._grey) if landmarks_px is None else landmarks_px

    @classmethod
    def of_frames(cls, frames: Iterable[Array]) -> "ReferenceView":
        pictures = [_shrink(frame) for frame in frames]
        median = cls(np.median(pictures, axis=0).round().astype(np.uint8))
        are_still = [_lengths(median._moves_px(_grey(picture))) < MIN_SHIFT_PX for picture in pictures]
        return cls(median.picture, median._landmarks_px[np.mean(are_still, axis=0) > MIN_STILL_SHARE])

    @classmethod
    def from_png(cls, data: bytes, name: object = "The reference view") -> "ReferenceView":
        try:
            image = Image.open(io.BytesIO(data))
            picture = np.asarray(image.convert("RGB"))
        except (OSError, SyntaxError) as error:
            raise AdpError(f"{name} is no whole picture. Copy it again, or remove it.") from error
        if TEXT_KEY not in image.info or image.size != SIZE:  # a user's own picture
            return cls(picture)
        stored = json.loads(image.info[TEXT_KEY])
        if stored["format"] != FORMAT:
            raise AdpError(f"{name} has format {stored['format']}, and this release reads {FORMAT}. Update adp_ros.")
        return cls(picture, np.array(stored["landmarks_px"], int).reshape(-1, 2))

    @classmethod
    def read(cls, folder: Path) -> "ReferenceView | None":
        path = folder / FILE
        return cls.from_png(path.read_bytes(), path) if path.is_file() else None

    def to_png(self) -> bytes:
        texts = PngImagePlugin.PngInfo()
        texts.add_text(TEXT_KEY, json.dumps({"format": FORMAT, "landmarks_px": self._landmarks_px.tolist()}))
        stream = io.BytesIO()
        Image.fromarray(self.picture).save(stream, "PNG", pnginfo=texts)
        return stream.getvalue()

    def write(self, path: Path) -> None:
        write_whole(path, self.to_png())

    def compare(self, frame: Array) -> SceneChange:
        grey = _grey(_shrink(frame))
        brightness = float(np.median((grey + 1) / (self._grey + 1)))
        moves_px = self._moves_px(grey)
        unmoved = np.count_nonzero(_lengths(moves_px) < MIN_SHIFT_PX)
        has_moved = _lengths(moves_px) >= MIN_SHIFT_PX
        agreeing_px = _largest_agreement(self._landmarks_px[has_moved], moves_px[has_moved])

        are_enough = len(agreeing_px) > max(MIN_AGREEING_SHARE * len(moves_px), 1)
        if are_enough and unmoved <= MAX_UNMOVED_SHARE * len(agreeing_px):
            shift_px = FRAME_PX_PER_PX * np.median(_lengths(agreeing_px))
            right_px, down_px = FRAME_PX_PER_PX * np.median(agreeing_px, axis=0)
            return SceneChange(float(shift_px), float(right_px), float(down_px), brightness, False)
        if unmoved > MIN_FOUND_SHARE * len(moves_px):
            return SceneChange(0.0, 0.0, 0.0, brightness, False)
        difference = np.median(np.abs(grey - brightness * self._grey))
        return SceneChange(None, 0.0, 0.0, brightness, bool(difference > OTHER_SCENE_LEVELS))

    def _moves_px(self, grey: Array) -> Array:
        """How far each landmark has moved, to the right and down. NaN for one that is hidden or gone."""
        padded = cv2.copyMakeBorder(grey, SEARCH_PX, SEARCH_PX, SEARCH_PX, SEARCH_PX, cv2.BORDER_REPLICATE)
        return np.array([self._find(landmark, padded) for landmark in self._landmarks_px]).reshape(-1, 2)

    def _find(self, landmark: Array, padded: Array) -> Array:
        left, top = landmark - PATCH_RADIUS_PX
        side = 2 * PATCH_RADIUS_PX + 1
        reach = side + 2 * SEARCH_PX
        patch = self._grey[top : top + side, left : left + side]
        scores = cv2.matchTemplate(padded[top : top + reach, left : left + reach], patch, cv2.TM_CCOEFF_NORMED)
        _, best, _, (column, row) = cv2.minMaxLoc(scores)
        if best < MIN_CORRELATION:
            return np.full(2, np.nan)
        if scores[SEARCH_PX, SEARCH_PX] > best - TIE_CORRELATION:
            return np.zeros(2)
        return np.array([_peak(scores[row], column), _peak(scores[:, column], row)]) - SEARCH_PX


def _shrink(frame: Array) -> Array:
    return cv2.resize(frame, SIZE, interpolation=cv2.INTER_AREA)


def _grey(picture: Array) -> Array:
    grey = cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY).astype(np.float32)
    return cv2.GaussianBlur(grey, (0, 0), BLUR_PX)


def _corners(grey: Array) -> Array:
    """As columns and rows, each with room for its patch."""
    inside = np.zeros(grey.shape, np.uint8)
    inside[PATCH_RADIUS_PX:-PATCH_RADIUS_PX, PATCH_RADIUS_PX:-PATCH_RADIUS_PX] = 1
    corners = cv2.goodFeaturesToTrack(grey, MAX_LANDMARKS, CORNER_QUALITY, LANDMARK_SPACING_PX, mask=inside)
    if corners is None:
        return np.zeros((0, 2), int)
    return corners.reshape(-1, 2).astype(int)


def _peak(scores: Array, index: int) -> float:
    """The top of the parabola through the best score and its two neighbours."""
    if index in (0, len(scores) - 1):
        return index
    before, best, after = scores[index - 1 : index + 2]
    curvature = before - 2 * best + after
    return float(index + (before - after) / (2 * curvature)) if curvature else index


def _lengths(vectors: Array) -> Array:
    return np.array(np.linalg.norm(vectors, axis=-1))


def _largest_agreement(places_px: Array, moves_px: Array) -> Array:
    """The most moves that are like one of them."""
    if len(moves_px) == 0:
        return moves_px
    allowed_px = AGREEMENT_PX + AGREEMENT_PER_PX * _lengths(places_px[:, None] - places_px)
    are_alike = _lengths(moves_px[:, None] - moves_px) < allowed_px
    return np.array(moves_px[are_alike[are_alike.sum(axis=1).argmax()]])
