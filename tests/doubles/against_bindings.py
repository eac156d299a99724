"""Run where NVIDIA's real bindings can be imported. Prints each way in which the double differs from them."""

import inspect
import re
from enum import EnumMeta
from operator import attrgetter

import tensorrt_bindings as real

from kdedge import KdedgeError
from kdedge.edge.backends.gpu import Gpu
from tests.doubles.cuda import ORIN, make_driver
from tests.doubles.trt import LIFETIMES, make_tensorrt


def find(module, path):
    try:
        return attrgetter(path)(module)
    except AttributeError:
        return None


def overloads(function):
    """pybind11 keeps signatures in the docstring. Each is a list of (name, whether it has a default)."""
    for line in re.findall(r"^(?:\d+\. )?\w+\((self.*)\) ->", function.__doc__, re.M):
        yield [(part.split(":")[0], " = " in part) for part in re.split(r", (?=\w+: )", line)]


def accepts(signature, names):
    return [name for name, _ in signature[: len(names)]] == names and all(d for _, d in signature[len(names) :])


cuda = make_driver(**ORIN)
double = make_tensorrt(real.__version__, cuda)
paths = set(LIFETIMES)
for name, value in vars(double).items():
    if isinstance(value, type):
        members = value.__members__ if isinstance(value, EnumMeta) else vars(value)
        paths |= {f"{name}.{m}" for m in members if not m.startswith("_") or m == "__init__"}
    if not name.startswith("_") and name != "bench":
        paths.add(name)
for path in sorted(paths):
    ours, theirs = find(double, path), find(real, path)
    if (ours is None) != (theirs is None):
        print("only one has", path)
    elif inspect.isfunction(ours):
        if not any(accepts(signature, list(inspect.signature(ours).parameters)) for signature in overloads(theirs)):
            print("other parameters:", path, list(overloads(theirs)))
    elif isinstance(ours, property) != isinstance(theirs, property):
        print("only one is a property:", path)
    elif isinstance(type(ours), EnumMeta) and int(ours) != int(theirs):
        print("another value:", path)

# The logger derives from the real class, and a library that returns null gives an error with what it logged.
gpu = Gpu(real, cuda)
for part in ("Builder", "Runtime"):
    gpu.logger.log(real.Logger.ERROR, "no driver")
    try:
        gpu.start(part)
    except KdedgeError as error:
        print("refused:", error)
print("compared", len(paths))
