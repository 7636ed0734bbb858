"""The bodies of OFT's `/act`: JSON, with arrays as json-numpy writes them. Only plain numbers are ever decoded."""

import json
import re
from contextlib import suppress
from typing import Any

import numpy as np
import pybase64
from pydantic_core import from_json

from adp_ros.control.poses import Array
from adp_ros.errors import AdpError
from adp_ros.jpeg import MAX_FRAME_SIDE

NUMBER_KINDS = "biuf"  # of NumPy's types: booleans, integers and floats
PLAIN_DTYPE = re.compile(r"[<>|=]?\w{1,12}")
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
    is_rgb = pixels.dtype == np.uint8 and pixels.shape[2:] == (3,)
    if not is_rgb or not pixels.size or max(pixels.shape) > MAX_FRAME_SIDE:
        raise AdpError(
            f"{name} is {pixels.dtype} {pixels.shape}. Send RGB uint8 of shape (height, width, 3), "
            f"up to {MAX_FRAME_SIDE} pixels a side."
        )
    return pixels


def vector(name: str, value: object, length: int) -> Array:
    """An array or a list, which may be wrapped as a batch of one."""
    while isinstance(value, list) and len(value) == 1 and isinstance(value[0], list | dict):
        value = value[0]
    if isinstance(value, list) and len(value) != length:
        raise AdpError(f"{name} must be {length} numbers; it has {len(value)} items.")
    values = np.array([_number(name, item) for item in value]) if isinstance(value, list) else _array(name, value)
    if values.shape[-1:] != (length,) or values.size != length:
        raise AdpError(f"{name} must be {length} numbers; it has shape {values.shape}.")
    if not np.isfinite(values).all():
        raise AdpError(f"{name} must be finite; it is {values.tolist()}. Check the robot's sensors.")
    return values.reshape(length).astype(float)


def _as_json_numpy(array: Array) -> dict[str, Any]:
    return {"__numpy__": pybase64.b64encode_as_string(array.tobytes()), "dtype": array.dtype.str, "shape": array.shape}


def _number(name: str, value: object) -> float:
    if isinstance(value, dict) and value.get("shape") == []:  # a NumPy scalar, as in `list(state)`
        value = _array(name, value).item()
    if not isinstance(value, int | float) or not abs(value) < MAX_NUMBER:
        raise AdpError(f"{name} holds {_quoted(value)}, which is not a finite number.")
    return float(value)


def _quoted(value: object) -> str:
    return str(value)[:MAX_QUOTED_CHARACTERS]


def _object(name: str, text: bytes | str) -> dict[str, Any]:
    try:
        if isinstance(text, bytes):  # Like `json`, which is five times slower, we take a BOM and UTF-16.
            text = text.decode(json.detect_encoding(text))
        fields = from_json(text, cache_strings=False)
    except ValueError as error:
        raise AdpError(f"{name} is not JSON: {error}.") from error
    if not isinstance(fields, dict):
        raise AdpError(f"{name} must be a JSON object, with instruction and full_image.")
    return fields


def _number_dtype(name: str, text: object) -> np.dtype[Any]:
    if isinstance(text, str) and PLAIN_DTYPE.fullmatch(text):
        with suppress(TypeError, ValueError):
            if np.dtype(text).kind in NUMBER_KINDS:
                return np.dtype(text)
    raise AdpError(f"{name} has dtype {_quoted(text)}. Send integers or floats.")


def _array(name: str, value: object) -> Array:
    if value is None:
        raise AdpError(f"{name} is missing. Put it at the top level of the body.")
    if not isinstance(value, dict) or not isinstance(value.get("__numpy__"), str):
        raise AdpError(f"{name} must be a NumPy array of numbers. Call json_numpy.patch() before sending it.")
    dtype = _number_dtype(name, value.get("dtype"))
    try:
        data = pybase64.b64decode(value["__numpy__"])  # It skips line breaks, as json-numpy does.
    except ValueError as error:
        raise AdpError(f"{name} does not hold base64: {error}.") from error
    shape = value.get("shape", "missing")
    try:
        return np.frombuffer(data, dtype).reshape(shape)
    except (TypeError, ValueError, OverflowError) as error:
        problem = f"{name} has {len(data)} bytes, which does not fit dtype {dtype} and shape {_quoted(shape)}."
        raise AdpError(problem) from error
