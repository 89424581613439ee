PYTHON ?= python$(shell cat .python-version)
ARGS ?=
BIN := .venv/bin
INSTALL := $(BIN)/uv pip install --quiet --python .venv --constraint constraints.txt

.PHONY: run test test-slow test-all check-gpu test-lowest lint all-packages gensim

run: .venv/.installed
	$(BIN)/python train_pretrain.py $(ARGS)

test: all-packages
	$(BIN)/python -m pytest -n 2 --dist worksteal -m "not slow"

# Building gensim needs a C++ compiler.
test-slow: all-packages gensim
	$(BIN)/python -m pytest -n 2 --dist worksteal -m slow

test-all: test test-slow

# The CUDA tests and the GPU benchmarks. INTERPRETER=python3 uses an existing environment, such as a GPU image's.
check-gpu: $(if $(INTERPRETER),,all-packages)
	PYTHONPATH="$(CURDIR)$${PYTHONPATH:+:$$PYTHONPATH}" $(or $(INTERPRETER),$(BIN)/python) benchmarks/check_gpu.py $(OPTIONS)

# With the lowest version of each dependency that pyproject.toml allows.
test-lowest: $(BIN)/uv
	$(PYTHON) -m venv .venv-lowest
	$(BIN)/uv pip install --quiet --python .venv-lowest --resolution lowest-direct \
		--editable '.[tensorboard,onnx,optuna,slurm,dev]'
	.venv-lowest/bin/python tools/install_gensim.py
	.venv-lowest/bin/python -m pytest -n 2 --dist worksteal

lint: all-packages
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

all-packages: .venv/.installed-all
gensim: .venv/.installed-gensim

$(BIN)/uv:
	test -e $(BIN)/python || $(PYTHON) -m venv .venv
	@$(BIN)/python -c 'import sys; sys.version_info >= (3, 14) or sys.exit("The Python in .venv is too old. Delete .venv.")'
	$(BIN)/python -m ensurepip > /dev/null
	$(BIN)/python -m pip install --quiet uv

.venv/.installed: pyproject.toml constraints.txt | $(BIN)/uv
	$(INSTALL) --editable .
	touch $@

.venv/.installed-all: pyproject.toml constraints.txt | $(BIN)/uv
	$(INSTALL) --editable '.[all]'
	touch $@ .venv/.installed

.venv/.installed-gensim: tools/install_gensim.py | all-packages
	$(BIN)/python tools/install_gensim.py
	touch $@
