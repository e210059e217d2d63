PYTHON ?= python3
BIN = .venv/bin

.PHONY: demo test lint pytest benchmark keys versions

demo: .venv/installed
	rm -rf runs/demo
	$(BIN)/python -m monai.bundle run --config_file bundles/focalmix_lesion_detection/configs/train.yaml \
		--size tiny --epochs 10 --output_dir runs/demo

# mypy takes minutes over NumPy's overloads, on one core, so it runs beside the tests.
test: .venv/installed
	$(MAKE) --no-print-directory -j2 lint pytest

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --num-workers 0
	$(BIN)/lint-imports --no-logo

pytest: .venv/installed
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest -q -n 2 --dist worksteal

benchmark: .venv/installed
	$(BIN)/python -m benchmarks

keys: .venv/installed
	$(BIN)/python tools/write_keys.py

# Moves constraints.txt to the latest releases that pyproject.toml allows. Commit it once `make test` passes.
versions:
	$(PYTHON) -m venv --clear .venv
	$(BIN)/python -m pip install --quiet -e ".[dev]"
	$(BIN)/python -m pip install --quiet --no-deps "highdicom<0.29"
	$(BIN)/python tools/write_versions.py

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --build-constraint constraints.txt -e ".[dev]"
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --no-deps highdicom
	touch $@
