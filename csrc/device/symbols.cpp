#include "symbols.h"

#include "doubt.h"

#if defined(__linux__) && defined(__GLIBCXX__) && defined(__LP64__)

#include <cxxabi.h>
#include <dlfcn.h>

#include <cstdlib>
#include <memory>
#include <typeinfo>

namespace leakcheck {
namespace {

// The Itanium ABI puts an object's type_info just before the address that its vtable pointer holds.
const std::type_info& type_of(const void* object) {
  return *(*static_cast<const std::type_info* const* const*>(object))[-1];
}

bool begins_with(const std::type_info& type, const std::type_info& wanted) {
  if (type == wanted) return true;
  if (auto* single = dynamic_cast<const abi::__si_class_type_info*>(&type)) {
    return begins_with(*single->__base_type, wanted);
  }
  if (auto* multiple = dynamic_cast<const abi::__vmi_class_type_info*>(&type)) {
    const abi::__base_class_type_info& first = multiple->__base_info[0];
    return !first.__is_virtual_p() && first.__offset() == 0 && begins_with(*first.__base_type, wanted);
  }
  return false;
}

}  // namespace

void* symbol(const char* mangled) {
  bool loaded = false;
  for (const char* name : {"libtensorflow_framework.so.2", "libtensorflow_cc.so.2"}) {
    void* library = dlopen(name, RTLD_LAZY | RTLD_NOLOAD);
    if (!library) continue;
    loaded = true;
    void* address = dlsym(library, mangled);
    dlclose(library);
    if (address) return address;
  }
  throw Doubt(loaded ? std::string("TensorFlow does not export ") + mangled : "TensorFlow is not loaded");
}

void* symbol_in(const std::string& path, const char* mangled) {
  void* library = dlopen(path.c_str(), RTLD_LAZY | RTLD_NOLOAD);
  if (!library) throw Doubt("TensorFlow is not loaded");
  void* address = dlsym(library, mangled);
  dlclose(library);
  if (!address) throw Doubt(std::string("TensorFlow does not export ") + mangled);
  return address;
}

std::string class_of(const void* object) {
  const char* mangled = type_of(object).name();
  std::unique_ptr<char, void (*)(void*)> name(abi::__cxa_demangle(mangled, nullptr, nullptr, nullptr), std::free);
  return name ? name.get() : mangled;
}

bool is_a(const void* object, const char* typeinfo) {
  return object && begins_with(type_of(object), *static_cast<const std::type_info*>(symbol(typeinfo)));
}

}  // namespace leakcheck

#else

namespace leakcheck {

static const char* const kElsewhere = "the exact reader needs 64-bit Linux and libstdc++";

void* symbol(const char*) { throw Doubt(kElsewhere); }
void* symbol_in(const std::string&, const char*) { throw Doubt(kElsewhere); }
std::string class_of(const void*) { throw Doubt(kElsewhere); }
bool is_a(const void*, const char*) { throw Doubt(kElsewhere); }

}  // namespace leakcheck

#endif
