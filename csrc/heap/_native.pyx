# cython: language_level=3, auto_pickle=False, freethreading_compatible=True
"""The door from Python to the native core. leakcheck/heap/_native.pyi documents it."""

import gc
import sys
from types import FrameType, GetSetDescriptorType, MethodDescriptorType

cimport cython
from cpython.object cimport Py_TYPE, PyObject, PyTypeObject
from libc.stdint cimport int32_t, int64_t, uint8_t, uint64_t
from libcpp.unordered_map cimport unordered_map
from libcpp.vector cimport vector


ctypedef PyObject* ObjectPointer


cdef extern from "Python.h":
    ctypedef struct PyGetSetDef:
        pass
    ctypedef struct PyGetSetDescrObject:
        PyGetSetDef* d_getset
    int PyGC_Disable()
    int PyGC_Enable()
    object PyObject_GenericGetDict(object, void*)
    Py_ssize_t reference_count "Py_REFCNT"(PyObject*)


cdef extern from "interpreter.h":
    ctypedef struct Collector:
        const int* collecting
    Py_ssize_t frame_slot_count(object, bint)
    PyObject* frame_slot(object, Py_ssize_t, int*)


cdef extern from "bracket.h" namespace "leakcheck":
    object make_bracketed(object)


cdef extern from "census.h" namespace "leakcheck":
    bint derives_from_any(PyTypeObject*, object)
    int census_of_heap(const Collector&, object, object) except -1
    int census_of_list(object, object, object) except -1


cdef extern from "finalizers.h" namespace "leakcheck":
    int list_finalizers(const Collector&, object) except +


cdef extern from "watermark.h" namespace "leakcheck":
    cdef enum class Loss:
        NONE
    bint attach(object)
    const Collector* collector()
    cdef cppclass CWatermark "leakcheck::Watermark":
        int plant() except -1
        void remove()
        Loss loss()
        bint rejuvenate()
        bint adopt(PyObject*)
        bint can_adopt()
        bint is_planted()
        int pick_new(object, object) except -1


cdef extern from "search.h" namespace "leakcheck":
    cdef cppclass ObjectSet:
        bint has(PyObject*)
        bint add(PyObject*) except +
    cdef enum class Scope:
        LOCAL
        REACHABLE
        WHOLE
        NEAR
    cdef struct Guide:
        const void* address
        const void* parent
        Py_ssize_t references
        uint8_t range
    cdef cppclass Barrier "leakcheck::TypeRules::Barrier":
        PyObject* types
        uint8_t level
    cdef cppclass Hidden "leakcheck::TypeRules::Hidden":
        PyTypeObject* type
        PyGetSetDef* member
    cdef cppclass TypeRules:
        PyTypeObject* array
        PyObject* wanted
        const ObjectSet* fence
        vector[Barrier] barriers
        vector[Hidden] hidden
    cdef struct PathNode:
        PyObject* object
        int64_t parent
        uint8_t level
        bint is_target
        bint is_new
        Py_ssize_t found
        Py_ssize_t excess
        Py_ssize_t lasting
        bint is_in_doubt
    cdef cppclass Search:
        Search(const TypeRules&, Scope) except +
        void add_guide(const Guide&) except +
        void add_target(PyObject*) except +
        void add_module(PyObject*) except +
        void add_root(PyObject*, uint8_t) except +
        void add_frame(PyObject*, uint8_t) except +
        void add_cut(PyObject*, PyObject*, uint8_t) except +
        void take_frames_in_order()
        void reach_everything()
        void run(const CWatermark*, PyObject*) except +
        vector[PathNode] paths() except +
        bint garbage_acts()


