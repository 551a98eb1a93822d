"""How much the caches and shuffle buffers of tf.data can hold. They fill with tensors that no Python object has."""

import math
from typing import Any, NamedTuple

from leakcheck.heap import safe_read
from leakcheck.heap.collector import instances
from leakcheck.tf import contents, private
from leakcheck.tf.memory import buffers, runtime

_INFINITE = -1  # tf.data.INFINITE_CARDINALITY; any other negative count is unknown
_BESIDE_A_TENSOR = 512  # bytes: its buffer's rounding, and its place in the cache
_MOST_BUFFERS = 64  # each takes an op to size


class DataBuffers(NamedTuple):
    """All the caches and shuffle buffers together."""

    room: float = 0
    """The most that they can hold. It is infinite if that cannot be read."""
    has_endless_cache: bool = False
    """Whether a dataset that never ends is cached. That is a leak, and so adds no room."""

    def joined(self, other: "DataBuffers") -> "DataBuffers":
        """Return the larger of each. An iterator keeps its buffers after the datasets have gone."""
        return DataBuffers(max(self.room, other.room), self.has_endless_cache or other.has_endless_cache)


def data_buffers() -> DataBuffers:
    types = safe_read.loaded_types(*private.DATA_BUFFERS)
    datasets = instances(types) if types else []
    if len(datasets) > _MOST_BUFFERS:
        return DataBuffers(math.inf)
    room, has_endless_cache = 0.0, False
    for dataset in datasets:
        if (count := _most_elements(dataset)) == _INFINITE:
            has_endless_cache = True
        elif count:
            room += count if math.isinf(count) else count * _element_bytes(dataset)
    return DataBuffers(room, has_endless_cache)


def _most_elements(dataset: Any) -> float:
    handle = safe_read.attribute(dataset, private.DATASET_HANDLE)
    if not contents.is_eager_tensor(handle):  # it is in a graph, or half built
        return math.inf
    counted = buffers.run_unseen("DatasetCardinality", handle)
    count = math.inf if counted is None or (count := int(counted)) < _INFINITE else count
    if contents.is_eager_tensor(size := safe_read.attribute(dataset, private.SHUFFLE_SIZE)):
        return min((each for each in (count, int(size)) if each >= 0), default=math.inf)
    return count


def _element_bytes(dataset: Any) -> float:
    tf = runtime.tf()
    specs: list[Any] = tf.nest.flatten(dataset.element_spec)
    if not all(
        type(spec) is tf.TensorSpec
        and spec.shape.is_fully_defined()
        and (spec.dtype.is_numeric or spec.dtype.is_bool)
        for spec in specs
    ):
        return math.inf
    return max(sum(_BESIDE_A_TENSOR + int(spec.shape.num_elements() * spec.dtype.size) for spec in specs), 1)
