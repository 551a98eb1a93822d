"""Gives each fork the random numbers that a fresh run of the module would get.

A seed that the module set at import is kept. Otherwise each fork draws different numbers, even if the module drew
some at import. Neither happens by itself: Python reseeds `random` in every fork, and NumPy never reseeds.
"""

import random
import sys
from typing import Any

_State = tuple[int, ...]  # of a Mersenne Twister: its words, and the position among them
_BLOCK = 2**20
# How many blocks a module may draw at import. After more, its generator is taken to be seeded.
_PYTHON_BLOCKS, _NUMPY_BLOCKS = 4, 256


class Seeds:
    """Keeps a module's seeds in each fork, and reseeds the other generators. `Inheritance` drives it."""

    def __init__(self) -> None:
        self._python: Any = random.getstate()
        self._keeps_python = self._keeps_numpy = False
        self._generator = None
        # Every module process would otherwise draw the server's numbers.
        if numpy := sys.modules.get("numpy.random"):
            numpy.seed()
            if _tells_its_seed(numpy):
                self._generator = numpy.MT19937()
                numpy.set_bit_generator(self._generator)

    def after_import(self) -> None:
        before, self._python = self._python, random.getstate()
        self._keeps_python = not _leads_to(before[1], self._python[1], _PYTHON_BLOCKS)
        if numpy := sys.modules.get("numpy.random"):
            self._keeps_numpy = self._is_seeded(numpy)

    def after_fork(self) -> None:
        if self._keeps_python:
            random.setstate(self._python)
        if not self._keeps_numpy and (numpy := sys.modules.get("numpy.random")):
            numpy.seed()

    def _is_seeded(self, numpy: Any) -> bool:
        if not _tells_its_seed(numpy):
            return True
        generator = numpy.get_bit_generator()
        if type(generator) is not numpy.MT19937 or self._generator not in (None, generator):
            return True
        origin = generator.seed_seq  # `numpy.random.seed` clears it
        if origin is None or type(origin.entropy) is not int or origin.entropy < 2**64:  # not the system's
            return True
        return not _leads_to(_state_of(numpy.MT19937(origin)), _state_of(generator), _NUMPY_BLOCKS)


def _tells_its_seed(numpy: Any) -> bool:
    return hasattr(numpy.MT19937, "seed_seq")  # from NumPy 1.25


def _state_of(generator: Any) -> _State:
    state = generator.state["state"]
    return (*state["key"].tolist(), int(state["pos"]))


def _leads_to(start: _State, end: _State, blocks: int) -> bool:
    """Whether draws alone take a generator from `start` to `end`."""
    if start == end:
        return True
    stream = random.Random()
    stream.setstate((stream.VERSION, end, None))
    wanted, drawn = stream.randbytes(16), b""
    stream.setstate((stream.VERSION, start, None))
    for _ in range(blocks):
        drawn = drawn[-len(wanted) :] + stream.randbytes(_BLOCK)
        if wanted in drawn:
            return True
    return False
