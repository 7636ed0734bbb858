"""A node that reuses a private name of rclpy's fails only once it spins, and obscurely."""

import ast
import inspect

from common import ROOT
from rclpy.node import Node


def assigned_fields(source):
    attributes = (node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Attribute))
    return {node.attr for node in attributes if isinstance(node.ctx, ast.Store) and ast.unparse(node.value) == "self"}


def test_no_node_overwrites_a_field_of_rclpy():
    taken = assigned_fields(inspect.getsource(Node)) | set(dir(Node))
    assert "_clients" in taken
    for path in [*ROOT.glob("adp_ros/nodes/*.py"), ROOT / "adp_ros/ros/node.py"]:
        assert assigned_fields(path.read_text()) & taken == set(), path
