// TensorFlow's C++ functions and types, found at run time in the libraries that the process has loaded.
#pragma once

#include <string>

namespace leakcheck {

// The address of a mangled name. Never loads a library. Throws Doubt if it is not there.
void* symbol(const char* mangled);

// The same for a library that is loaded from `path`, or one that it depends on.
void* symbol_in(const std::string& path, const char* mangled);

// A member function is called as a plain function that takes the object first.
template <typename Signature>
Signature* function(const char* mangled) {
  return reinterpret_cast<Signature*>(symbol(mangled));
}

// The most derived class of a polymorphic object, as C++ spells it.
std::string class_of(const void* object);

// Whether `object` is, or begins with a base of, the class that `typeinfo` names ("_ZTI...").
bool is_a(const void* object, const char* typeinfo);

}  // namespace leakcheck
