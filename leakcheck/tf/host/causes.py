"""Names what a block of the heap is for, from the stack that allocated it.

A stack says who made a block and not who holds it, so Python holders have to claim theirs first.
"""

import functools
import re
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Literal

from leakcheck.heap.collector import UnmeasurableError
from leakcheck.meters import _hooks
from leakcheck.meters.hooks import Site, paused
from leakcheck.meters.symbol_names import function_name, library_name
from leakcheck.tf import private
from leakcheck.tf.host import cause_hints as hints

Role = Literal["cache", "native", "drip", "pool", "graph", "tensor", "python"]


@dataclass(frozen=True, slots=True)
class Cause:
    """What some blocks are for, and the way out if they pile up."""

    holder: str
    role: Role
    hint: str
    bound: str = ""
    """A sentence, if the cache has a known cap."""
    goes_with_graphs: bool = False
    """Whether a traced function takes these bytes along when it is let go of."""

    @property
    def is_of_objects(self) -> bool:
        """Whether Python objects, tensors and graphs consist of such blocks."""
        return self.role in ("python", "tensor", "graph")

    @property
    def could_be_data(self) -> bool:
        """Whether the elements of a dataset are allocated so."""
        is_tensorflows = bool(_TENSORFLOW.match(self.holder.removeprefix("<native ")))
        return self.role in ("tensor", "pool") or is_tensorflows or self.holder == NUMPY_ARRAYS.holder


KERNEL_CACHE = Cause("<kernel cache>", "cache", hints.NEW_ATTRIBUTES, goes_with_graphs=True)
XLA_CACHE = Cause("<XLA cache>", "cache", hints.XLA)
ONEDNN_CACHE = Cause(
    "<oneDNN cache>",
    "cache",
    hints.ONEDNN,
    "It stops at about 1,000 shapes for each kind of op on each thread.",
)
LOOKUP_TABLES = Cause("<lookup tables>", "cache", hints.TABLES)
FUNCTION_LIBRARY = Cause("<function library>", "cache", hints.NEW_FUNCTIONS, goes_with_graphs=True)
DRIPS = Cause("<TensorFlow's bookkeeping>", "drip", hints.DRIP)
START_UP = Cause("<TensorFlow's start-up>", "drip", hints.START_UP)
POOL = Cause("<CPU allocator's pool>", "pool", hints.POOL)
GRAPHS = Cause("<graphs>", "graph", hints.GRAPH)
TENSORS = Cause("<tensors>", "tensor", hints.TENSOR)
PYTHON_OBJECTS = Cause("<Python objects>", "python", hints.PYTHON)
NUMPY_ARRAYS = Cause("<NumPy arrays>", "python", hints.PYTHON)

# The first row that matches any frame's function names the cause. Each comment says why its row comes so early.
_RULES = (
    # Any op can be the one that makes the pool grow.
    (POOL, r"BFCAllocator::Extend"),
    # The first op fills these tables while its kernel is made.
    (
        START_UP,
        r"XlaOpRegistry::|::OpRegistry::|OpKernelRegistrar::|SetupOrDisableJit|::GlobalKernelRegistry",
    ),
    # Compiling builds graphs, kernels and tensors, and the result keeps them.
    (XLA_CACHE, r"DeviceCompil|XlaCompiler::|CompileToLocalExecutable|xla::.*Compil"),
    # An op's result is its caller's, even if a table, XLA or oneDNN computed it.
    (TENSORS, r"OpKernelContext::(forward_input_or_)?allocate_output|::PopulateOutputs"),
    (ONEDNN_CACHE, r"^dnnl|Mkl\w*Primitive|LRUCache::SetOp|^xla::cpu::.*OneDnn"),
    (LOOKUP_TABLES, r"::lookup::|LookupTable\w*Op::|InitializeTable\w*Op::|HashTableOp::"),
    # These are made while kernels are, and outlive them. Each is of a small, fixed size.
    (
        DRIPS,
        r"LocalRendezvous::DoAbort|LocalRendezvousCache::|monitoring::.*::GetCell|data::model::Model::Model"
        r"|CreateNoOpStatsPublisher|AddDeviceToCache|Status::AddSourceLocation",
    ),
    # Sessions and iterators instantiate functions just as the kernel cache does, but take them along when they go.
    (GRAPHS, r"DirectSession|^TF_(New|Extend)Session|CapturedFunction::"),
    (
        KERNEL_CACHE,
        r"GetOrCreateKernelAndDevice|KernelAndDevice\w*::Init|AddKernelToCache"
        r"|FunctionLibraryRuntime\w*::(Instantiate|GetOrCreateItem|CreateItem|CreateKernel)",
    ),
    (FUNCTION_LIBRARY, r"EagerContext::AddFunction|^TFE_ContextAddFunction"),
    (
        GRAPHS,
        r"^TF_(Graph|NewGraph|NewOperation|FinishOperation|SetAttr|AddInput|Function|Operation)|^tensorflow::Graph::"
        r"|ShapeRefiner::|StackTrace|Node(Def)?Builder::|^Py(Graph|Operation|Tensor)",
    ),
    (
        TENSORS,
        r"Tensor::Tensor|TensorHandle|EagerTensor|ConvertToEagerTensor|^TF_(New|Allocate)Tensor|TensorBuffer"
        r"|(VarHandle|AssignVariable)Op::|ResourceHandle::",
    ),
    # The compiler's own threads have none of TensorFlow's frames.
    (XLA_CACHE, r"^(xla|llvm)::"),
)
_PATTERNS = tuple(re.compile(pattern) for _, pattern in _RULES)
_NAMES_REMEMBERED = 1 << 14  # as many as the frames that the hooks remember

