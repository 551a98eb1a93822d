"""The process's heap over a long run: what each Python holder and each native cause had in each sample."""

from collections import Counter, deque
from dataclasses import dataclass, field

from leakcheck.engine.holders.query import KnownQuery
from leakcheck.engine.host.garbage import collect_sparing, garbage_bytes
from leakcheck.engine.host.native_causes import Origin, Origins
from leakcheck.engine.host.python_holders import PythonHolder
from leakcheck.engine.host.weighing import NO_HOLDERS, weigh_holders
from leakcheck.engine.options import Options
from leakcheck.engine.sampling.history import Moment, Track
from leakcheck.engine.sampling.trend import MIN_SAMPLES, SURE_RISES, last_rises
from leakcheck.heap import collector
from leakcheck.heap.checker_refs import Own
from leakcheck.heap.sizes import HeapImage
from leakcheck.meters.heap_totals import heap_free, heap_in_use
from leakcheck.meters.hooks import HooksUnavailable, Recording
from leakcheck.meters.process import mapped_memory, process_memory
from leakcheck.reports.model import Finding
from leakcheck.tf import library_folders
from leakcheck.tf.host import DataBuffers, data_buffers, pool_in_use
from leakcheck.unpatched import gc

_SAMPLE_EVERY = 2**18  # bytes; at this interval the hooks' cost is that of passing calls on
_LEAST_IN_USER_CODE, _LEAST_IN_LIBRARIES = 2**9, 2**12  # the first is less than a scalar tensor takes
_STILL = 2**21  # the temporaries of a step move the heap by about this much
# The whole heap is weighed once this much has been gained that the user's code does not hold.
_UNPLACED = 2**22
_FULL_FACTOR = 1.5  # and once the run is longer by this factor
_IDLE_WEIGHINGS = 8  # a small holder that has gained nothing in so many is forgotten
_SMALL = 2**18
_FEW_FIELDS = 16


@dataclass
class HeldBytes:
    """One Python holder's bytes in each weighing that could see it."""

    holder: PythonHolder
    track: Track
    in_user_code: bool
    grows_in_place: bool = False
    """Whether it is an older container that has gained entries."""
    idle: int = 0
    lengths: Track = field(default_factory=Track)
    """How many items its container had."""
    bounded_items: Track = field(default_factory=Track)
    """The same by its bound's count, if it has a bound."""
    gain_in_older: int = 0
    sharers: dict[str, tuple[Finding, Track]] = field(default_factory=dict)
    """Each sharer, and its length whenever it was seen."""

    def note(self, now: PythonHolder, moment: Moment) -> None:
        """Follow what may refute its excuse."""
        if now.bound is not None:
            self.bounded_items.add(moment, now.bound.items)
            self.gain_in_older += now.gain_in_older
        for sharer in now.sharers:
            lengths = self.sharers[sharer.holder][1] if sharer.holder in self.sharers else Track()
            lengths.add(moment, sharer.length or 0)
            self.sharers[sharer.holder] = sharer, lengths

    def has_begun_to_rise(self) -> bool:
        """Whether it was level for a long time, and has since gained much in too few samples to be judged."""
        values = self.track.values
        rises = last_rises(values)
        return (
            0 < rises < min(SURE_RISES, len(values) - MIN_SAMPLES)
            and values[-1] - values[-1 - rises] >= _UNPLACED
        )


class _Weighings:
    """The weighings of one scope, each against the last."""

    def __init__(self, *, user_code_only: bool) -> None:
        self.user_code_only = user_code_only
        self.image: HeapImage | None = None
        self.moments: list[Moment] = []
        self.level = 0
        """The heap at the last one. For the whole heap, without what was known to be elsewhere."""
        self.has_gained = False


