"""Since Python 3.14, the stack of a suspended frame refers to its locals without a count."""

import ctypes
import types

import pytest

from leakcheck.heap.checker_refs import Objects
from leakcheck.heap.search import Query, Scope, search


class Token:
    pass


@types.coroutine
def pause():
    yield


def generator(token):
    return token, token, (yield)


async def coroutine(token):
    return token, token, await pause()


async def async_generator(token):
    print(token, token, (yield))


@pytest.mark.parametrize("unseen", [0, 1])
@pytest.mark.parametrize("function", [generator, coroutine, async_generator])
def test_a_suspended_frame_hides_no_other_holder(function, unseen):
    targets = Objects([Token()])
    suspended = function(targets[0])
    if function is async_generator:
        next(suspended.asend(None), None)
    else:
        suspended.send(None)
    if unseen:
        ctypes.pythonapi.Py_IncRef(ctypes.c_void_p(id(targets[0])))
    forest = search(targets, Query(), Scope.WHOLE)
    assert forest.excess[forest.targets[0]] == unseen
