ENV := $(CURDIR)/.venv
BIN := $(ENV)/bin
INSTALLER ?= $(firstword $(foreach name,micromamba mamba conda,$(shell command -v $(name))) $(MAMBA_EXE) $(CONDA_EXE))

define NO_INSTALLER
vqaflow's environment needs micromamba, mamba or conda, and none is on the PATH.
Install micromamba, open a new shell and run make again:
  https://mamba.readthedocs.io/en/latest/installation/micromamba-installation.html
Or, without the bottom-up detector, use Python 3.11 or newer: pip install .
endef
export NO_INSTALLER

# As if the environment were active: triton looks for ptxas and gcc there.
export PATH := $(BIN):$(PATH)

# In collection order, the slow files start first and the short ones balance the two workers.
PYTEST := OMP_NUM_THREADS=1 "$(BIN)/python" -m pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

.PHONY: run test test-fast lint bytecode env

run: env ## Run the pipeline. Pass flags as ARGS="--model qbn".
	@"$(BIN)/luigi" --module tasks FullPipeline $(ARGS)

test: lint bytecode ## Lint, check types and run all the tests.
	$(PYTEST) $(ARGS)

test-fast: bytecode ## Run the tests that need no network, pretrained weights or browser.
	$(PYTEST) --ignore tests/integration --ignore tests/faults $(ARGS)

# If PYTHONDONTWRITEBYTECODE is set, each of the tests' many processes would compile the source.
bytecode: env
	@"$(BIN)/python" -m compileall -q extract models pipeline vqaflow tasks.py

lint: env
	"$(BIN)/ruff" check
	"$(BIN)/ruff" format --check
	"$(BIN)/mypy"
	"$(BIN)/lint-imports" --no-cache

env: .venv/.project-installed ## Build the environment in .venv/.

.venv/.conda-installed: environment.yml environment-gpu.txt
	@test -n "$(INSTALLER)" || { echo "$$NO_INSTALLER" >&2; exit 1; }
	@test ! -d .venv/conda-meta || rm -rf .venv
	"$(INSTALLER)" env create --yes --prefix "$(ENV)" --file environment.yml
	@# torch's CUDA build brings triton, but not all that triton needs.
	if "$(BIN)/python" -c "import triton" 2>/dev/null; then \
	    "$(INSTALLER)" install --yes --prefix "$(ENV)" --override-channels --channel conda-forge \
	        --file environment-gpu.txt; \
	fi
	@touch $@

.venv/.project-installed: .venv/.conda-installed pyproject.toml
	"$(BIN)/python" -m pip install --quiet --editable ".[dev]"
	@touch $@
