"""The most that a graph's kernels can keep in an allocator: its constants, and what is folded into more."""

import math
from collections.abc import Iterable, Iterator, Sequence
from graphlib import TopologicalSorter
from typing import Any, NamedTuple

from leakcheck.heap.signals import reraise_from_handler
from leakcheck.meters.reading import CHUNK
from leakcheck.tf import contents
from leakcheck.tf.memory.runtime import tf

_COPIES = 4  # a function is instantiated again for its gradient, and a kernel may reorder its weights
_WIDEST_ELEMENT = 24  # a string
_NEED_ONLY_SHAPES = ("Shape", "ShapeN", "Size", "Rank", "ZerosLike", "OnesLike")
_FOLDED_BY_A_ZERO = ("Mul", "MulNoNan", "MatMul", "Div", "RealDiv", "LogicalAnd", "Pow")
_NEVER_FOLDED = ("Random", "Truncated")


class _Fixed(NamedTuple):
    """A value that may be known before the graph runs."""

    nbytes: int
    may_be_zero: bool


def most_kept_by(items: Iterable[Any]) -> float:
    """Return the limit for these graphs and symbolic tensors. It is infinite if one can make a resource."""
    try:
        graphs = (item if contents.noun(item) == "graph" else item.graph for item in items)
        distinct = {id(graph): graph for graph in graphs}
        return sum(_Walk(graph.as_graph_def(add_shapes=True)).nbytes for graph in distinct.values())
    except Exception as error:  # half built, too large to serialize, or with a v1 loop
        reraise_from_handler(error)
        return math.inf


class _Walk:
    """Adds up the bytes of one graph and of the functions that it calls."""

    def __init__(self, graph: Any) -> None:
        self.nbytes = 0.0
        self._functions = {function.signature.name: function for function in graph.library.function}
        self._visit(graph.node, {})

    def _visit(self, nodes: Iterable[Any], fixed: dict[str, _Fixed | None]) -> None:
        by_name = {node.name: node for node in nodes}
        sources = {name: list(_producers(node.input)) for name, node in by_name.items()}
        for name in filter(by_name.__contains__, TopologicalSorter(sources).static_order()):
            node, inputs = by_name[name], [fixed.get(source) for source in sources[name]]
            results = [result for callee in self._callees(node) for result in self._call(callee, inputs)]
            fixed[name] = value = _value(node, inputs, list(filter(None, results)))
            self.nbytes += CHUNK + _COPIES * (value.nbytes if value else 0)
            if "shared_name" in node.attr or node.op.startswith("GetSessionHandle"):
                self.nbytes = math.inf

    def _callees(self, node: Any) -> Iterator[Any]:
        names = (f.name for value in node.attr.values() for f in (value.func, *value.list.func))
        return (self._functions[name] for name in names if name in self._functions)

    def _call(self, function: Any, inputs: Sequence[_Fixed | None]) -> list[_Fixed | None]:
        names = [argument.name for argument in function.signature.input_arg]
        fixed = dict(zip(reversed(names), reversed(inputs), strict=False))  # a condition comes before them
        self._visit(function.node_def, fixed)
        return [fixed.get(name) for name in _producers(function.ret.values())]


def _producers(tensors: Iterable[str]) -> Iterator[str]:
    return (tensor.partition(":")[0] for tensor in tensors if not tensor.startswith("^"))


def _value(node: Any, inputs: list[_Fixed | None], results: list[_Fixed]) -> _Fixed | None:
    if node.op == "Const":
        tensor = node.attr["value"].tensor
        listed = (value for field, value in tensor.ListFields() if field.name.endswith(("_val", "_content")))
        nbytes = math.prod(dim.size for dim in tensor.tensor_shape.dim) * _width(tensor.dtype)
        return _Fixed(nbytes, nbytes > 0 and not any(map(any, listed)))
    known = [*filter(None, inputs), *results]
    zero = _may_be_zero(node.op, inputs) or any(value.may_be_zero for value in results)
    if not (results or node.op in _NEED_ONLY_SHAPES or (zero and node.op in _FOLDED_BY_A_ZERO)) and (
        not inputs or None in inputs or node.op.startswith(_NEVER_FOLDED)
    ):
        return None
    attributes = dict(node.attr)
    shapes = attributes["_output_shapes"].list.shape if "_output_shapes" in attributes else ()
    sizes = [[-1] if shape.unknown_rank else [dim.size for dim in shape.dim] for shape in shapes]
    if not sizes or any(-1 in dims for dims in sizes):
        return _Fixed(max((value.nbytes for value in known), default=0), zero)
    width = max((_width(value.type) for value in attributes.values() if value.type), default=8)
    return _Fixed(sum(map(math.prod, sizes)) * width, zero)


def _may_be_zero(op: str, inputs: list[_Fixed | None]) -> bool:
    """Only an op's data counts. An axis, an index or a shape is often zero."""
    if op in _NEED_ONLY_SHAPES:
        return op == "ZerosLike"
    data = inputs if op in _FOLDED_BY_A_ZERO else inputs[1:] if op == "Fill" else inputs[:1]
    return any(value and value.may_be_zero for value in data)


def _width(dtype: int) -> int:
    found = tf().as_dtype(dtype)
    return _WIDEST_ELEMENT if found.name in ("string", "resource", "variant") else int(found.size)
