"""`tensorrt` of any version from 8.0. It has only what that version has, and computes through the caller's buffers.

`trt.bench` is not TensorRT's: a test reads what was built there, and sets faults.
"""

import ctypes
import json
import time
from enum import Enum, IntEnum
from types import ModuleType, SimpleNamespace

import numpy as np

# The names that not every version has: the first version with it, and the first without.
LIFETIMES = {
    "MemoryPoolType": ((8, 4), None),
    "IBuilderConfig.set_memory_pool_limit": ((8, 4), None),
    "IBuilderConfig.max_workspace_size": (None, (10, 0)),
    "BuilderFlag.FP16": (None, (11, 0)),
    "BuilderFlag.INT8": (None, (11, 0)),
    "Builder.platform_has_fast_fp16": (None, (11, 0)),
    "Builder.platform_has_fast_int8": (None, (11, 0)),
    "NetworkDefinitionCreationFlag.EXPLICIT_BATCH": (None, (11, 0)),
    "NetworkDefinitionCreationFlag.STRONGLY_TYPED": ((10, 0), None),
    **{"TacticSource." + name: (None, (11, 0)) for name in ("CUBLAS", "CUBLAS_LT", "CUDNN")},
    "TacticSource.JIT_CONVOLUTIONS": ((8, 5), None),
    "IExecutionContext.execute_async_v2": (None, (10, 0)),
    "IExecutionContext.execute_async_v3": ((8, 5), None),
    "IExecutionContext.set_tensor_address": ((8, 5), None),
    **{
        "ICudaEngine." + name: (None, (10, 0))
        for name in "num_bindings get_binding_name get_binding_shape get_binding_dtype".split()
    },
    **{
        "ICudaEngine." + name: ((8, 5), None)
        for name in "num_io_tensors get_tensor_name get_tensor_shape get_tensor_dtype".split()
    },
}


