"""torch can multiply float8 on a CPU too, slowly. Only the checks for a GPU stand in the way."""

from contextlib import contextmanager
from unittest import mock

from adp_ros.policy.precision import PRECISIONS


@contextmanager
def allow_float8_on_cpu():
    with (
        mock.patch("adp_ros.policy.precision.available", lambda _: PRECISIONS.values()),
        mock.patch("torchao.quantization.quant_api._check_hardware_support", lambda _: None),
    ):
        yield