cdef extern from "release.h" namespace "leakcheck":
    cdef cppclass SizeMethod "leakcheck::SizeRules::Method":
        PyTypeObject* type
        PyObject* size_of
    cdef cppclass SizeRules:
        PyTypeObject* array
        vector[SizeMethod] methods
        unordered_map[ObjectPointer, size_t] natives
        PyObject* native_types
        bint natives_are_new
    cdef cppclass Freed "leakcheck::Release::Freed":
        size_t nbytes
        vector[ObjectPointer] natives
        vector[ObjectPointer] heaviest
        size_t heaviest_bytes
    cdef cppclass Release:
        Release(const TypeRules&, size_t) except +
        void let_go(PyObject*, size_t) except +
        void discount(PyObject*) except +
        vector[Freed] freed(const SizeRules&) except +
        vector[ObjectPointer] old_garbage_behind(const CWatermark&) except +
        vector[ObjectPointer] garbage_among(PyObject*) except +


cdef extern from "weighing.h" namespace "leakcheck":
    cdef cppclass CHeapImage "leakcheck::HeapImage":
        ObjectSet objects
    cdef struct Block:
        pass
    cdef struct Branch:
        PathNode node
        uint64_t nbytes
        uint64_t earlier
        uint64_t fresh
        bint is_example
    cdef cppclass Weighing:
        Weighing(Search&, const SizeRules&, const CHeapImage*, CHeapImage&) except +
        void set_blocks(const Block*, size_t) except +
        void watch(size_t) except +
        vector[Branch] run(uint64_t) except +
        const vector[int32_t]& owners()
        uint64_t total()


cdef enum:
    NEVER = 7

HAS_LISTS = bool(attach(gc.callbacks))


class Busy(Exception):
    pass


cdef int require_lists() except -1:
    if collector() == NULL:
        raise RuntimeError("this interpreter's collector has no lists that leakcheck can read")
    if collector().collecting[0]:
        raise Busy
    return 0


cdef int require_types(tuple types) except -1:
    for item in types:
        if not isinstance(item, type):
            raise TypeError("expected a tuple of types")
    return 0


cdef uint8_t as_level(int level) except 255:
    if not 0 <= level <= NEVER:
        raise ValueError("a level is between 0 and 7")
    return level


cdef class Watermark:
    cdef CWatermark mark

    def __cinit__(self):
        require_lists()
        if not self.mark.plant():
            raise Busy

    def remove(self):
        self.mark.remove()

    cdef int require_planted(self) except -1:
        if not self.mark.is_planted():
            raise ValueError("the watermark was removed")
        return require_lists()

    def loss(self):
        self.require_planted()
        return <int>self.mark.loss()

    def pick_new(self, tuple types not None, found):
        require_types(types)
        self.require_planted()
        cdef Loss loss = self.mark.loss()
        if loss == Loss.NONE:
            self.mark.pick_new(types, as_list(found))
        return <int>loss

    def adopt_garbage(self, tuple spared not None, list barriers not None):
        cdef TypeRules rules
        cdef size_t count = 0
        fill_rules(rules, None, spared, barriers, [])
        self.require_planted()
        if self.mark.loss() != Loss.NONE or not self.mark.can_adopt():
            return 0
        cdef Release* release = new Release(rules, 0)
        cdef bint was_enabled = PyGC_Disable()
        try:
            for pointer in release.old_garbage_behind(self.mark):
                count += self.mark.adopt(pointer)
        finally:
            del release
            if was_enabled:
                PyGC_Enable()
        return count

    def rejuvenate(self):
        return self.mark.is_planted() and self.mark.rejuvenate()


def pick_instances(tuple types not None, found, list tracked=None):
    require_types(types)
    if tracked is None:
        require_lists()
        census_of_heap(collector()[0], types, as_list(found))
    else:
        census_of_list(tracked, types, as_list(found))


def pick_finalizers(found):
    require_lists()
    if list_finalizers(collector()[0], as_list(found)) != 0:
        raise MemoryError


def is_a(item, types):
    if not isinstance(types, tuple):
        types = (types,)
    require_types(types)
    return derives_from_any(Py_TYPE(item), types)


