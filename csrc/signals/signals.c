/* Catches the signals that a program leaves at their default, without Python's `signal` module.
 *
 * A Python handler would not run while the main thread is in native code. The program would also see it, and
 * many libraries install their own handler only where they find the default.
 */
#include <Python.h>

#include <errno.h>
#include <signal.h>
#include <time.h>
#include <unistd.h>

/* If no Python thread takes up a SIGTERM in this time, native code has the GIL and may never give it back. */
#define ANSWER_SECONDS 10

static volatile sig_atomic_t owner, is_terminated, is_asked, is_halted, is_main_spared;
static volatile time_t deadline;

static void install(int number, void (*handler)(int)) {
    struct sigaction action = {0};
    action.sa_handler = handler;
    action.sa_flags = SA_RESTART;
    sigemptyset(&action.sa_mask);
    sigaction(number, &action, NULL);
}

static int has_handler(int number, void (*handler)(int)) {
    struct sigaction action;
    return sigaction(number, NULL, &action) == 0 && action.sa_handler == handler;
}

static void die_of(int number) {
    sigset_t only;
    sigemptyset(&only);
    sigaddset(&only, number);
    install(number, SIG_DFL);
    pthread_sigmask(SIG_UNBLOCK, &only, NULL);
    raise(number);
    _exit(128 + number); /* the first process of a container is immune to a signal at its default */
}

static time_t now(void) {
    struct timespec moment;
    clock_gettime(CLOCK_MONOTONIC, &moment);
    return moment.tv_sec;
}

static void on_alarm(int number) {
    (void)number;
    if (now() >= deadline) die_of(SIGTERM);
    alarm(1);
}

static void set_deadline(long seconds) {
    deadline = now() + seconds;
    install(SIGALRM, on_alarm);
    alarm(1);
}

/* The main thread runs this between two bytecodes, where it holds no lock of the allocator or the interpreter. */
static int stay_if_halted(void *unused) {
    (void)unused;
    if (is_halted && !is_main_spared && owner == getpid()) {
        PyEval_SaveThread();
        for (;;) pause();
    }
    return 0;
}

static void halt(void) {
    is_halted = 1;
    /* It takes a lock, which CPython's own handler also risks. The deadline ends a process that is stuck on it. */
    Py_AddPendingCall(stay_if_halted, NULL);
}

static void on_signal(int number) {
    int saved = errno;
    if (owner != getpid()) die_of(number); /* a fork that nobody follows */
    if (number == SIGUSR1) {
        is_asked = 1;
    } else if (!is_terminated) {
        is_terminated = 1;
        set_deadline(ANSWER_SECONDS);
        halt();
    }
    errno = saved;
}

static PyObject *py_catch(PyObject *module, PyObject *argument) {
    int number = (int)PyLong_AsLong(argument);
    if (PyErr_Occurred()) return NULL;
    if (owner != getpid()) {
        is_terminated = is_asked = is_halted = is_main_spared = 0;
        owner = getpid();
    }
    if (has_handler(number, SIG_DFL)) install(number, on_signal);
    Py_RETURN_NONE;
}

static PyObject *py_release(PyObject *module, PyObject *unused) {
    if (has_handler(SIGTERM, on_signal)) install(SIGTERM, SIG_DFL);
    if (has_handler(SIGUSR1, on_signal)) install(SIGUSR1, SIG_DFL);
    if (is_terminated && owner == getpid()) die_of(SIGTERM);
    Py_RETURN_NONE;
}

static PyObject *py_is_terminated(PyObject *module, PyObject *unused) {
    return PyBool_FromLong(is_terminated && owner == getpid());
}

static PyObject *py_take_request(PyObject *module, PyObject *unused) {
    if (!is_asked) Py_RETURN_FALSE;
    is_asked = 0;
    Py_RETURN_TRUE;
}

static PyObject *py_halt(PyObject *module, PyObject *argument) {
    long seconds = PyLong_AsLong(argument);
    if (PyErr_Occurred()) return NULL;
    set_deadline(seconds);
    halt();
    Py_RETURN_NONE;
}

static PyObject *py_spare_main(PyObject *module, PyObject *argument) {
    is_main_spared = argument == Py_True;
    stay_if_halted(NULL);
    Py_RETURN_NONE;
}

static PyMethodDef methods[] = {
    {"catch", py_catch, METH_O, NULL},
    {"release", py_release, METH_NOARGS, NULL},
    {"is_terminated", py_is_terminated, METH_NOARGS, NULL},
    {"take_request", py_take_request, METH_NOARGS, NULL},
    {"halt", py_halt, METH_O, NULL},
    {"spare_main", py_spare_main, METH_O, NULL},
    {NULL, NULL, 0, NULL},
};

static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "_signals", .m_size = -1, .m_methods = methods};

PyMODINIT_FUNC PyInit__signals(void) { return PyModule_Create(&definition); }
