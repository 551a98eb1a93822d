import pytest

from leakcheck.meters.symbol_names import function_name, library_name


@pytest.mark.parametrize(
    ("file", "name"),
    [
        ("_speedups.cpython-311-x86_64-linux-gnu.so", "_speedups"),
        ("_message.abi3.so", "_message"),
        ("libtensorflow_cc.so.2", "libtensorflow_cc"),
        ("libhdf5-1a2b3c4d.so.310.5.1", "libhdf5"),
        ("libc-2.31.so", "libc"),
        ("libstdc++.so.6", "libstdc++"),
        ("libpython3.11.so.1.0", "python"),
    ],
)
def test_library_names(file, name):
    assert library_name(file) == name


@pytest.mark.parametrize(
    ("demangled", "name"),
    [
        ("forget.constprop.0", "forget"),
        ("a::(anonymous namespace)::Name[abi:cxx11](int) const [clone .cold]", "a::Name"),
        ("std::vector<int, b<c> >* a::Table<long, void (*)(int)>::Grow<3>(char*)", "a::Table::Grow"),
        ("a::Op::Compute(b*)::{lambda(int)#2}::operator()(int) const", "a::Op::Compute"),
        ("a::Log::operator<<(int)", "a::Log::operator"),
        ("absl::lts_20250814::Status::Rep()", "absl::Status::Rep"),
        ("", ""),
    ],
)
def test_function_names(demangled, name):
    assert function_name(demangled) == name