def thread_stacks():
    # Asking for a frame's caller allocates a frame object, which before 3.12 can start a collection. A finalizer
    # then lets the other thread return, and the new object points into a stack that is gone. So nothing may
    # collect, and no bytecode may run, until every frame has its object.
    cdef bint was_enabled = PyGC_Disable()
    cdef dict stacks = {}
    try:
        for ident, frame in (<dict?>sys._current_frames()).items():
            stacks[ident] = stack = []
            while frame is not None:
                stack.append(frame)
                frame = frame.f_back
    finally:
        if was_enabled:
            PyGC_Enable()
    return stacks


def frame_slots(frame):
    if type(frame) is not FrameType:
        raise TypeError("expected a frame")
    cdef int owned
    cdef PyObject* value
    cdef list values = []
    # Appending cannot run a collection, so the frame cannot change between the slots.
    for index in range(frame_slot_count(frame, False)):
        value = frame_slot(frame, index, &owned)
        values.append(None if value == NULL else <object>value)
    return values


def instance_dict(instance):
    try:
        return PyObject_GenericGetDict(instance, NULL)
    except AttributeError:
        return None


def unless_freed(size_t address):
    return <object><PyObject*>address if reference_count(<PyObject*>address) > 0 else None


def bracket(function, before, after):
    return make_bracketed((function, before, after))


cdef int fill_rules(TypeRules& rules, array_type, tuple wanted, list barriers, list hidden) except -1:
    cdef Barrier barrier
    cdef Hidden member
    if array_type is not None:
        require_types((array_type,))
        rules.array = <PyTypeObject*>array_type
    require_types(wanted)
    rules.wanted = <PyObject*>wanted
    for types, level in barriers:
        require_types(types)
        barrier.types = <PyObject*>types
        barrier.level = as_level(level)
        rules.barriers.push_back(barrier)
    for descriptor in hidden:
        if type(descriptor) is not GetSetDescriptorType:
            raise TypeError("expected the descriptor of a native attribute")
        owner = descriptor.__objclass__
        member.type = <PyTypeObject*>owner
        member.member = (<PyGetSetDescrObject*>descriptor).d_getset
        rules.hidden.push_back(member)
    return 0


cdef list as_list(candidate):
    # Cython's `list` means the exact type, but these are subclasses, which it must read without their methods.
    if not isinstance(candidate, list):
        raise TypeError("expected a list")
    return <list>candidate


cdef int fill_guides(Search* search, list guides) except -1:
    cdef Guide guide
    for row in guides:
        guide.address, guide.parent = <const void*><size_t>row[0], <const void*><size_t>row[1]
        guide.references, guide.range = row[2], row[3]
        search.add_guide(guide)
    return 0


cdef int fill_search(Search* search, targets, modules, roots, frames, cuts) except -1:
    cdef tuple row
    for item in as_list(targets):
        search.add_target(<PyObject*>item)
    for row in as_list(frames):
        if type(row[0]) is not FrameType:
            raise TypeError("expected a frame")
        search.add_frame(<PyObject*>row[0], as_level(row[1]))
    for row in as_list(roots):
        search.add_root(<PyObject*>row[0], as_level(row[1]))
    for item in as_list(modules):
        search.add_module(<PyObject*>item)
    for row in as_list(cuts):
        search.add_cut(<PyObject*>row[0], <PyObject*>row[1], as_level(row[2]))
    return 0


cdef int fill_sizes(SizeRules& sizes, array_type, list methods, tuple native_types) except -1:
    cdef SizeMethod row
    if array_type is not None:
        sizes.array = <PyTypeObject*>array_type
    for method in methods:
        if type(method) is not MethodDescriptorType:
            raise TypeError("expected a method that is written in C")
        owner = method.__objclass__
        row.type, row.size_of = <PyTypeObject*>owner, <PyObject*>method
        sizes.methods.push_back(row)
    require_types(native_types)
    sizes.native_types = <PyObject*>native_types
    return 0


