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

# Many tests use one core alone, so two run at a time. Their idle threads must sleep for that to pay.
test: install
	OMP_WAIT_POLICY=PASSIVE $(BIN)/pytest -q -n 2 --dist loadfile

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# nnU-Net gets an environment of its own, since its dependencies would slow MONAI's import.
.venv-nnunet/.installed:
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet "$(TORCH)"
	$(@D)/bin/pip install --quiet "$(TORCH)" nnunetv2
	touch $@

benchmark: install .venv-nnunet/.installed
	MEDROT_NNUNET=.venv-nnunet/bin/python $(BIN)/python -m benchmarks $(PARTS:%=--only %)
