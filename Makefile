# Everything runs in a virtual environment that the first use sets up.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
export TF_CPP_MIN_LOG_LEVEL ?= 3

.PHONY: demo test test-slow lint bench sanitize matrix delivery clean

demo: $(VENV)/.installed
	@$(BIN)/python examples/demo.py

test: $(VENV)/.installed
	$(BIN)/python -m pytest -n 2 --dist worksteal -m "not slow" $(ARGS)

test-slow: $(VENV)/.installed
	$(BIN)/python -m pytest -n 2 --dist worksteal -m slow $(ARGS)

lint: $(VENV)/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.installed
	for name in overhead search plugin bytes sampling isolation; do $(BIN)/python benchmarks/$$name.py || exit; done

sanitize matrix delivery:
	$(PYTHON) .ci/environments.py $@ $(ARGS)

clean:
	rm -rf $(VENV) build dist *.egg-info leakcheck/*/*.so leakcheck/*/*/*.so

# tf_keras goes in without its dependencies: it asks for `tensorflow`, which would land on top of tensorflow-cpu.
$(VENV)/.installed: pyproject.toml setup.py $(wildcard csrc/*/*)
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable ".[cpu,test,lint]"
	$(BIN)/python -m pip install --quiet --no-deps "tf_keras==$$($(BIN)/python -c \
		"from importlib.metadata import version; print(version('tensorflow-cpu').rpartition('.')[0])").*" \
		|| echo "There is no matching tf_keras, so its tests will be skipped."
	touch $@
