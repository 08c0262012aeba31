# The tests need the release in .python-version; the demo runs on later ones too.
PYTHON ?= $(shell command -v python$$(cat .python-version) || echo python3)
VENV := .venv
BIN := $(VENV)/bin
# uv installs PyTorch much faster than pip does.
INSTALL := $(BIN)/uv pip install --quiet --compile-bytecode

.PHONY: install demo test lint benchmark

install: $(VENV)/.developing

$(BIN)/uv: .python-version
	$(PYTHON) -m venv --clear $(VENV)
	$(BIN)/pip install --quiet uv

$(VENV)/.installed: pyproject.toml $(BIN)/uv
	$(INSTALL) --python $(VENV) --editable .
	touch $@

$(VENV)/.developing: $(VENV)/.installed
	$(INSTALL) --python $(VENV) --editable ".[dev]"
	touch $@

# CT is read from the environment, so that the shell never parses the path. A leading ~/ still means the home folder.
export CT
demo: $(VENV)/.installed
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
.venv-nnunet/.installed: $(VENV)/.installed
	$(PYTHON) -m venv --clear $(@D)
	$(INSTALL) --python $(@D) nnunetv2 $$($(BIN)/pip freeze | grep '^torch==')
	touch $@

benchmark: install .venv-nnunet/.installed
	MEDROT_NNUNET=.venv-nnunet/bin/python $(BIN)/python -m benchmarks $(PARTS:%=--only %)
