"""Real message packages for those that rclpy's wheels lack, made by rosidl's generators from the fields that we use."""

import hashlib
import importlib.util
import json
import subprocess
import sys
import sysconfig
from pathlib import Path

import numpy as np

PREFIX = Path(sys.prefix)
DEFINITIONS = {
    "tf2_msgs": {"msg/TFMessage": "geometry_msgs/TransformStamped[] transforms"},
    "moveit_msgs": {
        "msg/ServoStatus": "int8 code\nstring message",
        "srv/ServoCommandType": "int8 command_type\n---\nbool success",
    },
    "control_msgs": {
        "msg/GripperCommand": "float64 position\nfloat64 max_effort",
        "action/GripperCommand": "GripperCommand command\n---\nbool stalled\n---\nbool stalled",
        "action/ParallelGripperCommand": "sensor_msgs/JointState command\n---\nbool stalled\n---\nbool stalled",
    },
}
USED = ["builtin_interfaces", *(f"{name}_msgs" for name in ("std", "geometry", "sensor", "service", "action"))]
USED.append("unique_identifier_msgs")
SUPPORTS = ["rosidl_typesupport_fastrtps_c", "rosidl_typesupport_introspection_c"]
RUNTIME = ["fastcdr", "rcutils", "rosidl_runtime_c", "rosidl_typesupport_c", "rosidl_typesupport_fastrtps_cpp"]


def provide(cache):
    """A folder for Python's path. It is built once, and a ROS install's own packages are left out."""
    folder = cache / hashlib.sha256(Path(__file__).read_bytes() + sys.prefix.encode()).hexdigest()[:12]
    for package in DEFINITIONS:
        if not importlib.util.find_spec(package) and not (folder / package / "built").exists():
            subprocess.run([sys.executable, __file__, package, folder / package], check=True, stdout=subprocess.PIPE)
    return folder


def generate(package, out):
    import rosidl_generator_c
    import rosidl_typesupport_c
    import rosidl_typesupport_fastrtps_c
    import rosidl_typesupport_introspection_c
    from rosidl_adapter import convert_to_idl
    from rosidl_generator_py.generate_py_impl import generate_py
    from rosidl_generator_type_description import generate_type_hash

    def arguments(generator):
        values = {
            "package_name": package,
            "output_dir": str(out),
            "template_dir": str(PREFIX / "share" / generator / "resource"),
            "idl_tuples": [f"{out}:{name}.idl" for name in names],
            "type_description_tuples": [f"{name}.idl:{out / name}.json" for name in names],
            "include_paths": [f"{used}:{PREFIX / 'share' / used}" for used in USED],
            "target_dependencies": [],
        }
        (out / "arguments.json").write_text(json.dumps(values))
        return out / "arguments.json"

    names = DEFINITIONS[package]
    for name, fields in names.items():
        source = Path(f"{name}.{name.partition('/')[0]}")
        (out / source).parent.mkdir(parents=True, exist_ok=True)
        (out / source).write_text(fields + "\n")
        convert_to_idl(out, package, source, out)
    generate_type_hash(arguments("rosidl_generator_type_description"))
    rosidl_generator_c.generate_c(arguments("rosidl_generator_c"))
    for path in out.glob("*/detail/*__type_support.c"):  # a later generator uses the same names
        path.rename(path.with_name(f"{path.stem}_events.c"))
    rosidl_typesupport_c.generate_c(arguments("rosidl_typesupport_c"), SUPPORTS)
    rosidl_typesupport_fastrtps_c.generate_typesupport_fastrtps_c(arguments(SUPPORTS[0]))
    rosidl_typesupport_introspection_c.generate_c(arguments(SUPPORTS[1]))
    generate_py(arguments("rosidl_generator_py"), ["rosidl_typesupport_c"])
    for generator in ("rosidl_generator_c", *SUPPORTS):
        header = f"{generator}__visibility_control.h"
        text = (PREFIX / "share" / generator / "resource" / f"{header}.in").read_text()
        text = text.replace("@PROJECT_NAME@", package).replace("@PROJECT_NAME_UPPER@", package.upper())
        (out / "msg" / header).write_text(text)
    (out / "__init__.py").touch()


def compile_package(package, out):
    """Into one library. rmw opens each type support by name, so those names are links that load with the module."""
    includes = [out.parent, sysconfig.get_path("include"), np.get_include(), PREFIX / "include"]
    includes += [path for path in (PREFIX / "include").iterdir() if path.name.endswith(("_msgs", "_interfaces"))]
    includes += [*PREFIX.glob("include/rosidl_*"), PREFIX / "include/rcutils", PREFIX / "include/rmw"]
    kinds = ("rosidl_generator_c", "rosidl_generator_py", "rosidl_typesupport_c", *SUPPORTS)
    libraries = [f"-l{used}__{kind}" for used in USED for kind in kinds] + [f"-l{name}" for name in RUNTIME + SUPPORTS]
    flags = ["-shared", "-fPIC", "-w", f"-L{PREFIX / 'lib'}", f"-Wl,-rpath,{PREFIX / 'lib'}:$ORIGIN"]
    sources = [*out.glob("**/*.c"), *out.glob("**/*.cpp")]
    command = ["cc", *flags, *(f"-I{path}" for path in includes), *sources, *libraries, "-lstdc++"]
    subprocess.run([*command, "-o", out / "whole.so"], check=True)
    links = [f"lib{package}__{support}.so" for support in SUPPORTS]
    for link in links:
        (out / link).unlink(missing_ok=True)
        (out / link).symlink_to("whole.so")
    needed = ["-Wl,--no-as-needed", f"-L{out}", *(f"-l:{link}" for link in links)]
    subprocess.run(["cc", *flags, *needed, "-o", out / f"{package}_s__rosidl_typesupport_c.so"], check=True)
    (out / "built").touch()


if __name__ == "__main__":
    generate(sys.argv[1], Path(sys.argv[2]))
    compile_package(sys.argv[1], Path(sys.argv[2]))
