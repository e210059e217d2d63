PYTHON ?= python3
BIN = .venv/bin

.PHONY: demo test benchmark keys versions

demo: .venv/installed
	rm -rf runs/demo
	$(BIN)/python -m monai.bundle run --config_file bundles/focalmix_lesion_detection/configs/train.yaml \
		--size tiny --epochs 10 --output_dir runs/demo

test: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --num-workers 2
	$(BIN)/lint-imports --no-logo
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
