# `make` builds, stages and verifies all that this host can. `make test` runs the project's tests.
PYTHON ?= python3
VENV ?= .venv
NOX = $(VENV)/bin/python -m nox

# With WHEELHOUSE=dir, which `nox -s wheelhouse` fills, pip uses no network.
ifdef WHEELHOUSE
export PIP_NO_INDEX := 1
export PIP_FIND_LINKS := $(shell cd "$(WHEELHOUSE)" && $(PYTHON) -c 'import pathlib; print(pathlib.Path.cwd().as_uri())')
ifeq ($(PIP_FIND_LINKS),)
$(error WHEELHOUSE=$(WHEELHOUSE) is not a folder. Fill one with `nox -s wheelhouse`)
endif
endif

.PHONY: all test hardware clean
all: $(VENV)/.ready
	$(NOX) -s verify -- --build

test: $(VENV)/.ready
	$(NOX) --stop-on-first-error -s lint build tests

# For a host with a GPU or an NPU. It installs nothing, and needs no nox.
hardware:
	PYTHONPATH="python$${PYTHONPATH:+:$$PYTHONPATH}" $(PYTHON) -m kernelproof hardware $(FLAGS)

clean:
	rm -rf build prebuilt reports

$(VENV)/.ready: pyproject.toml requirements/venv.txt requirements/build.txt
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 10) or sys.exit("kernelproof needs Python 3.10 or later. Run: make PYTHON=/path/to/python")'
	$(PYTHON) -m venv $(VENV)
	$(VENV)/bin/python -m pip install --quiet --disable-pip-version-check -r requirements/venv.txt -r requirements/build.txt
	$(VENV)/bin/python -m pip install --quiet --disable-pip-version-check --no-build-isolation -e .
	touch $@
