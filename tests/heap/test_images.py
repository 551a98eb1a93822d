"""An image of the heap must not take a new object for the freed one whose address it got."""

import numpy as np
import pytest

from leakcheck.engine.holders.query import KnownQuery
from leakcheck.engine.host.weighing import weigh_holders
from leakcheck.engine.options import Options

KEPT = []


def weigh(earlier=None):
    return weigh_holders(KnownQuery(), Options(), least=2**20, earlier=earlier)


@pytest.mark.parametrize("small", [lambda: np.ones(1), lambda: bytearray(1)])
def test_a_large_object_at_the_address_of_a_small_one_is_new(small):
    KEPT[:] = [small() for _ in range(1000)]
    addresses, image = set(map(id, KEPT)), weigh().image
    make = np.zeros if type(KEPT[0]) is np.ndarray else bytearray
    del KEPT[::2]
    large = next((item for item in map(make, [2**21] * 100) if id(item) in addresses), None)
    if large is None:
        pytest.skip("this allocator does not use an address again so soon, as under a sanitizer")
    KEPT.append(large)
    holder = weigh(image).holders[f"{__name__}.KEPT"]
    KEPT.clear()
    assert holder.after_one_run().nbytes > 0.9 * memoryview(large).nbytes
