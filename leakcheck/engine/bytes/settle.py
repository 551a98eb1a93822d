"""The growth of each device at the end of one run, brought up to date after each step of settling."""

from collections.abc import Callable

from leakcheck.engine.bytes.ledger import Ledger
from leakcheck.engine.tensors.survivors import Survivors
from leakcheck.heap.checker_refs import Own
from leakcheck.heap.search import Level, Scope, search
from leakcheck.heap.weakset import WeakObjects
from leakcheck.meters.reading import BufferKey
from leakcheck.tf.memory import inventory, settling
from leakcheck.tf.memory.movements import MovementWatch
from leakcheck.unpatched import gc

# Seconds: how long the allocators must stand still, and how long to wait for that.
_BRIEFLY = (0.001, 0.02)
_PATIENTLY = (0.1, 1.0)
_AFTER_COLLECTING = (0.01, 0.2)


class RunGrowth(Own):
    """Measures one run's growth, and takes steps to rule out memory that is about to be freed.

    Each step costs more than the last, and does nothing unless memory still seems to have grown.
    """

    def __init__(
        self,
        watch: MovementWatch,
        survivors: Survivors,
        tolerance: int,
        excused: set[BufferKey],
        earlier_exempt: WeakObjects,
    ) -> None:
        watch.stop()
        self.watch = watch
        self.survivors = survivors
        self.tolerance = tolerance
        self.exempt = WeakObjects()
        """What the test returned or bound, where that is cheap to tell."""
        self._excused, self._earlier_exempt = excused, earlier_exempt
        self._rereads = self._no_garbage = False
        self._measure()

    def ledgers(self) -> dict[str, Ledger]:
        """Return new ledgers, from which nothing has been claimed."""
        return {device: Ledger(movement, self._excused) for device, movement in self._movements.items()}

    def exempt_keys(self) -> set[BufferKey]:
        """Return the new buffers that only exempt objects hold. A buffer shared with another object may be a leak."""
        if not (exempt := self.exempt.alive()):
            return set()
        keys = self.watch.keys_of(exempt) - self.watch.keys_of_others(exempt)
        return keys.difference(
            *(movement.shared for movement in self._movements.values() if self.exempt_piles_up)
        )

    @property
    def exempt_piles_up(self) -> bool:
        """Whether the last run's exempt tensors are still alive, as in a mock's calls. Their end then shows nothing."""
        return bool(self._earlier_exempt.alive())

    def less_exempt(self) -> dict[str, Ledger]:
        ledgers, keys = self.ledgers(), self.exempt_keys()
        for ledger in ledgers.values():
            ledger.claim(keys)
        return ledgers

    def grown(self) -> bool:
        """Whether Python objects or native code have gained bytes, whatever was freed besides."""
        return any(
            max(ledger.native, 0) + ledger.unclaimed > self.tolerance
            for ledger in self.less_exempt().values()
        )

    def settle_briefly(self) -> None:
        """Free the test's own garbage, give TensorFlow's workers a moment, and look at older objects again."""
        survivors = self.survivors
        if self.grown() and survivors.mark.watermark and (alive := survivors.alive()):
            forest = search(
                alive, survivors.holder_search.query(whole_heap=False), Scope.LOCAL, survivors.mark
            )
            self.exempt.update(forest.objects[n] for n in forest.targets if forest.levels[n] == Level.EXEMPT)
            del alive, forest
        if self.grown() or not self._is_balanced():
            self.after(survivors.collect)
        if self._is_balanced():
            settling.mark_at_rest(self.watch.meters)
            return
        self._wait(*_BRIEFLY, until=self._is_balanced)
        if not self._is_balanced():
            self._rereads = True
            self._measure()

    def wait_patiently(self) -> bool:
        """Return False if the allocators never come to rest."""
        return self._wait(*_PATIENTLY, until=lambda: not self.grown())

    def collect_all(self) -> None:
        for _ in range(2):  # a finalizer may let go of another cycle
            if self.grown() and not self._no_garbage:
                self.after(self.survivors.collect_all)

    def after(self, action: Callable[[], object]) -> None:
        """Measure again after `action`, which may run a full collection."""
        earlier = gc.get_stats()[2]
        action()
        if (later := gc.get_stats()[2])["collections"] == earlier["collections"]:
            self._measure()
        else:
            self._no_garbage = later["collected"] == earlier["collected"]
            self._wait(*_AFTER_COLLECTING, until=lambda: False)

    def _is_balanced(self) -> bool:
        return all(ledger.is_balanced for ledger in self.ledgers().values())

    def _measure(self) -> None:
        settling.drain(self.watch.meters)
        new = self.survivors.mark.new_objects(inventory.owner_types()) if self.watch.meters else []
        self._movements = self.watch.movements(new, rereads=self._rereads)

    def _wait(self, quiet: float, limit: float, until: Callable[[], bool]) -> bool:
        def is_done() -> bool:
            self._measure()
            return until()

        is_at_rest = settling.wait(self.watch.meters, quiet, limit, is_done)
        self._measure()
        return is_at_rest
