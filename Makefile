PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
READY := $(VENV)/.installed

.PHONY: demo test lint install up down

demo: install
	$(BIN)/nasq demo

test: install
	$(BIN)/python -m pytest

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

install: $(READY)
	@sh scripts/get-redis.sh $(VENV)

$(READY): pyproject.toml constraints.txt
	@sh scripts/make-venv.sh $(PYTHON) $(VENV)
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[demo,dev]'
	touch $@

up: .env
	mkdir -p artifacts
	docker compose up --build --detach --wait

down:
	docker compose down

.env:
	$(PYTHON) scripts/make_env.py
