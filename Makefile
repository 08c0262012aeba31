PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
# The release that medrot is tested on.
TORCH ?= torch==2.13.0

.PHONY: install demo test lint benchmark

install: $(VENV)/.installed

$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet "$(TORCH)"
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@

# CT is read from the environment, so that the shell never parses the path. A leading ~/ still means the home folder.
export CT
demo: install
ifdef CT
	@case "$$CT" in "~/"*) CT="$$HOME/$${CT#??}";; esac; $(BIN)/medrot segment --bundle liver_lesion -o out -- "$$CT"
else
	$(BIN)/medrot demo -o demo
endif

test: install
	$(BIN)/pytest -q

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

benchmark: install
	$(BIN)/python -m benchmarks
