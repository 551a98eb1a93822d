"""The hooks under hard conditions, each in a process of its own."""

import ctypes.util
import os
import platform
import shutil

import pytest

from support.forgetful import compile_library

SANITIZED = "asan" in os.environ.get("LD_PRELOAD", "")

NATIVE = r"""
#include <dlfcn.h>
#include <malloc.h>
#include <ucontext.h>
#include <atomic>
#include <cerrno>
#include <cstdint>
#include <cstdlib>
#include <new>
#include <string>
#include <thread>

static void* volatile latest;
static volatile std::size_t too_much = SIZE_MAX / 2;
static std::atomic<bool> stopped;
static int handled;
static void (*volatile release)(void*) = free;

extern "C" {
void keep_from_every_allocator() {
  void* block;
  latest = calloc(10, 100);
  latest = realloc(malloc(5), 1000);
  latest = reallocarray(nullptr, 10, 100);
  latest = memalign(64, 1000);
  latest = aligned_alloc(8, 1000);
  latest = posix_memalign(&block, 64, 1000) ? nullptr : block;
  latest = operator new(1000);
  latest = operator new[](1000, std::nothrow);
  latest = operator new(1000, std::align_val_t(256));
  latest = operator new[](1000, std::align_val_t(256), std::nothrow);
  operator delete(latest = operator new(7), 7);
  operator delete[](latest = operator new[](7, std::align_val_t(64)), std::align_val_t(64));
  release(latest = malloc(7));
  latest = nullptr;
}

int first_broken_promise() {
  errno = EDOM;
  free(latest = malloc(10));
  if (errno != EDOM) return 1;
  if ((latest = malloc(too_much)) || errno != ENOMEM) return 2;
  if ((latest = operator new(too_much, std::nothrow))) return 3;
  if (std::uintptr_t(latest = operator new(10, std::align_val_t(4096))) % 4096) return 4;
  std::set_new_handler([] { if (++handled == 3) std::set_new_handler(nullptr); });
  try {
    latest = operator new(too_much);
  } catch (const std::bad_alloc&) {
    return handled == 3 ? 0 : 5;
  }
  return 6;
}

void leak_once() { latest = malloc(100); }
void leak_on_threads() {
  std::thread threads[4];
  for (auto& thread : threads) thread = std::thread([] {
    for (int i = 0; i < 5000; ++i) { leak_once(); void* volatile own = realloc(malloc(8), 99); free(own); }
  });
  for (auto& thread : threads) thread.join();
}

void churn() { while (!stopped) { void* volatile own = realloc(malloc(50), 5000); free(own); } }
void churn_natively() { std::thread(churn).detach(); }
void load_for_ever(const char* path) {
  while (!stopped) { void* handle = dlopen(path, RTLD_NOW); dlsym(handle, "f"); dlclose(handle); }
}

void leak_in_a_coroutine() {
  static char stack[1 << 18];
  static ucontext_t outside, inside;
  getcontext(&inside);
  inside.uc_stack = {stack, 0, sizeof stack};
  inside.uc_link = &outside;
  makecontext(&inside, leak_once, 0);
  swapcontext(&outside, &inside);
}

void* valloc_as_bound() { return (void*)valloc; }
int finds_its_neighbour() { return dlopen("libneighbour.so", RTLD_NOW) && dlsym(RTLD_DEFAULT, "leak_once"); }
}

#ifdef __x86_64__
asm(".text; .globl wild; .type wild, @function; wild: push %rbp; mov %rdi, %rbp; mov $100, %edi;"
    "call malloc@PLT; pop %rbp; ret; .size wild, . - wild");
#endif
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("native")
    compile_library(
        "#include <stdlib.h>\nvoid* f(void) { return malloc(1); }", folder / "libneighbour.so", "-Wl,-z,now"
    )
    flags = ["-std=c++17", "-pthread", "-ldl", "-Wl,--enable-new-dtags,-rpath,$ORIGIN"]
    compile_library(NATIVE, folder / "libnative.so", *flags, compiler="c++")
    return folder


@pytest.fixture
def run_native(run, folder):
    """Like `run`, with the library above as `native`."""
    start = f"import ctypes; FOLDER = {str(folder)!r}; native = ctypes.CDLL(FOLDER + '/libnative.so')\n"
    return lambda code, **variables: run(f"{start}if True:{code}", **variables)


@pytest.mark.parametrize("allocator", ["", "jemalloc", "tcmalloc_minimal"])
def test_every_allocating_function_counts_once_and_totals_move(run_native, allocator):
    library = allocator and ctypes.util.find_library(allocator)
    if library is None or (library and SANITIZED):
        pytest.skip(f"{allocator} cannot be preloaded")
    code = """
        from leakcheck.meters.heap_totals import heap_in_use
        recording = Recording()
        native.keep_from_every_allocator()
        print(leaked(recording, "keep_from_every_allocator"))
        before = heap_in_use()
        kept = bytes((40 << 20) - 100)
        print(before and round((heap_in_use() - before) / (10 << 20)))
    """
    output = run_native(code, **({"LD_PRELOAD": library} if library else {}))
    assert output.split() == ["10000", "None" if SANITIZED else "4"]


@pytest.mark.skipif(SANITIZED, reason="the sanitizer aborts where operator new would throw")
def test_errno_alignment_and_bad_alloc_are_as_without_hooks(run_native):
    code = """
        recording = Recording()
        print(native.first_broken_promise())
        forgetful.forget_bytes()
        print(leaked(recording))
    """
    assert run_native(code).split() == ["0", "100"]


def test_closing_takes_the_hooks_out(run_native):
    code = """
        native.valloc_as_bound.restype = ctypes.c_void_p
        def state():
            allocator = (ctypes.c_void_p * 5)()
            ctypes.pythonapi.PyMem_GetAllocator(2, allocator)
            pages = [line for line in open("/proc/self/maps") if "libnative" in line]
            return native.valloc_as_bound(), list(allocator), pages
        before = state()
        recording = Recording()
        during = state()
        del recording
        print([a == b for a, b in zip(before, during)], state() == before)
    """
    assert run_native(code) == "[False, False, True] True"


def test_native_threads_lose_no_block_and_borrow_the_line(run_native):
    code = """
        recording = Recording()
        exec(compile("leak = native.leak_on_threads; bytes(999); leak()", "user.py", "exec"))
        levels = recording.levels()
        print(leaked(recording, "leak_once"), recording.site(max(levels, key=levels.get)).line)
    """
    assert run_native(code) == "2000000 user.py:1"


def test_a_library_loaded_later_is_hooked_at_once(run, folder):
    code = f"""
        import ctypes
        recording = Recording()
        native = ctypes.CDLL({str(folder / "libnative.so")!r})
        native.leak_once()
        print(leaked(recording, "leak_once"))
    """
    assert run(code) == "100"


@pytest.mark.skipif(SANITIZED, reason="the sanitizer's own dlopen loses the caller")
def test_dlopen_and_dlsym_still_search_on_behalf_of_their_caller(run_native):
    assert run_native("\n recording = Recording(); print(native.finds_its_neighbour())") == "1"


def test_switching_on_and_off_while_threads_allocate_and_load(run_native):
    code = """
        import threading
        native.churn_natively()
        path = FOLDER.encode() + b"/libneighbour.so"
        threading.Thread(target=native.load_for_ever, args=[path], daemon=True).start()
        seen = 0
        for turn in range(100):
            recording = Recording()
            forgetful.forget_bytes()
            seen += leaked(recording)
            recording.close()
        print(seen, flush=True)
        os._exit(0)
    """
    assert run_native(code) == "10000"


@pytest.mark.skipif(SANITIZED, reason="the sanitizer's allocator is not safe across such a fork")
def test_fork_under_load(run_native):
    code = """
        import signal
        recording = Recording()
        native.churn_natively()
        for _ in range(20):
            forgetful.forget_bytes()
            if os.fork() == 0:
                signal.alarm(20)
                was_open = recording.is_open
                own = Recording()
                recording.close()
                forgetful.forget_bytes()
                os._exit(was_open or leaked(own) != 100)
            assert os.wait()[1] == 0
        print(leaked(recording))
    """
    assert run_native(code) == "2000"


@pytest.mark.skipif(platform.machine() != "x86_64", reason="written in x86-64 assembly")
def test_wild_frame_pointers_and_foreign_stacks(run_native):
    code = """
        recording = Recording()
        top = int(next(line for line in open("/proc/self/maps") if "[stack]" in line).split()[0].split("-")[1], 16)
        wild = [0, 1, 8, 2**64 - 8, 2**47, id(native), *range(top - 40_000, top + 8000, 8)]
        for pointer in wild:
            native.wild(ctypes.c_uint64(pointer))
        native.leak_in_a_coroutine()
        print(leaked(recording, "wild") == 100 * len(wild), leaked(recording, "leak_once"))
    """
    assert run_native(code) == "True 100"


@pytest.mark.parametrize(
    "steps",
    ["start open stop close", "start open close stop", "open start stop close", "open start close stop"],
)
def test_tracemalloc_in_any_order(run, steps):
    code = f"""
        import tracemalloc
        recording, kept = None, []
        for step in {steps.split() * 2}:
            if step == "open":
                recording = Recording()
            else:
                recording.close() if step == "close" else getattr(tracemalloc, step)()
            kept.clear()
            is_open = recording and recording.is_open
            assert not is_open or recording.live_bytes() < 100_000, step
            kept += [bytes(200) for _ in range(5000)]
            if is_open:
                seen = sum(n for id, n in recording.levels().items() if recording.site(id).is_python)
                assert 1_165_000 < seen < 1_300_000, (step, seen)
            assert not tracemalloc.is_tracing() or tracemalloc.get_traced_memory()[0] > 1_000_000
        print("done")
    """
    assert run(code) == "done"


def test_ctrl_c_at_any_moment_leaves_nothing_on_or_paused(run):
    code = """
        import gc, signal
        from leakcheck.meters import _hooks
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        def work():
            while True:
                recording = Recording()
                recording.label(1)
                with paused():
                    recording.levels()
                recording.close()
        for turn in range(200):
            try:
                signal.setitimer(signal.ITIMER_REAL, 1e-5 * (turn + 1))
                work()
            except KeyboardInterrupt:
                pass
        gc.collect()
        print(*_hooks.table_sizes())
        recording = Recording()
        forgetful.forget_bytes()
        print(leaked(recording))
    """
    assert run(code).split() == ["0", "0", "0", "100"]


def test_exit_with_the_hooks_on_and_threads_running(run_native):
    code = """
        import threading
        recording = Recording()
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(recording))
        native.churn_natively()
        threading.Thread(target=native.churn, daemon=True).start()
        print("leaving")
    """
    assert run_native(code) == "leaving"


def test_a_library_that_was_replaced_on_disk_has_no_names(run, folder, tmp_path):
    copy = shutil.copy(folder / "libnative.so", tmp_path / "libcopy.so")
    other = shutil.copy(folder / "libneighbour.so", tmp_path / "other.so")
    code = f"""
        import ctypes
        leak = ctypes.CDLL({str(copy)!r}).leak_once
        os.replace({str(other)!r}, {str(copy)!r})
        recording = Recording()
        leak()
        print(Frame("libcopy.so", "") in [recording.site(id).frames[0] for id in recording.levels()])
    """
    assert run(code) == "True"
