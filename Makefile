# TORCH=cpu|cu126|cu130 picks the torch build. A V100 needs cu126; the default is PyPI's.
TORCH ?=
PYTHON ?= python3
# One profile and one set of packages: any other would compile tch's C++ again.
CARGO_FLAGS := --release --workspace --locked
CIL := target/release/cil
VENV := .venv/bin
PIP := $(VENV)/pip --quiet --disable-pip-version-check

.PHONY: build setup dev-tools libraries wheel train test test-deploy lint bench gpu-bundle gpu-check

build: setup
	cargo build $(CARGO_FLAGS)

setup:
	@PYTHON='$(PYTHON)' TORCH='$(TORCH)' scripts/setup.sh

libraries:
	@scripts/libraries.sh

wheel: build
	rm -f dist/cil_rl-*.whl
	$(PIP) wheel --no-deps --wheel-dir dist .

train: build
	$(CIL) train lava-river --out runs/lava-river
	$(CIL) eval runs/lava-river/policy.safetensors --recolorings --episodes 2000

test: libraries wheel lint
	$(CIL) setup procgen
	$(CIL) setup dmc
	cargo test $(CARGO_FLAGS)
	$(PIP) install --force-reinstall --no-deps dist/cil_rl-*.whl
	$(VENV)/pytest -q

# Needs Docker.
test-deploy: build dev-tools
	deploy/tests/run

dev-tools: setup
	@$(PIP) install -r scripts/requirements-dev.txt

lint: dev-tools
	cargo fmt --all --check
	cargo clippy $(CARGO_FLAGS) --all-targets --test gpu -- -D warnings
	$(VENV)/ruff check
	$(VENV)/ruff format --check
	$(VENV)/mypy

# BENCH="--only bases lava --turns 5" picks rows.
bench: build dev-tools
	$(CIL) setup procgen
	$(CIL) setup dmc
	@$(PIP) install -r scripts/requirements-bench.txt
	cd benches && ../$(VENV)/python -m compare $(BENCH)

# A folder that runs on any machine with a GPU and the same torch, without Rust or a network.
gpu-bundle: build
	scripts/bundle.sh dist/gpu-check

gpu-check: gpu-bundle
	PYTHON=$(abspath $(VENV))/python dist/gpu-check/run
