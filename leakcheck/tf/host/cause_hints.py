"""The way out of each native cause. tests/tf/test_native_causes.py follows each, and measures that the growth stops."""

import re

NEW_NAMES = (
    "TensorFlow caches a kernel for each new variable name, and Keras numbers the names of new layers, optimizers "
    "and metrics. Give them fixed names with name=, or call keras.backend.clear_session() between models."
)
SEEDED_RANDOM = (
    "After tf.random.set_seed, each eager random op gets a new seed and so a new cached kernel. Draw from a "
    "tf.random.Generator, use the tf.random.stateless_* ops, or draw inside one tf.function."
)
NEW_DATASET_SHAPES = (
    "TensorFlow caches the kernels of a tf.data pipeline for each new shape, and Keras's fit, evaluate and predict "
    "build a pipeline on each call. Pad the inputs to a few shapes, or call predict_on_batch in place of predict."
)
NEW_RESOURCES = (
    "Each new queue or other named resource gets a cached kernel of its own. Make one, and use it again."
)
NEW_FUNCTIONS = (
    "TensorFlow keeps each trace of a tf.function, and its kernel, as long as the function lives. Make the function "
    "once, and give it an input_signature so that it is traced once."
)
NEW_ATTRIBUTES = (
    "TensorFlow caches a kernel for each new value of an op's attribute, such as the alpha of leaky_relu. Keep to a "
    "few values, or compute the result with ops that take the value as a tensor."
)
ANY_KERNEL = (
    "TensorFlow caches a kernel for each new variable name, each new shape of a tf.data pipeline and, after "
    "tf.random.set_seed, each eager random op. Use fixed names and shapes, and draw numbers inside a tf.function."
)
XLA = (
    "XLA keeps what it compiles for each new function and each new shape, and never evicts. Use one model or "
    "function again and pad its inputs to a few shapes, or pass jit_compile=False."
)
ONEDNN = (
    "oneDNN caches a primitive for each new shape, on each thread. Pad the inputs to a few shapes, or set "
    "TF_ENABLE_ONEDNN_OPTS=0 before TensorFlow is imported."
)
TABLES = (
    "A lookup table stays in TensorFlow's resource manager after its Python object is gone. Make it once, or pass "
    "experimental_is_anonymous=True. For one in a loaded model or a Keras layer, call "
    "tf.raw_ops.DestroyResourceOp(resource=table.resource_handle) when you are done with it. After a layer, call "
    "keras.backend.clear_session() too, which frees the table's kernel."
)
POOL = (
    "TensorFlow's CPU allocator keeps the most memory that its tensors ever needed at once. To have it given back, "
    "set TF_ENABLE_ONEDNN_OPTS=0 before TensorFlow is imported, and leave TF_CPU_ALLOCATOR_USE_BFC unset."
)
DRIP = "TensorFlow keeps a few hundred bytes for each iterator and function that it has run. There is nothing to mend."
START_UP = (
    "TensorFlow fills its tables of ops and kernels once, when the first op runs. There is nothing to mend."
)
GRAPH = "This belongs to graphs, traced functions or sessions. Build them once, or let go of the ones that are done."
TENSOR = "This belongs to tensors or variables. Let go of the ones that are no longer needed."
PYTHON = "This belongs to Python objects. Let go of the ones that are no longer needed."
EXTENSION_OBJECTS = (
    "This extension made these Python objects. If no Python object holds them, it is missing a Py_DECREF."
)
NATIVE = (
    "This function allocated memory that was not freed. Close or free what it returns when you are done with it. "
    "If there is no way to, the leak is in that library."
)

# By the name of the op's Python wrapper. The first match counts.
_KERNELS = (
    (re.compile(r"var_handle_op"), NEW_NAMES),
    (re.compile(r"hash_table"), TABLES),
    (re.compile(r"dataset|iterator|optional"), NEW_DATASET_SHAPES),
    (re.compile(r"queue|accumulator|mutex|barrier|summary_writer"), NEW_RESOURCES),
    (
        re.compile(r"^(?!stateless).*(random|truncated_normal|multinomial|sampler|sample_distorted)"),
        SEEDED_RANDOM,
    ),
    (re.compile(r"^quick_execute$|partitioned_call"), NEW_FUNCTIONS),
)


def for_kernel_of(function: str) -> str:
    """Return the way out of the kernel cache, given the Python function that ran the op."""
    return next((hint for pattern, hint in _KERNELS if pattern.search(function)), NEW_ATTRIBUTES)