def freed_by(
    groups, ours, natives, paths, *, array_type, list barriers, list hidden, list methods, tuple native_types
):
    cdef TypeRules rules
    cdef SizeRules sizes
    cdef vector[Freed] freed
    cdef size_t index
    fill_rules(rules, array_type, (), barriers, hidden)
    fill_sizes(sizes, array_type, methods, native_types)
    cdef Release* release = new Release(rules, len(groups))
    cdef bint was_enabled = PyGC_Disable()
    try:
        for index, group in enumerate(groups):
            for item in as_list(group):
                release.let_go(<PyObject*>item, index)
        for held in ours:
            for item in as_list(held):
                release.discount(<PyObject*>item)
        item = None
        freed = release.freed(sizes)
        for index in range(freed.size()):
            for pointer in freed[index].natives:
                as_list(natives[index]).append(<object>pointer)
            for pointer in freed[index].heaviest:
                as_list(paths[index]).append(<object>pointer)
            as_list(paths[index]).reverse()
    finally:
        del release
        if was_enabled:
            PyGC_Enable()
    return [(freed[index].nbytes, freed[index].heaviest_bytes) for index in range(freed.size())]


def garbage_among(objects, found, *, array_type, list barriers, list hidden):
    cdef TypeRules rules
    fill_rules(rules, array_type, (), barriers, hidden)
    as_list(objects)
    cdef Release* release = new Release(rules, 0)
    cdef bint was_enabled = PyGC_Disable()
    try:
        for pointer in release.garbage_among(<PyObject*>objects):
            as_list(found).append(<object>pointer)
    finally:
        del release
        if was_enabled:
            PyGC_Enable()


cdef class Fence:
    cdef ObjectSet objects

    def __cinit__(self, objects):
        for item in objects:
            self.objects.add(<PyObject*>item)


cdef class HeapImage:
    cdef CHeapImage image

    def __contains__(self, item):
        return self.image.objects.has(<PyObject*>item)


