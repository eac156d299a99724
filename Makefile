PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo install test test-arm bench-gpu lint

# Trains on the ELPV solar cells (CC BY-NC-SA 4.0), exports, and gates speed, escapes and false rejects. Run again, it resumes.
demo: install
	$(BIN)/python bench/elpv.py demo/elpv
	$(BIN)/kdedge run demo/elpv -o demo/result --preset quick --good good --resume \
		--min-fps 15 --max-escape 35 --max-false-reject 25

install: .venv/installed

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --editable '.[demo,dev]'
	touch $@

test: install
	$(BIN)/python -m pytest --numprocesses 2 --dist loadfile

# The device code on an emulated Cortex-A57. Needs Debian 12 on x86-64.
test-arm: install
	bash .ci/device.sh arm
	CI=true $(BIN)/python -m pytest tests/edge/test_arm.py

# Needs no network, so it installs nothing: it takes .venv if that is there, and otherwise PYTHON.
bench-gpu:
	PYTHONPATH="$(CURDIR)" $(or $(wildcard $(BIN)/python),$(PYTHON)) bench/gpu.py $(DATA)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
