PYTHON ?= python3
VENV ?= .venv
ADDRESS :=
WORKER := worker
BIN := $(VENV)/bin
# Many tests wait for a lease or a deadline, so it takes four processes to keep two cores busy.
PYTEST := $(BIN)/python -m pytest --numprocesses=4 --dist=loadfile --no-loadscope-reorder --durations=10
READY := $(VENV)/.installed
GPU_PYTHON ?= .tools/pytorch/bin/python
# Docker compose finds an override file by itself only if no file is named.
OVERRIDE := $(firstword $(wildcard $(foreach name,compose docker-compose,$(name).override.yml $(name).override.yaml)))
JOINED := docker compose $(addprefix --file ,docker-compose.yml $(OVERRIDE) workers/compose.yml)
FRAMEWORKS := caffe caffe2 chainer cntk horovod-mpi pytorch tensorflow-gpu
RUNTIMES := ai-edge-litert onnxruntime

.PHONY: demo test test-system test-all test-tools test-frameworks test-compose test-containers test-gpu lint install luacheck system-packages up join join-check down

demo: install
	$(BIN)/nasq demo

test: install
	$(PYTEST) -m 'not system'

test-system: test-tools
	$(PYTEST) -m system

test-all: test-tools
	$(PYTEST)

test-tools: $(VENV)/.horovod .tools/openmpi/.installed .tools/programs/.installed .tools/pytorch/.trainers .tools/pytorch/.exporter install

test-frameworks: test-tools $(FRAMEWORKS:%=.tools/%/.installed) $(RUNTIMES:%=.tools/only-%/.installed)
	$(BIN)/python -m pytest --capture=no --verbose tests/frameworks

test-compose: install
	$(BIN)/python -m pytest --capture=no --verbose tests/compose

test-containers: install
	$(BIN)/python -m pytest --verbose tests/containers

test-gpu: install $(if $(filter .tools/pytorch/%,$(GPU_PYTHON)),.tools/pytorch/.installed)
	GPU_PYTHON=$(GPU_PYTHON) $(BIN)/python -m pytest --verbose tests/gpu

lint: $(READY) luacheck
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	luacheck --quiet nasq/ledger/lua nasq/ledger/backup/lua

install: $(READY)
	@sh scripts/get-redis.sh $(VENV)

$(READY): pyproject.toml constraints.txt
	@sh scripts/make-venv.sh $(PYTHON) $(VENV)
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[demo,dev]'
	touch $@

$(VENV)/.horovod: workers/tools/horovod.sh workers/tools/common.sh | $(READY) system-packages
	QUICK=1 sh workers/tools/horovod.sh $(VENV)
	touch $@

luacheck:
	@command -v luacheck >/dev/null || brew install luacheck 2>/dev/null || sh scripts/apt-install.sh lua-check

# After luacheck, since apt-get cannot run twice at once.
system-packages: luacheck
	@sh scripts/get-system-packages.sh

.tools/openmpi/.installed: workers/tools/mpi.sh
	MPI=openmpi PYTHON=$(PYTHON) sh $< $(@D)
	touch $@

.tools/programs/.installed: scripts/get-programs.sh
	rm -rf $(@D)
	sh $< $(@D)
	touch $@

.tools/pytorch/.trainers: .tools/pytorch/.installed
	$(@D)/bin/python -m pip install --quiet lightning==2.6.6 transformers==5.27.1 accelerate==1.16.0 optuna-integration==5.1.0
	touch $@

# After the trainers, since two pips must not write to one environment at once.
.tools/pytorch/.exporter: .tools/pytorch/.trainers
	$(@D)/bin/python -m pip install --quiet onnx==1.24.0 onnx-ir==1.2.0 onnxruntime==1.32.0 onnxscript==0.7.2
	touch $@

.tools/tensorflow-gpu/.installed: $(addprefix workers/tools/,tensorflow.sh common.sh cuda-constraints.txt)
	rm -rf $(@D)
	TENSORFLOW='tensorflow[and-cuda]' PYTHON=$(BIN)/python sh $< $(@D)
	touch $@

# An environment with one package, as on a device that runs an exported model.
.tools/only-%/.installed: constraints.txt
	rm -rf $(@D)
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --constraint $< $*
	touch $@

.tools/%/.installed: workers/tools/%.sh
	rm -rf $(@D)
	PYTHON=$(PYTHON) sh $< $(@D)
	touch $@

up:
	$(PYTHON) scripts/make_env.py $(ADDRESS)
	docker compose up --build --detach --wait

join:
	$(JOINED) up --build --detach --wait $(WORKER)

join-check:
	$(JOINED) run --rm --build $(WORKER) worker --check

down:
	docker compose --profile '*' down
