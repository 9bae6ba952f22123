PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

# With an NVIDIA GPU, take the CUDA version that both its driver and its compute capability support.
DRIVER_CUDA := $(shell nvidia-smi 2>/dev/null | sed -n 's/.*CUDA[A-Z ]* Version: *\([0-9]*\).*/\1/p' | head -n 1)
NEEDS_CUDA12 := $(shell nvidia-smi --query-gpu=compute_cap --format=csv,noheader 2>/dev/null | awk '$$1 + 0 > 0 && $$1 < 7.5')
CUDA := $(if $(filter-out 10 11,$(DRIVER_CUDA)),cuda$(if $(filter 12,$(DRIVER_CUDA))$(NEEDS_CUDA12),12,13))
COMMA := ,
EXTRAS ?= $(if $(CUDA),$(CUDA)$(COMMA)bench-$(CUDA)$(COMMA)test,dev)
CONSTRAINTS := $(if $(findstring cuda12,$(EXTRAS)),constraints-cuda12.txt,constraints.txt)

.PHONY: reproduce test lint bench setup

reproduce: setup
	@$(BIN)/selfsim reproduce $(ARGS)

test: setup
	$(BIN)/pytest --numprocesses=2 --dist=worksteal $(ARGS)

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

bench: setup
	$(BIN)/python -m bench $(ARGS)

setup: $(VENV)/installed

$(VENV)/installed: setup.cfg $(CONSTRAINTS)
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --constraint $(CONSTRAINTS) --editable '.[$(EXTRAS)]'
	touch $@
