PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo install test lint

# Trains on the ELPV solar cells (CC BY-NC-SA 4.0), exports, and gates at 15 FPS. Run again, it resumes.
demo: install
	$(BIN)/python bench/elpv.py demo/elpv
	$(BIN)/kdedge run demo/elpv -o demo/result --preset quick --good good --min-fps 15 --resume

install: .venv/installed

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --editable '.[demo,dev]'
	touch $@

test: install
	$(BIN)/python -m pytest --numprocesses 2 --dist loadfile

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
