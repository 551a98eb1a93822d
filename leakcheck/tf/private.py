"""Every private name of TensorFlow and Keras that leakcheck relies on.

The rows in known_holders.py name more, but as data: a row that matches nothing is skipped. The C++ symbols of the
exact reader are in csrc/device, which steps aside if one is missing.
"""

import functools
import sys
from typing import Any

from leakcheck.heap import safe_read
from leakcheck.heap.collector import UnmeasurableError
from leakcheck.heap.signals import reraise_from_handler

_TF = "tensorflow.python"

NAMES = {
    "Tensor": f"{_TF}.framework.tensor.Tensor",
    "EagerTensor": f"{_TF}.framework.ops.EagerTensor",
    "Variable": f"{_TF}.ops.variables.Variable",
    "Graph": f"{_TF}.framework.ops.Graph",
    "TensorShape": f"{_TF}.framework.tensor_shape.TensorShape",
    "Dimension": f"{_TF}.framework.tensor_shape.Dimension",
    "Function": f"{_TF}.eager.polymorphic_function.polymorphic_function.Function",
    "ConcreteFunction": f"{_TF}.eager.polymorphic_function.concrete_function.ConcreteFunction",
    "AtomicFunction": f"{_TF}.eager.polymorphic_function.atomic_function.AtomicFunction",
    "Module": f"{_TF}.module.module.Module",
    "Dataset": f"{_TF}.data.ops.dataset_ops.DatasetV2",
    "Iterator": f"{_TF}.data.ops.iterator_ops.IteratorBase",
    "CompositeTensor": f"{_TF}.framework.composite_tensor.CompositeTensor",
    "Session": f"{_TF}.client.session.BaseSession",
    "GradientTape": f"{_TF}.eager.backprop.GradientTape",
    "DeviceScope": f"{_TF}.eager.context._EagerDeviceContext",
    "context": f"{_TF}.eager.context.context",
    "context_safe": f"{_TF}.eager.context.context_safe",
    "eager_mode": f"{_TF}.eager.context.eager_mode",
    "execution_mode": f"{_TF}.eager.context.execution_mode",
    "quick_execute": f"{_TF}.eager.execute.quick_execute",
    "eager_extension": f"{_TF}._pywrap_tfe.__file__",
    "executing_eagerly": f"{_TF}.eager.context.executing_eagerly",
    "graph_stack": f"{_TF}.framework.ops._default_graph_stack",
    "session_stack": f"{_TF}.framework.stack._default_session_stack",
    "session_counter": f"{_TF}.client.session._python_session_create_counter",
    "functions_run_eagerly": f"{_TF}.eager.polymorphic_function.eager_function_run.functions_run_eagerly",
    "uid": f"{_TF}.framework.ops.uid",
    "push_tape": f"{_TF}.eager.tape.push_tape",
    "pop_tape": f"{_TF}.eager.tape.pop_tape",
    "could_record": f"{_TF}.eager.record.could_possibly_record",
    "should_record": f"{_TF}.eager.record.should_record_backprop",
    "set_tensor_profiler": f"{_TF}.pywrap_tfe.TFE_Py_SetEagerTensorProfiler",
}
"""Module-level names, for `need`."""

KERAS_TYPES = {
    "variable": (
        "keras.src.backend.common.variables.Variable",
        "keras.src.backend.common.variables.KerasVariable",
    ),
    "layer": ("keras.src.layers.layer.Layer",),
    "optimizer": ("keras.src.optimizers.base_optimizer.BaseOptimizer",),
    "metric": ("keras.src.metrics.metric.Metric",),
}
"""Keras 3 classes, under each name that they have had. Those of tf_keras derive from TensorFlow's."""

# For speed alone, so they are skipped where missing: a module, and a symbol of TensorFlow's library.
KERNELS = f"{_TF}.framework.kernels"
REGISTER_XLA_KERNELS = "_ZN10tensorflow13XlaOpRegistry26RegisterCompilationKernelsEv"

OTHER_FRAMEWORKS = {"jax": "JAX", "torch": "PyTorch"}

DATA_BUFFERS = (f"{_TF}.data.ops.cache_op.CacheDataset", f"{_TF}.data.ops.shuffle_op._ShuffleDataset")

KERAS_CONFIG = "keras.src.backend.config"
KERAS_STATE = "keras.src.backend.common.global_state"
TF_KERAS_BACKEND = "tf_keras.src.backend"
TF_KERAS_POLICY = "tf_keras.src.mixed_precision.policy"

