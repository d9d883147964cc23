PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt
# The tests start hundreds of interpreters, each of which would compile what it imports.
unexport PYTHONDONTWRITEBYTECODE

CLUSTER_TESTS := $(BIN)/pytest tests/cluster --numprocesses 3 --dist worksteal
OFF_THE_NETWORK := tests/testbeds/podman.sh
WITH_TOOLS := micromamba run --prefix $(CURDIR)/.venv/workflows
BENCH := $(BIN)/pytest tests/bench -o python_files='bench_*.py' -o python_functions='bench_*'

.PHONY: install node-python mocker quickstart test test-release test-clients test-engines test-engines-full test-slurm test-kubernetes test-tools chaos bench bench-gpu check format docs schema

install: .venv/.base

# Run on a node whose architecture is not the login node's. On Arm it needs a C++ compiler.
# The login node's .venv may be active, and its python3 cannot run there.
node-python: NODE_VENV := $(CURDIR)/.venv-$(shell uname -m)
node-python: export PATH := $(subst $(CURDIR)/$(BIN):,,$(PATH))
node-python:
	$(PYTHON) -m venv "$(NODE_VENV)"
	"$(NODE_VENV)/bin/python" -m pip install --quiet --constraint constraints.txt --editable .
	@echo "python: $(NODE_VENV)/bin/python"

mocker: .venv/.mocker

# An engine is looked for on PATH first, where there may be another `transformers`.
quickstart: .venv/.quickstart
	PATH="$(CURDIR)/$(BIN):$$PATH" infersweep run quickstart

test: .venv/.dev
	$(BIN)/pytest --numprocesses 2 --dist worksteal

# The package as it is installed, and a run that the first release makes.
test-release: .venv/.dev
	$(BIN)/pytest tests/release --numprocesses 2

# The real aiperf and lm_eval, against a server with the faults of public bug reports.
test-clients: .venv/.dev
	$(BIN)/pytest tests/clients --numprocesses 2 --dist worksteal

# As root on Debian 12. Engines bind whatever interface they find, so there is only loopback.
test-engines: .venv/.engines
	$(OFF_THE_NETWORK) $(BIN)/pytest tests/engines tests/containers --numprocesses 2 --dist worksteal

test-engines-full: .venv/.testbed .venv/.engines
	$(OFF_THE_NETWORK) $(BIN)/pytest tests/engines tests/containers -m full_range
	tests/cluster/run slurm $(BIN)/pytest tests/cluster/test_vllm.py -m full_range -k slurm
	tests/cluster/run kubernetes $(BIN)/pytest tests/cluster/test_vllm.py tests/cluster/test_exports.py tests/cluster/test_kubernetes.py -m full_range -k kubernetes

# As root on Debian 12, with micromamba.
test-slurm: .venv/.testbed .venv/.engines
	tests/cluster/run slurm $(CLUSTER_TESTS) -k 'not kubernetes'

test-kubernetes: .venv/.testbed
	tests/cluster/run kubernetes sh -ec '$(CLUSTER_TESTS) -k kubernetes -m "not alone and not full_range"; \
		$(BIN)/pytest tests/cluster -k kubernetes -m "alone and not full_range"'

# As root on Debian, with micromamba: the report's scripts, the report in a browser, and the workflows.
test-tools: .venv/.tools
	$(WITH_TOOLS) biome ci --error-on-warnings
	$(WITH_TOOLS) tsc --project orchestrator/reporting/page/jsconfig.json
	$(BIN)/pytest tests/tools --numprocesses 2

# SITE is local, slurm or kubernetes.
chaos: .venv/.testbed
	tests/cluster/run "$(filter-out local,$(SITE))" $(BIN)/pytest tests/cluster/test_chaos.py -m full_range -k $(SITE)

bench: .venv/.testbed .venv/.engines .venv/.otava .venv/.tools
	$(OFF_THE_NETWORK) $(BENCH) -k vllm
	tests/cluster/run slurm $(BENCH) -k 'not kubernetes and not vllm'
	tests/cluster/run kubernetes $(BENCH) -k kubernetes

# On a host with a GPU and vLLM. ARGS=--help lists what it takes.
bench-gpu: .venv/.base
	$(BIN)/python tests/bench/gpu.py $(ARGS)

check: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/mypy docs/generate.py
	$(BIN)/lint-imports

format: .venv/.dev
	$(BIN)/ruff check --fix .
	$(BIN)/ruff format .

docs schema: .venv/.base
	$(BIN)/python docs/generate.py

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.base: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable .
	touch $@

.venv/.quickstart: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable '.[quickstart]'
	touch $@

# mypy cannot follow setuptools' package-dir, so it gets a link with the namespace's name.
.venv/.dev: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --no-compile --editable '.[dev]'
	mkdir -p .venv/typing
	ln -sfn ../.. .venv/typing/infersweep
	touch $@

# ai-dynamo depends on a package from NVIDIA's own index, which its frontend and mocker do not use.
.venv/.mocker: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable '.[mocker]'
	$(INSTALL) --no-deps ai-dynamo ai-dynamo-runtime
	touch $@

.venv/.testbed: .venv/.dev .venv/.mocker
	apt-get -qq update
	apt-get -qq install --yes --no-install-recommends busybox-static nats-server nginx-light \
		docker-registry libpmix-dev openmpi-bin python3-mpi4py
	micromamba create --yes --quiet --prefix $(CURDIR)/.venv/tools --channel conda-forge etcd apptainer
	for release in 1.0.2 1.2.1 1.4.0; do \
		$(BIN)/python -m pip install --quiet --upgrade --no-deps --target .venv/dynamo-$$release \
			ai-dynamo==$$release ai-dynamo-runtime==$$release || exit; \
	done
	touch $@

.venv/.engines: tests/testbeds/engines.sh | .venv/.dev
	apt-get -qq update
	apt-get -qq install --yes --no-install-recommends iproute2 libibverbs1 libnuma1 unzip \
		busybox-static catatonit docker-registry podman runc
	rm -rf .venv/engines
	tests/testbeds/engines.sh .venv/engines
	touch $@

# Its analysis needs only numpy and scipy, and the rest of it would bring database clients.
.venv/.otava: .venv/.dev
	$(BIN)/python -m pip install --quiet --upgrade --no-deps --target .venv/otava apache-otava==0.8.0
	touch $@

.venv/.tools: .venv/.dev
	$(INSTALL) --editable '.[browser]'
	apt-get -qq update
	apt-get -qq install --yes --no-install-recommends chromium
	micromamba create --yes --quiet --prefix $(CURDIR)/.venv/workflows --channel conda-forge \
		actionlint biome=2.4 docker-cli docker-compose typescript=5.9
	touch $@
