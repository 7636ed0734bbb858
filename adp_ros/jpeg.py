"""OFT's JPEG step. Only this pair is bit-exact with TensorFlow.

OpenCV cannot decode with the fast DCT, and simplejpeg encodes differently.
"""

import cv2
import simplejpeg

from adp_ros.control.poses import Array
from adp_ros.errors import AdpError

QUALITY = 95
FRAME_SIZE = (640, 480)  # the width and height of every frame in the graph
MAX_FRAME_SIDE = 8192


def resize(frame: Array) -> Array:
    """To the size of every frame in the graph, whatever its aspect ratio."""
    height, width = frame.shape[:2]
    if (width, height) == FRAME_SIZE:
        return frame
    return cv2.resize(frame, FRAME_SIZE, interpolation=cv2.INTER_AREA)


def encode(frame: Array, quality: int = QUALITY) -> bytes:
    _, data = cv2.imencode(".jpg", cv2.cvtColor(frame, cv2.COLOR_RGB2BGR), [cv2.IMWRITE_JPEG_QUALITY, quality])
    return data.tobytes()


def decode(jpeg: bytes) -> Array:
    try:
        height, width, _, _ = simplejpeg.decode_jpeg_header(jpeg)
        if max(height, width) > MAX_FRAME_SIDE:
            raise ValueError(f"it is over {MAX_FRAME_SIDE} pixels a side")
        frame: Array = simplejpeg.decode_jpeg(jpeg, fastdct=True, fastupsample=False)
    except ValueError as error:
        raise AdpError(f"An image given as bytes must be a whole JPEG, but: {error}.") from error
    return frame
