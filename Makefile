# Every target sets up what it needs in .venv.
PYTHON ?= python3
DATA ?= build/photos
EPOCHS ?= $(if $(filter build/photos,$(DATA)),10,1)

BIN := .venv/bin
NATIVE := $(wildcard native/*/*.cpp native/*/*.h)
INSTALL := $(BIN)/pip install --quiet --no-build-isolation \
	-C build-dir=build/native -C install.strip=false --editable

export PATH := $(CURDIR)/$(BIN):$(PATH)

.PHONY: run test test-all lint format bench clean

run: .venv/built $(filter build/photos,$(DATA))
	$(BIN)/batchfeed run "$(DATA)" --epochs $(EPOCHS) $(ARGS)

test: .venv/extra-test
	$(BIN)/pytest -q -m "not frameworks" $(ARGS)

# The tests that need PyTorch, which is a download of several GB.
test-all: test .venv/extra-frameworks
	$(BIN)/pytest -q -m frameworks $(ARGS)

lint: .venv/extra-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/clang-format --dry-run --Werror $(NATIVE)
	printf '%s\n' $(filter %.cpp,$(NATIVE)) | xargs -n 1 -P "$$(getconf _NPROCESSORS_ONLN)" \
		$(BIN)/clang-tidy --quiet -p build/native

format: .venv/extra-lint
	$(BIN)/ruff check --fix-only --quiet .
	$(BIN)/ruff format --quiet .
	$(BIN)/clang-format -i $(NATIVE)

bench: .venv/built $(filter build/photos,$(DATA))
	$(BIN)/python benchmarks/compare.py "$(DATA)" $(ARGS)

clean:
	rm -rf .venv build

.venv/tools:
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet "pip>=23.1" scikit-build-core nanobind cmake ninja
	touch $@

.venv/built: .venv/tools pyproject.toml CMakeLists.txt $(NATIVE)
	@echo "Building batchfeed"
	$(INSTALL) .
	touch $@

.venv/extra-%: pyproject.toml | .venv/built
	$(INSTALL) ".[$*]"
	touch $@

build/photos: | .venv/built
	$(BIN)/python examples/make_photos.py $@