# Private attributes of instances, for `read` and `setattr`.
CLEAR_CACHES = "_clear_caches"  # Context
PHYSICAL_DEVICES = "_physical_devices"  # Context
PLUGGABLE_DEVICES = "_pluggable_devices"  # Context
CONTEXT_HANDLE = "_context_handle"  # Context
CONTEXT_ID = "_id"  # Context
CONTEXT_STARTED = "_initialized"  # Context
RESET_PEAK = "reset_memory_stats"  # Context
CLEAR_KERNELS = ("clear_kernel_cache", "_set_global_seed")  # Context
CALL_FUNCTION = "call_function"  # Context
DATASET_HANDLE = "_variant_tensor_attr"  # Dataset
SHUFFLE_SIZE = "_buffer_size"  # _ShuffleDataset
SET_MEMORY_GROWTH = "set_memory_growth"  # Context
SET_DEVICE = "_set_device"  # Context
SCOPE_ENTRIES = "_stack"  # DeviceScope
GLOBAL_GRAPH = "_global_default_graph"  # graph_stack
GRAPH_KEY = "_graph_key"  # Graph
FUNCTION_GRAPH = "_cached_graph"
GRAPH_COLLECTIONS = "_collections"  # Graph
GRAPH_STRATEGIES = "_distribution_strategy_stack"  # Graph
GRAPH_CREATORS = ("_variable_creator_stack", "_resource_creator_stack")  # Graph
VARIABLE_SCOPE_KEY = ("__varscope",)  # the collection that holds a graph's current variable scope
TENSOR_SHAPE = "_shape_tuple"  # EagerTensor
SYMBOLIC_SHAPE = "_shape"  # SymbolicTensor
TENSOR_SERIAL = "_id"  # EagerTensor
TENSOR_VIEW = "_numpy_internal"  # EagerTensor
TENSOR_HIDDEN = ("_tensor_shape", "_handle_data")  # EagerTensor; 2.16 hides them from the collector
VARIABLE_HANDLE = "_handle"  # ResourceVariable
VARIABLE_COMPONENTS = "_values"  # DistributedVariable
FUNCTION_CACHE = "_function_cache"  # Function
CACHED_TRACES = "_primary"  # FunctionCache
NATIVE_TAPE = "_tape"  # GradientTape
TAPE_RECORDING = "_recording"  # GradientTape
KERAS_NODES = ("._inbound_nodes", "._outbound_nodes")  # Layer, as edges of a chain
KERAS_VALUE = "_value"  # keras.Variable
CUSTOM_GRADIENT = "grad_fn"  # a closure variable of what tf.custom_gradient registers
AUTOGRAPH_DONE = "autograph_info__"  # any function: AutoGraph leaves one that has it as it is
KERAS_BACKEND = "_BACKEND"  # KERAS_CONFIG
KERAS_TRACKER = "GLOBAL_STATE_TRACKER"  # KERAS_STATE
TF_KERAS_GLOBAL_POLICY = "_global_policy"  # TF_KERAS_POLICY
TF_KERAS_LOCALS = ("_GRAPH", "_SESSION", "_DUMMY_EAGER_GRAPH")  # TF_KERAS_BACKEND: thread-local objects
TF_KERAS_SESSION = "_SESSION"  # TF_KERAS_BACKEND
TF_KERAS_COUNTERS = "PER_GRAPH_OBJECT_NAME_UIDS"  # TF_KERAS_BACKEND
TF_KERAS_TABLES = (TF_KERAS_COUNTERS, "OBSERVED_NAMES", "_GRAPH_LEARNING_PHASES")  # TF_KERAS_BACKEND


_LATE_MODULE = f"{_TF}.eager.backprop"


def is_loaded() -> bool:
    """Whether the program has imported TensorFlow. A check never does: that would fix its settings too early."""
    return _LATE_MODULE in sys.modules and sys.modules.get("tensorflow") is not None


def _missing(name: str) -> UnmeasurableError:
    version = getattr(sys.modules.get("tensorflow"), "__version__", "?")
    return UnmeasurableError(
        f"TensorFlow {version} has no {name}, which leakcheck relies on; "
        "upgrade leakcheck, or use a TensorFlow from 2.16 to 2.22"
    )


@functools.cache
def need(name: str) -> Any:
    """Return an entry of NAMES. TensorFlow must be loaded."""
    found = safe_read.loaded(NAMES[name])
    if found is safe_read.MISSING:
        raise _missing(NAMES[name])
    return found


def read(owner: object, name: str) -> Any:
    """Return one of the private attributes above."""
    try:
        return getattr(owner, name)
    except AttributeError as error:
        reraise_from_handler(error)
        raise _missing(f"{safe_read.type_name(owner)}.{name}") from None


def existing_context() -> Any:
    """Return the eager context, or None if the program has not made one. Asking never makes it."""
    return need("context_safe")() if is_loaded() else None
