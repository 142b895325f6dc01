# Each target makes the environment that it needs. `make help` lists them.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# pip installs unless UV= names uv, which is much quicker.
install = $(if $(UV),$(UV) pip install -q --python $(1)/bin/python,$(1)/bin/python -m pip install -q)

EXAMPLE := examples/fashion_mnist
MODEL ?= $(EXAMPLE)/model.tflite
ifeq ($(MODEL),$(EXAMPLE)/model.tflite)
BASELINE ?= $(EXAMPLE)/baseline.json
# Tuning rounds differently on another processor, by more than the gate allows; plain min/max does not.
gate baseline: FLAGS ?= --effort fast
ifndef DATA
CALIB ?= $(EXAMPLE)/calib.npz
DATA := $(EXAMPLE)/eval.npz
LABELS ?= $(EXAMPLE)/labels.npy
endif
endif
CALIB ?= $(DATA)
OUT ?= build/int8.tflite
REPORT ?= build/report.html
BASELINE ?= fqtool-baseline.json
QUANTIZE = $(BIN)/fqtool quantize "$(MODEL)" $(if $(CALIB),--calib "$(CALIB)") -o "$(OUT)" $(FLAGS)
VERIFY = $(BIN)/fqtool verify "$(MODEL)" "$(OUT)" --data "$(DATA)" $(if $(LABELS),--labels "$(LABELS)") --report "$(REPORT)"

given = $(filter-out file undefined,$(origin $(1)))
ONE_MODEL = $(strip $(foreach name,MODEL DATA CALIB LABELS OUT BASELINE FLAGS,$(call given,$(name))))
# Not empty if the settings have [models.NAME] sections. If they cannot be read, `fqtool verify` says why.
SECTIONS = $(shell $(BIN)/python -c 'from pathlib import Path; from fqtool.verify.settings.file import *; \
	read_settings(find_settings(Path.cwd())).models and print("yes")' 2>/dev/null)
GATE_PROJECT = $(BIN)/fqtool verify $(if $(call given,REPORT),--report "$(REPORT)")
GATE_MODEL = $(QUANTIZE) && $(VERIFY) --baseline "$(BASELINE)"
GATE = $(if $(if $(ONE_MODEL),,$(SECTIONS)),$(GATE_PROJECT),$(GATE_MODEL))

PEERS := .venv-peers
CUDA := .venv-cuda
SHARED ?= ../shared

.DEFAULT_GOAL := help
.PHONY: help demo quantize verify gate baseline test scoreboard packaging lint bench gpu-check fuzz dist clean
.NOTPARALLEL:

help:  ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "  make %-10s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

demo: quantize verify  ## Quantize the example model and verify it

quantize: $(VENV)/.installed  ## Quantize MODEL=, calibrated on DATA= (or CALIB=), into OUT=; more in FLAGS=
	$(QUANTIZE)

verify: $(VENV)/.installed  ## Compare OUT= with MODEL= on DATA=, and write REPORT=
	$(if $(DATA),,$(error Give the samples as DATA=))
	$(VERIFY)
	@echo "The report is in $(REPORT)"

gate: $(VENV)/.installed  ## Verify every model of the settings; or quantize MODEL= and hold it to BASELINE=
	$(GATE)

baseline: $(VENV)/.installed  ## The same, but store the figures as the baselines
	$(GATE) --update-baseline

test: $(VENV)/.developed  ## Run the tests; more pytest arguments in ARGS=
	$(BIN)/pytest -n auto $(ARGS)

scoreboard: $(VENV)/.developed  ## Judge the command on the real models and the traps in ../shared (40 minutes)
	$(BIN)/pytest -v -m scoreboard --require shared $(ARGS)

packaging: $(VENV)/.developed  ## Install from a wheel, from git and without a compiler, and run each
	$(BIN)/pytest -m packaging --require cc $(ARGS)

lint: $(VENV)/.developed  ## Check style, types and layers
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	@# mypy and import-linter cannot follow package-dir, so they get a folder that is named like the package.
	@mkdir -p build/typing/fqtool
	@for name in __init__.py __init__.pyi cli core verify; do ln -sfn ../../../$$name build/typing/fqtool/$$name; done
	bin=$$(cd $(BIN) && pwd) && cd build/typing && "$$bin/mypy" --config-file ../../pyproject.toml -p fqtool
	bin=$$(cd $(BIN) && pwd) && cd build/typing && "$$bin/lint-imports" --config ../../pyproject.toml --no-cache

bench: $(VENV)/.installed $(PEERS)/.installed  ## Time the kernels, the commands and the models beside their peers (installs TensorFlow)
	$(PEERS)/bin/python benchmarks/kernels.py
	$(BIN)/python benchmarks/commands.py --peers $(PEERS)/bin/python --shared "$(SHARED)"
	$(BIN)/python benchmarks/latency.py --peers $(PEERS)/bin/python --shared "$(SHARED)"

gpu-check: $(CUDA)/.installed  ## On a machine with an NVIDIA GPU, test the CUDA kernels and measure their bandwidth
	$(CUDA)/bin/python benchmarks/kernels.py --gpu
	$(CUDA)/bin/pytest -m "gpu or cupy" --require gpu,cupy $(ARGS)

fuzz: $(VENV)/.developed  ## Fuzz each reader for SECONDS= (Linux)
	$(call install,$(VENV)) -e '.[fuzz]'
	for reader in model data stored; do $(BIN)/python fuzz/$$reader.py -max_total_time=$(or $(SECONDS),60) || exit; done

dist: $(VENV)/.developed  ## Build the sdist, and a wheel from it
	$(BIN)/python -m build

clean:  ## Remove the environments and all that was built
	rm -rf $(VENV) .venv-* build dist *.egg-info core/kernels/*.so

$(VENV)/.installed: pyproject.toml setup.py $(wildcard core/kernels/csrc/*)
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(call install,$(VENV)) -e .
	@touch $@

$(VENV)/.developed: $(VENV)/.installed
	$(call install,$(VENV)) -e '.[dev]'
	@touch $@

$(PEERS)/.installed: pyproject.toml
	test -x $(PEERS)/bin/python || $(PYTHON) -m venv $(PEERS)
	$(call install,$(PEERS)) -e '.[tensorflow,test]' litert-quantizer
	@touch $@

$(CUDA)/.installed: pyproject.toml
	test -x $(CUDA)/bin/python || $(PYTHON) -m venv $(CUDA)
	$(call install,$(CUDA)) -e '.[cuda,test]'
	@touch $@
