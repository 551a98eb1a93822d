// The one door into Python. leakcheck/tf/_device.pyi describes it.
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <optional>

#include "bfc_allocator.h"
#include "devices.h"
#include "doubt.h"
#include "memory_map.h"
#include "tensor_buffers.h"

namespace py = pybind11;
using namespace leakcheck;

static void* context_in(const py::capsule& eager_context) {
  const char* name = eager_context.name();  // older versions of TensorFlow give it none
  if (name && std::string_view(name) != "TFE_Context") throw Doubt(std::string("the capsule holds a ") + name);
  return eager_context.get_pointer();
}

PYBIND11_MODULE(_device, module) {
  module.doc() = "Statistics and live allocations of TensorFlow's allocators.";

  py::register_local_exception<Doubt>(module, "Doubt", PyExc_RuntimeError);

  py::class_<MemoryMap>(module, "MemoryMap", py::module_local())
      .def(py::init<>())
      .def(py::init([](const py::bytes& dump) { return MemoryMap(static_cast<std::string_view>(dump)); }))
      .def_property_readonly("requested", &MemoryMap::requested)
      .def_property_readonly("in_chunks", &MemoryMap::in_chunks)
      .def_property_readonly("count", &MemoryMap::count)
      .def("minus", &MemoryMap::minus);

  py::class_<Statistics>(module, "Statistics", py::module_local())
      .def_readonly("allocations", &Statistics::allocations)
      .def_readonly("in_use", &Statistics::in_use)
      .def_readonly("peak", &Statistics::peak)
      .def_readonly("largest", &Statistics::largest)
      .def_property_readonly("limit", [](const Statistics& statistics) {
        return statistics.has_limit == 1 ? std::optional(statistics.limit) : std::nullopt;
      });

  py::class_<BfcAllocator>(module, "Allocator", py::module_local())
      .def_property_readonly("class_name", &BfcAllocator::class_name)
      .def_property_readonly("address", &BfcAllocator::address)
      .def("statistics", &BfcAllocator::statistics)
      .def("reset_peak", &BfcAllocator::reset_peak)
      .def("memory_map", &BfcAllocator::memory_map);

  py::class_<TensorBuffers>(module, "TensorBuffers", py::module_local())
      .def(py::init([](const py::capsule& eager_context, const std::string& extension) {
        return TensorBuffers(context_in(eager_context), extension);
      }))
      .def("of", [](TensorBuffers& self, py::handle tensor) {
        const std::string_view type = Py_TYPE(tensor.ptr())->tp_name;
        if (type.substr(type.rfind('.') + 1) != "EagerTensor") throw py::type_error("expected an EagerTensor");
        return self.of(tensor.ptr());
      });

  module.def("allocator_of", [](const py::capsule& eager_context, const std::string& device) {
    return BfcAllocator(allocator_of(context_in(eager_context), device));
  });
  module.def("cpu_allocator", [] { return BfcAllocator(cpu_allocator()); });
}
