"""The query behind every search for holders."""

from leakcheck.heap.holder_table import TABLE, KnownHolder
from leakcheck.heap.search import Level, Query
from leakcheck.tf import default_graphs, hidden_members

LEVELS = {"library": Level.LIBRARY, "first-use": Level.FIRST_USE}


class KnownQuery(Query):
    """A query that sees into tensors, and whose roots may include the known holders that are globals."""

    def __init__(self) -> None:
        super().__init__()
        self.hidden = hidden_members()
        self.rows: dict[int, KnownHolder] = {}

    def add_known_holders(self, *, whole_heap: bool, with_table: bool = True) -> "KnownQuery":
        for holder, row in default_graphs(of_all_threads=False):
            self.add_known(holder, row)
        for holder, row in TABLE.global_holders(whole_heap=whole_heap) if with_table else ():
            self.add_known(holder, row)
        return self

    def add_known(self, holder: object, row: KnownHolder) -> None:
        if id(holder) not in self.names:
            self.rows[id(holder)] = row
            self.add_root(holder, LEVELS[row.kind], row.path)