@cython.no_gc  # or a search would take it for a holder of its own lists
cdef class Scales:
    cdef SizeRules sizes
    cdef HeapImage before
    cdef readonly tuple kept
    cdef object blocks
    cdef vector[size_t] watched
    cdef uint64_t least
    cdef readonly HeapImage image
    cdef readonly list addresses, nbytes, earlier, fresh, is_example
    cdef readonly bytes owners
    cdef readonly uint64_t total

    def __cinit__(
        self, *, array_type, list methods, tuple native_types, dict natives, HeapImage earlier, bytes blocks, watched,
        uint64_t least, bint natives_are_new,
    ):
        self.sizes.natives_are_new = natives_are_new
        fill_sizes(self.sizes, array_type, methods, native_types)
        for address, nbytes in natives.items():
            self.sizes.natives[<PyObject*><size_t>address] = nbytes
        self.kept = (array_type, methods, native_types)
        self.before, self.blocks, self.watched, self.least = earlier, blocks, watched, least

    cdef int weigh(self, Search* search, vector[PathNode]& nodes) except -1:
        cdef vector[Branch] branches
        cdef size_t index
        cdef const CHeapImage* before = NULL
        if self.before is not None:
            before = &self.before.image
        self.image = HeapImage()
        cdef Weighing* weighing = new Weighing(search[0], self.sizes, before, self.image.image)
        try:
            if self.blocks is not None:
                weighing.set_blocks(<const Block*><const char*>self.blocks, len(self.blocks) // sizeof(Block))
            for address in self.watched:
                weighing.watch(address)
            branches = weighing.run(self.least)
            self.total = weighing.total()
            self.owners = (<const char*>weighing.owners().data())[: weighing.owners().size() * sizeof(int32_t)]
        finally:
            del weighing
        self.addresses, self.nbytes, self.earlier, self.fresh, self.is_example = [], [], [], [], []
        for index in range(branches.size()):
            nodes.push_back(branches[index].node)
            self.addresses.append(<size_t>branches[index].node.object)
            self.nbytes.append(branches[index].nbytes)
            self.earlier.append(branches[index].earlier)
            self.fresh.append(branches[index].fresh)
            self.is_example.append(branches[index].is_example)
        return 0


cdef extern from "Python.h":
    bint is_exact_tuple "PyTuple_CheckExact"(PyObject*)
    Py_ssize_t references_to "Py_REFCNT"(PyObject*)
    Py_ssize_t tuple_size "PyTuple_GET_SIZE"(PyObject*)
    PyObject* tuple_item "PyTuple_GET_ITEM"(PyObject*, Py_ssize_t)


cdef bint may_be_unfinished(PyObject* item, bint program_runs):
    """`tuple(generator)` resizes its result, and raises SystemError if anything else refers to it by then."""
    if not is_exact_tuple(item) or references_to(item) != 1 or tuple_size(item) == 0:
        return False
    return program_runs or tuple_item(item, tuple_size(item) - 1) == NULL


cdef tuple items_so_far(PyObject* item):
    return tuple([<object>tuple_item(item, n) for n in range(tuple_size(item)) if tuple_item(item, n) != NULL])


def search(
    int scope,
    targets,
    objects,
    *,
    modules,
    roots,
    frames,
    cuts,
    list barriers not None,
    list hidden not None,
    tuple wanted not None,
    array_type,
    Watermark mark,
    list tracked,
    bint frames_in_order,
    Scales scales,
    list guides not None,
    Fence fence,
):
    cdef TypeRules rules
    cdef vector[PathNode] nodes
    cdef const CWatermark* ages = NULL
    cdef PyObject* listed = NULL
    cdef size_t index
    fill_rules(rules, array_type, wanted, barriers, hidden)
    if fence is not None:
        rules.fence = &fence.objects
    if not 0 <= scope <= <int>Scope.NEAR:
        raise ValueError("no such scope")
    if scope == <int>Scope.WHOLE and tracked is None:
        require_lists()
    if mark is not None and mark.require_planted() == 0 and mark.mark.loss() == Loss.NONE:
        ages = &mark.mark
    if tracked is not None:
        listed = <PyObject*>tracked

    cdef Search* running = new Search(rules, <Scope>scope)
    # A tp_traverse may allocate: EagerTensor's creates the tensor's __dict__. Before 3.12 that can start a
    # collection, which would free objects that the search points to.
    cdef bint was_enabled = PyGC_Disable()
    try:
        fill_guides(running, guides)
        fill_search(running, targets, modules, roots, frames, cuts)
        if frames_in_order:
            running.take_frames_in_order()
        if scales is not None:
            running.reach_everything()
        running.run(ages, listed)
        if scales is None:
            nodes = running.paths()
        else:
            scales.weigh(running, nodes)
        garbage_acts = running.garbage_acts()
    finally:
        del running
        if was_enabled:
            PyGC_Enable()
    # Take the references before anything below can run a collection.
    for index in range(nodes.size()):
        if nodes[index].parent < 0 and may_be_unfinished(nodes[index].object, frames_in_order):
            as_list(objects).append(items_so_far(nodes[index].object))
        else:
            as_list(objects).append(<object>nodes[index].object)
    return (
        [nodes[index].parent for index in range(nodes.size())],
        [nodes[index].level for index in range(nodes.size())],
        [index for index in range(nodes.size()) if nodes[index].is_target],
        [nodes[index].is_new for index in range(nodes.size())],
        [nodes[index].found for index in range(nodes.size())],
        [nodes[index].excess for index in range(nodes.size())],
        garbage_acts,
        [nodes[index].lasting for index in range(nodes.size())],
        [nodes[index].is_in_doubt for index in range(nodes.size())],
    )