class HostHistory(Own):
    """The user's own objects are weighed whenever the heap has moved, and the whole heap only if those fall short."""

    def __init__(self, options: Options, *, is_exact: bool) -> None:
        self.holders: dict[str, HeldBytes] = {}
        self.causes: dict[str, Track] = {}
        self.latest = Counter[Origin]()
        """The recorded bytes in the last sample."""
        self.largest: dict[str, Counter[Origin]] = {}
        """Each cause's part of them, in the sample in which it had most."""
        self.resident, self.mapped, self.freed, self.heap = Track(), Track(), Track(), Track()
        self.garbage, self.full_collections, self.pooled = Track(), Track(), Track()
        self.own = 0
        """How much process memory rose while samples were taken."""
        self.collected = Counter[str]()
        """What a collection freed of each cause, before the last report."""
        self.origins: Origins | None = None
        self.why_no_hooks = ""
        self.data_buffers = DataBuffers()
        self.is_collector_off = False
        self._options, self._is_exact = options, is_exact
        self._recording: Recording | None = None
        self._in_use = deque[HeapImage](maxlen=2)
        """The user's objects in the last two weighings before the program began to end."""
        self._near, self._whole = _Weighings(user_code_only=True), _Weighings(user_code_only=False)

    def close(self) -> None:
        if self._recording is not None:
            self._recording.close()

    @property
    def growing(self) -> set[int]:
        """The addresses of the containers that are known to gain entries."""
        return {a for held in self.holders.values() if held.grows_in_place for a in held.holder.addresses}

    def add(self, moment: Moment, *, has_new_tensors: bool, is_last: bool) -> None:
        """Call it under `paused`."""
        level = heap_in_use()
        level = process_memory() if level is None else level
        # A tensor that takes a place in the pool maps nothing, but it is no older buffer being written.
        pooled = 0 if self._options.devices == () else pool_in_use()
        for track, value in (
            (self.resident, process_memory()),
            (self.mapped, mapped_memory() + pooled),
            (self.heap, level),
            (self.pooled, pooled),
            (self.freed, heap_free() or 0),
            (self.full_collections, collector.full_collections()),
        ):
            track.add(moment, value)
        self.is_collector_off = not gc.isenabled() and len(set(self.full_collections.values)) == 1
        self._read_hooks(moment)
        near, whole = self._near, self._whole
        is_early = self._is_exact or len(near.moments) <= MIN_SAMPLES
        if is_early or is_last or has_new_tensors or near.has_gained or abs(level - near.level) >= _STILL:
            self._weigh(near, moment)
            near.level = level
            if near.image is not None and not is_last and level >= max(self.heap.values[-2:]):
                self._in_use.append(near.image)
        else:
            self._carry(near, moment)
        unplaced = (self.latest.total() if self.origins else level) - self._placed()
        if len(self.heap.values) == 1:
            whole.level = unplaced
        if self._is_exact and self.origins is not None:
            self._weigh_whole_if_moved(moment)
        elif self._is_exact or self._is_whole_due(moment, unplaced, is_last):
            has_grown = unplaced - whole.level >= _UNPLACED and bool(whole.moments or is_last)
            if has_grown and not self._is_exact:
                # The locals of main() are garbage once it has returned, but they were in use while the heap grew.
                self.garbage.add(moment, garbage_bytes(self._in_use if is_last else ()))
            if whole.moments or not is_last:
                self._weigh(whole, moment)
            whole.level = unplaced
            self.data_buffers = self.data_buffers.joined(data_buffers())
        if is_last and not self._is_exact:
            self.data_buffers = self.data_buffers.joined(data_buffers())
            self._collect_before_blaming(moment)

    def _weigh_whole_if_moved(self, moment: Moment) -> None:
        """With every block recorded, the hooks show whether any object outside the user's code is new."""
        whole = self._whole
        objects = sum(nbytes for origin, nbytes in self.latest.items() if origin.cause.is_of_objects)
        unplaced = objects - self._held_by_user_code()
        if whole.moments and abs(unplaced - whole.level) < _LEAST_IN_LIBRARIES:
            self._carry(whole, moment)
        else:
            self._weigh(whole, moment)
            whole.level = unplaced
        self.data_buffers = self.data_buffers.joined(data_buffers())

    def _collect_before_blaming(self, end: Moment) -> None:
        """Garbage can keep native blocks, as a closed figure does. Only freeing it shows which.

        The locals of main() are garbage too by now. They are spared, since they were in use while the blocks grew.
        """
        self.collected = Counter()
        courses = (each for track in self.causes.values() for each in (track, track.without_end(end)))
        has_grown = any(course.trend().name == "growing" for course in courses)
        if has_grown and self.origins is not None and self._recording is not None and self._recording.is_open:
            collect_sparing(self._in_use)
            freed = self.latest - self.origins.totals(self._recording.levels().items())
            for origin, nbytes in freed.items():
                self.collected[origin.cause.holder] += nbytes

    def _read_hooks(self, moment: Moment) -> None:
        if self._recording is None and self._options.host and not self.why_no_hooks:
            try:
                self._recording = Recording(0 if self._is_exact else _SAMPLE_EVERY, library_folders())
                self.origins = Origins(self._recording)
            except HooksUnavailable as reason:
                self.why_no_hooks = str(reason)
        if self._recording is not None and self.origins is not None and self._recording.is_open:
            self.latest = self.origins.totals(self._recording.levels().items())
            parts = {name: Counter[Origin]() for name in self.causes}
            for origin, nbytes in self.latest.items():
                parts.setdefault(origin.cause.holder, Counter())[origin] = nbytes
            for name, part in parts.items():
                self.causes.setdefault(name, Track(self.heap.moments[:-1])).add(moment, part.total())
                if part.total() > self.largest.get(name, Counter()).total():
                    self.largest[name] = part

    def _placed(self) -> int:
        """Return the bytes that the user's holders have, and those that no Python holder can."""
        caches = (
            nbytes
            for o, nbytes in self.latest.items()
            if o.cause.role in ("cache", "drip", "pool") and not o.cause.goes_with_graphs
        )
        return self._held_by_user_code() + sum(caches)

    def _held_by_user_code(self) -> int:
        return sum(each.track.values[-1] for each in self.holders.values() if each.in_user_code)

    def _is_whole_due(self, moment: Moment, unplaced: int, is_last: bool) -> bool:
        whole = self._whole
        if not whole.moments:
            return unplaced - whole.level >= _UNPLACED
        # Graphs are left out: every first trace fills some, and the history of tensors follows those that go on.
        far = (each for each in self.holders.values() if not (each.in_user_code or each.holder.has_graphs))
        rising = (each for each in far if each.holder.gain >= _SMALL)
        needs_samples = any(
            not (each.holder.is_new or each.idle) and len(whole.moments) <= SURE_RISES for each in rising
        )
        is_time = is_last or needs_samples or moment.clock >= _FULL_FACTOR * whole.moments[-1].clock
        return is_time and (needs_samples or abs(unplaced - whole.level) >= _UNPLACED)

    def _carry(self, scope: _Weighings, moment: Moment) -> None:
        scope.moments.append(moment)
        for held in self.holders.values():
            if held.in_user_code == scope.user_code_only:
                held.track.add(moment, held.track.values[-1])

    def _weigh(self, scope: _Weighings, moment: Moment) -> None:
        is_near, recording = scope.user_code_only, self._recording
        least = _LEAST_IN_USER_CODE if is_near else _LEAST_IN_LIBRARIES
        weighing = weigh_holders(
            KnownQuery().add_known_holders(whole_heap=not is_near),
            self._options,
            least=NO_HOLDERS if scope.image is None else least,
            earlier=scope.image,
            blocks=recording.blocks() if recording is not None and recording.is_open else None,
            watched=[address for held in self.holders.values() for address in held.holder.addresses],
            growing=self.growing,
            user_code_only=is_near,
        )
        found = weighing.holders if scope.image is not None else {}
        if not is_near:
            near = {a for held in self.holders.values() if held.in_user_code for a in held.holder.addresses}
            names = {name for name, held in self.holders.items() if held.in_user_code}
            found = {
                name: h for name, h in found.items() if name not in names and h.addresses.isdisjoint(near)
            }
        self._note(found, scope, moment)
        scope.image, scope.has_gained = (
            weighing.image,
            any(h.gain >= least and not h.is_new for h in found.values()),
        )
        scope.moments.append(moment)

    def _by_first_names(self, found: dict[str, PythonHolder], scope: _Weighings) -> dict[str, PythonHolder]:
        """A search may reach the same container by another way than before. Its history must go on."""
        lost = {
            address: name
            for name, held in self.holders.items()
            if name not in found and held.in_user_code == scope.user_code_only
            for address in held.holder.addresses
        }
        renamed = {}
        for name, holder in found.items():
            is_old = name not in self.holders and not holder.is_new
            renamed[next((lost.pop(a) for a in holder.addresses if is_old and a in lost), name)] = holder
        return renamed

    def _note(self, found: dict[str, PythonHolder], scope: _Weighings, moment: Moment) -> None:
        found = self._by_first_names(found, scope)
        for name, holder in found.items():
            if name not in self.holders:
                track = Track(scope.moments)
                track.values = [0 if holder.is_new else max(holder.nbytes - holder.gain, 0)] * len(
                    track.values
                )
                self.holders[name] = HeldBytes(holder, track, scope.user_code_only)
        for name, held in list(self.holders.items()):
            if held.in_user_code != scope.user_code_only:
                continue
            now = found.get(name)
            held.idle = 0 if now and now.nbytes > held.track.values[-1] else held.idle + 1
            held.track.add(moment, now.nbytes if now else 0)
            if now is not None and not held.idle:  # its chain shows what is being added
                length, earlier = now.finding.length, held.lengths.values[-1:]
                # A dict of a few lists also has the gains that are too small to show. It is not what grows.
                is_a_record = now.bound is None and (length or 0) < _FEW_FIELDS and earlier in ([], [length])
                held.holder = now
                held.lengths.add(moment, length or 0)
                held.grows_in_place |= not now.is_new and length is not None and not is_a_record
            if now is not None:
                held.note(now, moment)
            held.holder.addresses = now.addresses if now else set()
            if held.idle > _IDLE_WEIGHINGS and held.track.values[-1] < _SMALL:
                del self.holders[name]
