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

NUMBERS = re.compile(r"[<>|=]?(f[248]|[iu][1248])")


def read_body(body: bytes) -> tuple[dict[str, Any], bool]:
    """Its fields, and whether it was wrapped in `encoded`."""
    fields = _object("The body", body)
    if "encoded" not in fields:
        return fields, False
    if len(fields) > 1 or not isinstance(fields["encoded"], str):
        raise AdpError("encoded must be the body's only key, and hold the JSON text of the usual body.")
    return _object("encoded", fields["encoded"]), True


def write_actions(actions: Array, encoded: bool) -> str:
    rows = [
        {"__numpy__": base64.b64encode(row.tobytes()).decode(), "dtype": row.dtype.str, "shape": row.shape}
        for row in actions
    ]
    return json.dumps(json.dumps(rows) if encoded else rows)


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
    plain = isinstance(value, list) and all(type(item) in (int, float) and abs(item) < 1e300 for item in value)
    values = np.array(value if plain else _array(name, value), float)
    if values.shape != (length,) or not np.isfinite(values).all():
        raise AdpError(f"{name} must be {length} finite numbers; it has shape {values.shape}.")
    return values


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
    dtype, shape = value.get("dtype"), value.get("shape")
    if not isinstance(dtype, str) or not NUMBERS.fullmatch(dtype):
        raise AdpError(f"{name} has dtype {str(dtype)[:40]}. Send integers or floats.")
    if not isinstance(shape, list) or len(shape) > 4 or not all(type(side) is int and side > 0 for side in shape):
        raise AdpError(f"{name} has shape {str(shape)[:40]}. Send up to 4 whole numbers above 0.")
    try:
        data = base64.b64decode(value["__numpy__"], validate=True)
    except ValueError as error:
        raise AdpError(f"{name} does not hold base64: {error}.") from error
    if len(data) != math.prod(shape) * np.dtype(dtype).itemsize:
        raise AdpError(f"{name} has {len(data)} bytes, which does not fit dtype {dtype} and shape {str(shape)[:40]}.")
    return np.frombuffer(data, dtype).reshape(shape)
