PYTHON ?= python3
BIN = .venv/bin

.PHONY: demo test benchmark

demo: .venv/installed
	rm -rf runs/demo
	$(BIN)/python -m monai.bundle run --config_file bundles/focalmix_lesion_detection/configs/train.yaml \
		--size tiny --epochs 10 --output_dir runs/demo

test: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest -q -n 2 --dist loadscope

benchmark: .venv/installed
	$(BIN)/python -m benchmarks

.venv/installed: setup.cfg
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet -e ".[dev]"
	touch $@
