"""Between ROS images and RGB arrays."""

import array

import cv2
import numpy as np
from sensor_msgs.msg import CompressedImage, Image
from std_msgs.msg import Header

from adp_ros import jpeg
from adp_ros.control.poses import Array
from adp_ros.errors import AdpError

JPEG_DEPTH = 8  # frames that both ends hold while a lost packet is sent again
# Bytes per pixel, and OpenCV's conversion. It names a Bayer pattern by its second row, and ROS by its first.
ENCODINGS: dict[str, tuple[int, int | None]] = {
    "rgb8": (3, None),
    "bgr8": (3, cv2.COLOR_BGR2RGB),
    "rgba8": (4, cv2.COLOR_RGBA2RGB),
    "bgra8": (4, cv2.COLOR_BGRA2RGB),
    "mono8": (1, cv2.COLOR_GRAY2RGB),
    "mono16": (2, cv2.COLOR_GRAY2RGB),
    "yuyv": (2, cv2.COLOR_YUV2RGB_YUYV),
    "yuv422_yuy2": (2, cv2.COLOR_YUV2RGB_YUYV),
    "uyvy": (2, cv2.COLOR_YUV2RGB_UYVY),
    "yuv422": (2, cv2.COLOR_YUV2RGB_UYVY),
    "bayer_rggb8": (1, cv2.COLOR_BayerBG2RGB),
    "bayer_bggr8": (1, cv2.COLOR_BayerRG2RGB),
    "bayer_gbrg8": (1, cv2.COLOR_BayerGR2RGB),
    "bayer_grbg8": (1, cv2.COLOR_BayerGB2RGB),
}


def to_image(stamp: Header, frame: Array) -> Image:
    height, width = frame.shape[:2]
    message = Image(header=stamp, height=height, width=width, encoding="rgb8", step=width * 3)
    message.data = array.array("B", frame.tobytes())  # rclpy would check `bytes` one by one, for 12 ms
    return message


def to_jpeg(stamp: Header, frame: Array) -> CompressedImage:
    """The JPEG that preprocessing would make, so the model sees the pixels that OFT's would."""
    message = CompressedImage(header=stamp, format="rgb8; jpeg compressed bgr8")
    message.data = array.array("B", jpeg.encode(frame))
    return message


def from_image(message: Image) -> Array:
    """RGB, and for rgb8 without a copy."""
    encoding = message.encoding.lower()
    height = message.height
    width = message.width
    if encoding not in ENCODINGS:
        raise AdpError(f"It sends '{message.encoding}' images. Set it to one of: {', '.join(ENCODINGS)}.")
    pixel_bytes, conversion = ENCODINGS[encoding]
    step = message.step or width * pixel_bytes
    if not (height and width and step >= width * pixel_bytes and len(message.data) >= height * step):
        raise AdpError(f"Its {width}x{height} {encoding} image has {len(message.data)} bytes, in rows of {step}.")
    rows = np.frombuffer(message.data, np.uint8, height * step).reshape(height, step)
    frame: Array = rows[:, : width * pixel_bytes].reshape(height, width, pixel_bytes)
    if encoding == "mono16":
        high_byte = 0 if message.is_bigendian else 1
        frame = frame[..., high_byte]
    return frame if conversion is None else cv2.cvtColor(frame, conversion)


def from_compressed(message: CompressedImage) -> Array:
    frame = None
    if len(message.data):
        frame = cv2.imdecode(np.frombuffer(message.data, np.uint8), cv2.IMREAD_COLOR_RGB)
    if frame is None:
        raise AdpError(f"Its '{message.format}' image cannot be decoded. Use JPEG or PNG.")
    # image_transport names the order in which it gave OpenCV the channels, and OpenCV assumed BGR.
    return frame[..., ::-1] if message.format.lower().endswith("compressed rgb8") else frame
