"""Which tests a module defines, by its source. What pytest collects can depend on flags, hooks and the machine."""

import ast
import warnings
from collections.abc import Iterator
from functools import reduce
from typing import Any

import pytest

_Function = ast.FunctionDef | ast.AsyncFunctionDef


def _functions(node: ast.AST, prefix: str = "") -> Iterator[tuple[str, _Function]]:
    """Yield every function and method, also those under an `if`, with its name as in a node id."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, _Function):
            yield prefix + child.name, child
        elif not isinstance(child, ast.expr):
            yield from _functions(
                child, f"{prefix}{child.name}::" if isinstance(child, ast.ClassDef) else prefix
            )


def _spells_out(function: _Function, item: pytest.Item) -> bool:
    """Whether the function's decorators give all the item's parameters as literals."""
    nodes = [node for decorator in function.decorator_list for node in ast.walk(decorator)]
    texts = (node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str))
    words = {word.strip() for text in texts for word in text.split(",")}
    is_literal = all(node.id == "pytest" for node in nodes if isinstance(node, ast.Name))
    return not hasattr(item, "callspec") or (is_literal and words >= item.callspec.params.keys())


class Definitions:
    """Tells a test that was deleted from a module from one that just was not collected."""

    def __init__(self, module: pytest.Module, items: dict[str, pytest.Item]) -> None:
        """`items` are all that were collected from the module, by their names within it."""
        self._module = module.obj
        self._items = items
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # the import has given them
            self._functions = dict(_functions(ast.parse(module.path.read_bytes())))
        self._collected = {name.partition("[")[0]: item for name, item in items.items()}

    @property
    def is_fixed(self) -> bool:
        """Whether every run collects these same tests."""
        written = (name for name in self._functions if name.rpartition(":")[2].startswith("test"))
        return all(map(self._has_fixed_cases, {*written, *self._collected}))

    def lacks(self, test: str) -> bool:
        name = test.partition("[")[0]
        if test in self._items or not all(part.isidentifier() for part in name.split("::")):
            return False  # the latter is a doctest or a fixture
        if name in self._collected:
            return self._has_fixed_cases(name)
        inherited: Any = reduce(
            lambda owner, part: getattr(owner, part, None), name.split("::"), self._module
        )
        return name not in self._functions and inherited is None

    def _has_fixed_cases(self, name: str) -> bool:
        if (item := self._collected.get(name)) is None:
            return False
        return (
            _spells_out(self._functions[name], item)
            if name in self._functions
            else not hasattr(item, "callspec")
        )
