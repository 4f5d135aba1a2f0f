PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
READY := $(VENV)/.installed

.PHONY: demo test lint bench gpu-check

$(READY): setup.cfg pyproject.toml
	$(PYTHON) -m venv "$(VENV)"
	"$(BIN)/pip" install --quiet --editable ".[dev]"
	touch "$@"

demo: $(READY)
	mkdir -p demo
	cd demo && "$(BIN)/sat-extract" --dataset shapes --encoder resnet18 --limit 300
	cd demo && "$(BIN)/sat-train" --features feats.h5
	cd demo && "$(BIN)/sat-evaluate" --split test --report report.html

test: $(READY)
	OMP_NUM_THREADS=1 "$(BIN)/pytest" --numprocesses auto --maxprocesses 4 --dist worksteal

# mypy has to find the checkout under the package's name.
lint: $(READY)
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	mkdir -p "$(VENV)/named" && ln -sfn "$(CURDIR)" "$(VENV)/named/show_attend_tell"
	cd "$(VENV)/named" && "$(BIN)/mypy" --config-file "$(CURDIR)/pyproject.toml" -p show_attend_tell

bench: $(READY)
	PYTHONPATH=tests "$(BIN)/python" benchmarks/bench.py

# In the environment at hand, whose torch suits the GPU. Nothing is installed or downloaded.
gpu-check:
	$(PYTHON) benchmarks/gpu_check.py
