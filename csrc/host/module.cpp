// The one door into Python. leakcheck/meters/_hooks.pyi describes it.
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <cstring>
#include <map>
#include <memory>
#include <utility>

#include "heap_totals.h"
#include "platform.h"
#include "runtime_counts.h"

#if LEAKCHECK_HOOKS && !defined(Py_GIL_DISABLED)
#include "frame_names.h"
#include "recorder.h"
#include "recording.h"
#endif

namespace py = pybind11;
using namespace leakcheck;

namespace {

void* context_in(const py::capsule& eager_context) {
  const char* name = eager_context.name();  // older versions of TensorFlow give it none
  return !name || std::string_view(name) == "TFE_Context" ? eager_context.get_pointer() : nullptr;
}

#if LEAKCHECK_HOOKS && !defined(Py_GIL_DISABLED)

const char* const kWhyUnavailable = "";

std::uint32_t& pauses() { return this_thread.paused; }

py::str text(const std::string& bytes) {
  PyObject* decoded = PyUnicode_DecodeUTF8(bytes.data(), static_cast<Py_ssize_t>(bytes.size()), "surrogateescape");
  if (!decoded) throw py::error_already_set();
  return py::reinterpret_steal<py::str>(decoded);
}

py::tuple describe_site(const Recording& recording, std::uint32_t id) {
  const auto entry = recording.sites().find(id);
  if (entry == recording.sites().end()) throw py::key_error("this recording has no site " + std::to_string(id));
  const Site& site = *entry->second;
  if (!std::all_of(site.frames.begin(), site.frames.end(), is_looked_up)) {
    std::vector<std::uintptr_t> unknown;
    for (const auto& other : recording.sites()) {
      const auto& frames = other.second->frames;
      std::remove_copy_if(frames.begin(), frames.end(), std::back_inserter(unknown), is_looked_up);
    }
    look_up(std::move(unknown));
  }
  return py::make_tuple(site.frames, text(site.function), text(site.file), site.line, site.is_python);
}

py::list totals(std::string_view packed, std::optional<std::string_view> claimed) {
  const std::size_t count = packed.size() / sizeof(PackedBlock);
  if (claimed && claimed->size() != count) throw py::value_error("claimed must have one byte for each block");
  std::map<std::pair<std::uint32_t, std::uint32_t>, std::uint64_t> sums;
  for (std::size_t index = 0; index < count; ++index) {
    if (claimed && (*claimed)[index]) continue;
    PackedBlock block;
    std::memcpy(&block, packed.data() + index * sizeof block, sizeof block);
    sums[{block.label, block.site}] += block.weight;
  }
  py::list rows;
  for (const auto& [key, sum] : sums) rows.append(py::make_tuple(key.first, key.second, sum));
  return rows;
}

void define_hooks(py::module_& module) {
  py::class_<Recording>(module, "Recording", py::module_local())
      .def(py::init<std::uint64_t, std::vector<std::string>>())
      .def("close", &Recording::close)
      .def("is_open", &Recording::is_open)
      .def("label", &Recording::label)
      .def("live_bytes", &Recording::live_bytes)
      .def("levels", &Recording::levels)
      .def("site", describe_site)
      .def("blocks", [](Recording& self) {
        const std::vector<PackedBlock> blocks = self.blocks();
        return py::bytes(reinterpret_cast<const char*>(blocks.data()), blocks.size() * sizeof(PackedBlock));
      });
  py::register_local_exception<Unavailable>(module, "Unavailable");
  module.def("totals", totals);
  module.def("name_of", [](std::uintptr_t address) {
    const auto [library, function] = name_of(address);
    return py::make_tuple(text(library), text(function));
  });
  module.def("drop_stale_names", drop_stale_names);
  module.def("table_sizes", []() -> std::array<std::size_t, 3> {
    LedgerLock ledger;
    if (!ledger.get()) return {};
    return {ledger->block_count(), ledger->sites.size(), ledger->epoch_count()};
  });
  module.def("stop_reading_python", stop_reading_python);
  small_object_totals();  // it has to see CPython's allocator once before any hook is around it
}

#else

const char* const kWhyUnavailable =
    LEAKCHECK_HOOKS ? "the hooks need a Python with the GIL" : "the hooks need Linux with glibc, on x86-64 or AArch64";

std::uint32_t& pauses() {
  static thread_local std::uint32_t count = 0;
  return count;
}

void define_hooks(py::module_&) {}

#endif

// It begins when it is made, so that neither it nor its bound methods are recorded. It also ends when it is dropped:
// on Python 3.14, Ctrl-C can come after __enter__ has returned and before __exit__ is sure to be called.
class Paused {
 public:
  ~Paused() { end(); }
  void begin() {
    if (!count_) ++*(count_ = &pauses());
  }
  void end() {
    if (std::exchange(count_, nullptr) == &pauses()) --pauses();
  }

 private:
  std::uint32_t* count_ = nullptr;
};

std::unique_ptr<Paused> pause_thread() {
  Paused meanwhile;
  meanwhile.begin();
  auto paused = std::make_unique<Paused>();
  paused->begin();
  return paused;
}

}  // namespace

PYBIND11_MODULE(_hooks, module) {
  module.doc() = "Hooks on the process's allocators, and the counts that need none.";
  module.attr("WHY_UNAVAILABLE") = kWhyUnavailable;
  define_hooks(module);

  py::class_<Paused>(module, "Paused", py::module_local())
      .def("__enter__", &Paused::begin)
      .def("__exit__", [](Paused& self, py::handle, py::handle, py::handle) { self.end(); });
  module.def("paused", pause_thread);

  module.def("heap_totals", []() -> std::optional<std::pair<std::uint64_t, std::uint64_t>> {
    const std::optional<HeapTotals> large = malloc_totals();
    if (!large) return std::nullopt;
    const HeapTotals small = small_object_totals();
    return std::pair(large->in_use + small.in_use, large->free + small.free);
  });

  // A thread that holds one of TensorFlow's locks may be waiting for the GIL.
  module.def("cached_kernels", [](const py::capsule& eager_context) {
    void* context = context_in(eager_context);
    py::gil_scoped_release released;
    return cached_kernels(context);
  });
  module.def("describe_resources", [](const py::capsule& eager_context) -> std::optional<py::bytes> {
    void* context = context_in(eager_context);
    const auto description = (py::gil_scoped_release(), describe_resources(context));
    return description ? std::optional(py::bytes(*description)) : std::nullopt;
  });
}