_TENSORFLOW = re.compile(r"libtensorflow|lib_pywrap|_pywrap|pywrap_|_tf_stack|_op_def_|libtf|_dtypes$")
_NUMPY = "_multiarray_umath"
_GRAPH_LIBRARIES = {"_message", "_tf_stack"}  # the Python side of a FunctionDef; the traceback of each op
_INTERPRETER = "python"
_SYSTEM = {"", _INTERPRETER, "libc", "libstdc++", "libc++", "libc++abi", "libgcc_s", "libasan", "libpthread"}
# Functions that allocate on behalf of whoever calls them.
_GENERIC = re.compile(
    r"(std|__gnu_cxx|absl|google::protobuf|Eigen|pybind11|nanobind|boost|alloc|core)::|operator$"
    r"|(.*(::|_))?(x|Aligned|aligned_?)?([mM]|[cC]|[rR]e)?[aA]lloc(ate)?(Raw\w*)?(64)?$|.*(Arena|Allocator)::"
)


def cause_of(site: Site) -> Cause:
    """Return what the blocks of a site are for. The holder's name is the same on every run and machine."""
    frames = [(library_name(frame.library), frame.function) for frame in site.frames]
    libraries = [library for library, _ in frames if library not in _SYSTEM]
    maker = libraries[0] if libraries else ""
    if maker == _NUMPY:
        return NUMPY_ARRAYS
    if site.is_python or (frames and frames[0][0] == _INTERPRETER):
        if not maker or _TENSORFLOW.match(maker):
            return PYTHON_OBJECTS
        return Cause(_native_holder(frames), "python", hints.EXTENSION_OBJECTS)
    if maker in _GRAPH_LIBRARIES:
        return GRAPHS
    # A library that TensorFlow calls, such as a custom op, answers for what it allocates itself.
    if _TENSORFLOW.match(maker):
        row = min(_first_rule(function) for _, function in frames)
        if row < len(_RULES):
            cause = _RULES[row][0]
            return _kernel_cache_of(site.function) if cause is KERNEL_CACHE else cause
    return Cause(_native_holder(frames), "native", hints.NATIVE)


def _kernel_cache_of(function: str) -> Cause:
    """The kernel of a plain eager op stays, whichever graphs are let go of."""
    hint = hints.for_kernel_of(function)
    return replace(
        KERNEL_CACHE, hint=hint, goes_with_graphs=hint not in (hints.NEW_ATTRIBUTES, hints.SEEDED_RANDOM)
    )


@functools.lru_cache(_NAMES_REMEMBERED)
def _first_rule(function: str) -> int:
    name = function_name(function)
    return next((row for row, pattern in enumerate(_PATTERNS) if pattern.search(name)), len(_RULES))


def _native_holder(frames: list[tuple[str, str]]) -> str:
    named = [(library, function_name(function)) for library, function in frames]
    own = [frame for frame in named if frame[0] not in _SYSTEM] or named or [("", "")]
    maker = own[0][0]
    if not _TENSORFLOW.match(maker):
        own = [frame for frame in own if frame[0] == maker]
    own.sort(key=lambda frame: (not frame[1], bool(_GENERIC.match(frame[1]))))
    library, function = own[0]
    return f"<native {library or '?'}: {function or '?'}>"


def counters() -> dict[str, int]:
    """Return how many entries each cache has, by holder, leaving out those that cannot be read.

    It only reads. Before TensorFlow's runtime has started there are none.
    """
    with paused():
        try:
            context = private.existing_context()
            handle = None if context is None else private.read(context, private.CONTEXT_HANDLE)
        except UnmeasurableError:
            return {}
        if handle is None:
            return {}
        counts = {}
        if (kernels := _hooks.cached_kernels(handle)) is not None:
            counts[KERNEL_CACHE.holder] = kernels
        if (function_names := getattr(context, "list_function_names", None)) is not None:
            counts[FUNCTION_LIBRARY.holder] = len(function_names())
        if (resources := _hooks.describe_resources(handle)) is not None:
            counts[LOOKUP_TABLES.holder] = resources.count(b"lookup::LookupInterface")
            counts[XLA_CACHE.holder] = sum(map(int, re.findall(rb"compile_count=(\d+)", resources)))
        return counts


def cause_of_counter(risen: Collection[str]) -> Cause | None:
    """Return the likeliest cause of growth, given the counters that rose. A table or a compilation adds kernels too."""
    by_counter = (XLA_CACHE, LOOKUP_TABLES, FUNCTION_LIBRARY, replace(KERNEL_CACHE, hint=hints.ANY_KERNEL))
    return next((cause for cause in by_counter if cause.holder in risen), None)
