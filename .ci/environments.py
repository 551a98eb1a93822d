"""Builds and tests the package in throwaway environments, outside the checkout.

sanitize  the native core's tests under AddressSanitizer and UBSan (needs GCC on Linux)
matrix    the native core on every Python from 3.10 to 3.15 that can be found, and the checks on several TensorFlows
delivery  an sdist, a wheel and a git URL, each installed and made to find a leak
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
VERSIONS = ("3.10", "3.11", "3.12", "3.13", "3.14", "3.15")
NATIVE = ["pytest", "pytest-asyncio", "numpy"]
NATIVE_TESTS = ["tests/heap", "tests/meters"]

# Python, TensorFlow, its tf_keras, and the tests. The stand-in GPU needs tensorflow-cpu.
SHORT = [
    f"tests/engine/{name}.py"
    for name in ("holders/test_messages", "check/test_forms", "check/test_odd_conditions")
]
WITHOUT_GPU = [
    *(f"tests/engine/{name}" for name in ("check", "tensors", "holders")),
    "tests/engine/host/test_host_growth.py",
    "tests/pytest_plugin/test_blame.py",
]
WITH_GPU = [*WITHOUT_GPU, "tests/engine/bytes", "tests/tf"]
TENSORFLOWS = [
    ("3.10", "tensorflow-cpu==2.16.*", "tf_keras==2.16.*", WITH_GPU),
    ("3.12", "tensorflow-cpu==2.19.*", "tf_keras==2.19.*", WITH_GPU),
    ("3.13", "tensorflow", "tf_keras", WITHOUT_GPU),
    ("3.14", "tensorflow-cpu", "tf_keras", WITHOUT_GPU),
]


def run(*command, cwd=None, **variables):
    subprocess.run([str(word) for word in command], cwd=cwd, env={**os.environ, **variables}, check=True)


def find_python(version, folder):
    """Look on the PATH, then in pyenv, then ask micromamba."""
    pyenv = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"))
    for candidate in [
        shutil.which(f"python{version}"),
        *sorted(pyenv.glob(f"versions/{version}.*/bin/python")),
    ]:
        if (
            candidate
            and subprocess.run([candidate, "-c", "import ensurepip"], capture_output=True).returncode == 0
        ):
            return candidate
    prefix = folder / f"python{version}"
    if shutil.which("micromamba") and not prefix.exists():
        subprocess.run(
            ["micromamba", "create", "-qy", "-p", prefix, "-c", "conda-forge", f"python={version}"]
        )
    return prefix / "bin/python" if (prefix / "bin/python").exists() else None


class Environment:
    def __init__(self, python, folder):
        self.folder = Path(tempfile.mkdtemp(dir=folder))
        run(python, "-m", "venv", self.folder / "venv")
        self.python = self.folder / "venv/bin/python"

    def install(self, *requirements, **variables):
        run(self.python, "-m", "pip", "install", "--quiet", "--no-compile", *requirements, **variables)

    def source(self):
        """Return a copy of the sources, so that no build of one environment reaches another."""
        leave = shutil.ignore_patterns(".*", "build", "dist", "*.so", "*.egg-info", "__pycache__")
        return shutil.copytree(ROOT, self.folder / "source", ignore=leave)

    def test(self, *arguments, **variables):
        """Run tests on the installed package: the copy of the sources loses its own."""
        shutil.rmtree(self.folder / "source/leakcheck")
        run(self.python, "-m", "pytest", "-q", *arguments, cwd=self.folder / "source", **variables)
        shutil.rmtree(self.folder)


def sanitize(folder, options):
    flags = "-fsanitize=address,undefined -fno-sanitize-recover=undefined -fno-omit-frame-pointer -O1 -g"
    environment = Environment(sys.executable, folder)
    environment.install(environment.source(), *NATIVE, CFLAGS=flags, CXXFLAGS=flags, LDFLAGS=flags)
    libraries = [
        subprocess.getoutput(f"c++ -print-file-name={name}") for name in ("libasan.so", "libstdc++.so")
    ]
    # CPython frees little at exit, and its own allocator would hide objects from the sanitizer.
    variables = {
        "LD_PRELOAD": " ".join(libraries),
        "ASAN_OPTIONS": "detect_leaks=0:allocator_may_return_null=1",
        "PYTHONMALLOC": "malloc",
    }
    environment.test(*NATIVE_TESTS, "--capture=sys", **variables)


def matrix(folder, options):
    pythons = {version: find_python(version, folder) for version in VERSIONS}
    plans = [
        (version, [], "", NATIVE_TESTS)
        for version in VERSIONS
        if version not in _run_with_tensorflow(options)
    ]
    for version, tensorflow, tf_keras, tests in TENSORFLOWS[:1] if options.short else TENSORFLOWS:
        plans.append((version, [tensorflow], tf_keras, [*NATIVE_TESTS, *(SHORT if options.short else tests)]))
    results = []
    for version, tensorflow, tf_keras, tests in plans:
        name = f"Python {version}, {' '.join(tensorflow) or 'native core alone'}"
        if options.only not in name:
            continue
        print(f"== {name}", flush=True)
        if pythons[version] is None:
            results.append(f"not run: {name}, since there is no such Python here")
            continue
        try:
            environment = Environment(pythons[version], folder)
            source = environment.source()
            environment.install(*([f"{source}[test]", *tensorflow] if tensorflow else [source, *NATIVE]))
            if tf_keras:
                environment.install("--no-deps", tf_keras)
            environment.test(*tests)
            results.append(f"ok: {name}")
        except subprocess.CalledProcessError:
            results.append(f"FAILED: {name}")
    print(*results, sep="\n")
    if any(result.startswith("FAILED") for result in results):
        sys.exit(1)


def _run_with_tensorflow(options):
    return [version for version, *_ in (TENSORFLOWS[:1] if options.short else TENSORFLOWS)]


def delivery(folder, options):
    builder = Environment(sys.executable, folder)
    builder.install("build")
    run(builder.python, "-m", "build", "--quiet", "--outdir", folder / "dist", builder.source())
    sdist, wheel = next(folder.glob("dist/*.tar.gz")), next(folder.glob("dist/*.whl"))
    typed = "import leakcheck, pathlib; p = pathlib.Path(leakcheck.__file__).parent; (p / 'py.typed').stat()"
    sources = ([f"{sdist}[cpu]"], [f"{wheel}[cpu]"], [f"git+{ROOT.as_uri()}", "tensorflow-cpu"])
    for source, *more in (row for row in sources if options.only in row[0]):
        environment = Environment(sys.executable, folder)
        environment.install(source, *more)
        run(environment.python, "-c", f"{typed}; (p / 'heap/_native.pyi').stat()", cwd=folder)
        done = subprocess.run(
            [environment.python, ROOT / "examples/demo.py"], cwd=folder, capture_output=True, text=True
        )
        if done.returncode or "HISTORY" not in done.stdout:
            sys.exit(f"FAILED: {source}\n{done.stdout}{done.stderr}")
        print(f"ok: {source}", flush=True)
        shutil.rmtree(environment.folder)


def main():
    jobs = {job.__name__: job for job in (sanitize, matrix, delivery)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("job", choices=jobs)
    parser.add_argument(
        "--short", action="store_true", help="matrix: of the TensorFlows, the oldest alone, briefly"
    )
    parser.add_argument(
        "--only", default="", metavar="TEXT", help="only the rows with this text, such as 3.12"
    )
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="leakcheck-") as folder:
        jobs[options.job](Path(folder), options)


if __name__ == "__main__":
    main()
