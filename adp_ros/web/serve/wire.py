"""The bodies of OFT's `/act`: JSON, with arrays as json-numpy writes them. Only plain numbers are ever decoded."""

import base64
import json
import math
import re
from typing import Any

import numpy as np

from adp_ros.control.poses import Array
from adp_ros.errors import AdpError
from adp_ros.jpeg import MAX_FRAME_SIDE

NUMBER_DTYPE = re.compile(r"[<>|=]?(f[248]|[iu][1248])")
MAX_DIMENSIONS = 4
MAX_NUMBER = 1e300  # A larger JSON integer may not fit a float.
MAX_QUOTED_CHARACTERS = 40


def read_body(body: bytes) -> tuple[dict[str, Any], bool]:
    """Its fields, and whether it was wrapped in `encoded`."""
    fields = _object("The body", body)
    if "encoded" not in fields:
        return fields, False
    if len(fields) > 1 or not isinstance(fields["encoded"], str):
        raise AdpError("encoded must be the body's only key, and hold the JSON text of the usual body.")
    return _object("encoded", fields["encoded"]), True


def write_actions(actions: Array, encoded: bool) -> str:
    text = json.dumps([_as_json_numpy(action) for action in actions])
    return json.dumps(text) if encoded else text


def image(name: str, value: object) -> Array:
    pixels = _array(name, value)
    if pixels.dtype != np.uint8 or pixels.shape[2:] != (3,) or max(pixels.shape) > MAX_FRAME_SIDE:
        raise AdpError(
            f"{name} is {pixels.dtype} {pixels.shape}. Send RGB uint8 of shape (height, width, 3), "
            f"up to {MAX_FRAME_SIDE} pixels a side."
        )
    return pixels


def vector(name: str, value: object, length: int) -> Array:
    """An array, or a plain list."""
    if isinstance(value, list) and all(_is_number(item) for item in value):
        values = np.array(value, float)
    else:
        values = np.array(_array(name, value), float)
    if values.shape != (length,) or not np.isfinite(values).all():
        raise AdpError(f"{name} must be {length} finite numbers; it has shape {values.shape}.")
    return values


def _as_json_numpy(array: Array) -> dict[str, Any]:
    return {"__numpy__": base64.b64encode(array.tobytes()).decode(), "dtype": array.dtype.str, "shape": array.shape}


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) and abs(value) < MAX_NUMBER


def _is_side(value: object) -> bool:
    return type(value) is int and value > 0


def _quoted(value: object) -> str:
    return str(value)[:MAX_QUOTED_CHARACTERS]


def _object(name: str, text: bytes | str) -> dict[str, Any]:
    try:
        fields = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise AdpError(f"{name} is not JSON: {error}.") from error
    if not isinstance(fields, dict):
        raise AdpError(f"{name} must be a JSON object, with instruction and full_image.")
    return fields


def _array(name: str, value: object) -> Array:
    if value is None:
        raise AdpError(f"{name} is missing. Put it at the top level of the body.")
    if not isinstance(value, dict) or not isinstance(value.get("__numpy__"), str):
        raise AdpError(f"{name} must be a NumPy array of numbers. Call json_numpy.patch() before sending it.")
    dtype = value.get("dtype")
    if not isinstance(dtype, str) or not NUMBER_DTYPE.fullmatch(dtype):
        raise AdpError(f"{name} has dtype {_quoted(dtype)}. Send integers or floats.")
    shape = value.get("shape")
    if not isinstance(shape, list) or len(shape) > MAX_DIMENSIONS or not all(_is_side(side) for side in shape):
        raise AdpError(f"{name} has shape {_quoted(shape)}. Send up to {MAX_DIMENSIONS} whole numbers above 0.")
    try:
        data = base64.b64decode(value["__numpy__"], validate=True)
    except ValueError as error:
        raise AdpError(f"{name} does not hold base64: {error}.") from error
    if len(data) != math.prod(shape) * np.dtype(dtype).itemsize:
        raise AdpError(f"{name} has {len(data)} bytes, which does not fit dtype {dtype} and shape {_quoted(shape)}.")
    return np.frombuffer(data, dtype).reshape(shape)