def onnx_network(graph):
    """Each tensor's shape, the input's first, and the function from the input to a list of outputs."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    options.add_session_config_entry("session.x64quantprecision", "1")
    session = onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
    tensors = [(each.name, each.shape) for each in session.get_inputs() + session.get_outputs()]
    return tensors, lambda pixels: session.run(None, {tensors[0][0]: pixels})


def unbuildable_depthwise(graph):
    """Whether an INT8 depthwise convolution is followed by anything but a ReLU and a Q."""
    import onnx

    nodes = onnx.load_from_string(graph).graph.node
    kinds = {node.output[0]: node.op_type for node in nodes}

    def after(sources):
        return [node for node in nodes if any(source.output[0] in node.input for source in sources)]

    return any(
        [each.op_type for each in after([node]) + after(after([node]))] != ["Relu", "QuantizeLinear"]
        for node in nodes
        if any(each.name == "group" and each.i > 1 for each in node.attribute)
        and kinds.get(node.input[1]) == "DequantizeLinear"
    )


def make_tensorrt(release, cuda, network=onnx_network):
    trt = ModuleType("tensorrt")
    trt.__version__ = release
    version = tuple(int(part) for part in release.split(".")[:2])
    trt.bench = bench = SimpleNamespace(
        builds=[], delay={}, distort={}, launches=True, parse_error=None, building=lambda: None
    )
    bench.launch_seconds, bench.capturable, bench.needs_cudnn = 0, True, False

    def has(name):
        first, gone = LIFETIMES.get(name, (None, None))
        return (first is None or version >= first) and (gone is None or version < gone)

    def enum(name, **members):
        setattr(trt, name, Enum(name, {key: value for key, value in members.items() if has(name + "." + key)}))
        getattr(trt, name).__int__ = lambda self: self.value

    def public(kind):
        for name in [name for name in vars(kind) if not has(kind.__name__ + "." + name)]:
            delattr(kind, name)
        setattr(trt, kind.__name__, kind)
        return kind

    def sm():
        return cuda.Device(0).compute_capability()

    def fail(logger, message):
        logger.log(Logger.ERROR, message)

    def on_gpu():
        assert cuda.Context.get_current(), "TensorRT was called with no CUDA context current"

    enum("BuilderFlag", FP16=0, INT8=1, TF32=6 if version >= (10, 0) else 7)
    enum("NetworkDefinitionCreationFlag", EXPLICIT_BATCH=0, STRONGLY_TYPED=int(version < (11, 0)))
    enum("TacticSource", CUBLAS=0, CUBLAS_LT=1, CUDNN=2, JIT_CONVOLUTIONS=4 if version < (11, 0) else 1)
    enum("DataType", FLOAT=0)
    trt.float32 = trt.DataType.FLOAT
    if has("MemoryPoolType"):
        enum("MemoryPoolType", WORKSPACE=0)

    @public
    class ILogger:
        def log(self, severity, msg):
            raise NotImplementedError

    @public
    class Logger(ILogger):
        ERROR, WARNING, VERBOSE = IntEnum("Severity", [("ERROR", 1), ("WARNING", 2), ("VERBOSE", 4)])

    @public
    class ITimingCache:
        def serialize(self):
            return memoryview(self._content)

    @public
    class IBuilderConfig:
        __slots__ = (
            "_flags",
            "_workspace",
            "_cache",
            "_tactics",
        )  # so an attribute that this version lacks is an error

        max_workspace_size = property(
            lambda self: self._workspace, lambda self, size: setattr(self, "_workspace", size)
        )

        def set_memory_pool_limit(self, pool, pool_size):
            assert pool is trt.MemoryPoolType.WORKSPACE
            self._workspace = pool_size

        def set_flag(self, flag):
            self._flags.add(trt.BuilderFlag(flag).name)

        def clear_flag(self, flag):
            self._flags.discard(trt.BuilderFlag(flag).name)

        def get_tactic_sources(self):
            return self._tactics

        def set_tactic_sources(self, tactic_sources):
            self._tactics = tactic_sources
            return True

        def create_timing_cache(self, serialized_timing_cache):
            cache = ITimingCache()
            cache._content = bytes(serialized_timing_cache)
            return cache if set(cache._content) <= set(b"t") else None

        def set_timing_cache(self, cache, ignore_mismatch):
            self._cache = cache
            return isinstance(cache, ITimingCache)

    @public
    class OnnxParser:
        def __init__(self, network, logger):
            self._network, self._errors = network, []

        num_errors = property(lambda self: len(self._errors))

        def get_error(self, index):
            return self._errors[index]

        def parse(self, model):
            if version < (10, 0) and not self._network.flags & 1:
                self._errors.append("the parser needs a network with the EXPLICIT_BATCH flag")
            if version < (8, 4) and b'"\tHardSwish' in model:  # as a node's op_type
                self._errors.append("no importer for HardSwish")
            if version < (9, 0) and b"QuantizeLinear" in model and b"graph_input_cast" in model:
                self._errors.append("the scales of Q and DQ must be float")
            if version < (9, 0) and b'"\x04Clip' in model and b"graph_input_cast" in model:
                self._errors.append("Clip's bounds would be read as float32")  # the real parser does not notice
            self._errors += [bench.parse_error] if bench.parse_error else []
            self._network.graph = None if self._errors else model
            return not self._errors

    @public
    class Builder:
        def __init__(self, logger):
            assert isinstance(logger, ILogger)
            on_gpu()
            self._logger = logger

        platform_has_fast_fp16 = property(lambda self: sm() >= (5, 3))
        platform_has_fast_int8 = property(lambda self: sm() >= (6, 1) and sm() != (6, 2))

        def create_network(self, flags=0):
            return SimpleNamespace(flags=flags, graph=None)

        def create_builder_config(self):
            config = IBuilderConfig()
            config._flags, config._workspace, config._cache = {"TF32"}, None, None
            sources = [each for each in trt.TacticSource if version < (10, 0) or not each.name.startswith("CU")]
            config._tactics = sum(1 << int(each) for each in sources)
            return config

        def build_serialized_network(self, network, config):
            on_gpu()
            self._logger.log(Logger.VERBOSE, "trying kernels")
            bench.building()
            quantised, half = b"QuantizeLinear" in network.graph, b"graph_input_cast" in network.graph
            if quantised and has("BuilderFlag.INT8") and "INT8" not in config._flags:
                return fail(self._logger, "the network has Q/DQ layers, but INT8 is not set")
            if quantised and sm() < (6, 1):
                return fail(self._logger, "Error Code 9: Q/DQ layers need INT8 hardware")
            if quantised and (8, 5) <= version <= (8, 6) and unbuildable_depthwise(network.graph):
                return fail(self._logger, "Error Code 10: Could not find any implementation for a depthwise node")
            tactics = {each.name for each in trt.TacticSource if config._tactics >> int(each) & 1}
            if bench.needs_cudnn and "CUDNN" not in tactics:
                return fail(self._logger, "Error Code 10: Could not find any implementation for a node")
            precision = "int8" if quantised else "fp16" if half or "FP16" in config._flags else "fp32"
            cached = bool(config._cache and config._cache._content)
            if config._cache:
                config._cache._content += b"t"
            facts = {"flags": config._flags, "workspace": config._workspace, "cached": cached, "half_graph": half}
            bench.builds.append(SimpleNamespace(precision=precision, tactics=tactics, **facts))
            return memoryview(
                json.dumps([release, sm(), precision, len(bench.builds)]).encode() + b"\n" + network.graph
            )

    @public
    class Runtime:
        def __init__(self, logger):
            assert isinstance(logger, ILogger)
            self._logger = logger

        def deserialize_cuda_engine(self, serialized_engine):
            on_gpu()
            header, _, graph = serialized_engine.partition(b"\n")
            if not header.startswith(json.dumps([release, sm()])[:-1].encode()):
                return fail(self._logger, "the plan is for another version or device")
            engine = ICudaEngine()
            engine._logger, engine._precision = self._logger, json.loads(header.decode())[2]
            tensors, engine._compute = network(graph)
            engine._tensors = tensors[::-1]  # nothing promises that the input comes first
            return engine

    @public
    class ICudaEngine:
        num_bindings = num_io_tensors = property(lambda self: len(self._tensors))

        def get_binding_name(self, index):
            return self._tensors[index][0]

        def get_binding_shape(self, index):
            return self._tensors[index][1]

        def get_binding_dtype(self, index):
            return trt.float32

        def get_tensor_name(self, index):
            return self._tensors[index][0]

        def get_tensor_shape(self, name):
            return dict(self._tensors)[name]

        def get_tensor_dtype(self, name):
            return trt.float32

        def create_execution_context(self):
            on_gpu()
            context = IExecutionContext()
            context._engine, context._addresses = self, {}
            return context

    @public
    class IExecutionContext:
        def set_tensor_address(self, name, memory):
            self._addresses[name] = memory
            return name in dict(self._engine._tensors)

        def execute_async_v2(self, bindings, stream_handle):
            return launch(self._engine, bindings, stream_handle)

        def execute_async_v3(self, stream_handle):
            return launch(self._engine, [self._addresses[name] for name, _ in self._engine._tensors], stream_handle)

    def launch(engine, addresses, stream):
        on_gpu()
        assert all(type(number) is int for number in [*addresses, stream])
        if not bench.launches:
            return bool(fail(engine._logger, "the launch failed"))

        def run():
            pixels = np.empty(engine._tensors[-1][1], np.float32)
            cuda.memcpy_dtoh(pixels, addresses[-1])
            time.sleep(bench.delay.get(engine._precision, 0))
            for values, (name, _), address in zip(engine._compute(pixels), engine._tensors[-2::-1], addresses[-2::-1]):
                fault = bench.distort.get(engine._precision if name == "logits" else name, 0)
                cuda.memcpy_htod(address, (values + fault).astype(np.float32))

        if hasattr(cuda, "streams"):
            time.sleep(bench.launch_seconds)  # what the host spends on each kernel, and a CUDA graph saves
            stream = cuda.streams[stream]
            if stream.captured is not None and not bench.capturable:
                stream.invalidated = True
                return bool(fail(engine._logger, "operation not permitted when stream is capturing"))
            (stream.queue if stream.captured is None else stream.captured).append(run)
        else:  # real PyCUDA
            try:
                cuda.Context.synchronize()
            except cuda.Error as error:  # as it does while the stream is captured
                return bool(fail(engine._logger, str(error)))
            run()
            cuda.Context.synchronize()
        return True

    return trt


def modules(release, cuda, **options):
    """What to put in `sys.modules`. The driver's library is replaced too, as a real one would get false handles."""
    setattr(ctypes.cdll, "libcuda.so.1", cuda.library)
    package = ModuleType("pycuda")
    package.driver, package.VERSION_TEXT = cuda, "2020.1"
    return {"tensorrt": make_tensorrt(release, cuda, **options), "pycuda": package, "pycuda.driver": cuda}
