# Every target sets up what it needs in .venv.
PYTHON ?= python3
DATA ?= build/photos
EPOCHS ?= $(if $(filter build/photos,$(DATA)),10,1)
FUZZ_SECONDS ?= 25

BIN := .venv/bin
NATIVE := $(wildcard native/*/*.cpp native/*/*.h)
FUZZERS := $(wildcard fuzz/*.cpp fuzz/*.h)

export PATH := $(CURDIR)/$(BIN):$(PATH)
# Packages are installed without bytecode, so every process of the tests would compile them anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run test test-all test-gpu test-sanitized test-release wheels fuzz lint lint-native format bench bench-gpu clean build/sanitized

run: .venv/built $(filter build/photos,$(DATA))
	$(BIN)/batchfeed run "$(DATA)" --epochs $(EPOCHS) $(ARGS)

test: .venv/extra-test
	$(BIN)/pytest -q -m "not frameworks" $(ARGS)

# The tests that need PyTorch, which is a download of several GB.
test-all: test .venv/extra-frameworks build/seaweedfs build/tensorflow
	$(BIN)/pytest -q -m frameworks $(ARGS)

# The core under the address, undefined-behaviour and thread sanitisers. This and `fuzz` need Clang and its runtime libraries.
test-sanitized: build/sanitized
	fuzz/run 0
	tools/sanitized threads
	tools/sanitized python -m pytest -q --capture=sys -m "not frameworks" \
		tests/codecs tests/ops tests/sources/records $(ARGS)

fuzz: build/sanitized
	fuzz/run $(FUZZ_SECONDS) $(ARGS)

test-release:
	tools/check-release

# Wheels for x86-64 and Arm, in dist/. This needs micromamba and qemu-aarch64.
wheels:
	tools/wheels $(ARGS)

lint: .venv/extra-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	$(BIN)/clang-format --dry-run --Werror $(NATIVE) $(FUZZERS)

# This takes six minutes of CPU time, so CI leaves it out.
lint-native: .venv/extra-lint
	printf '%s\n' $(filter %.cpp,$(NATIVE)) | xargs -n 1 -P "$$(getconf _NPROCESSORS_ONLN)" \
		$(BIN)/clang-tidy --quiet -p build/native

format: .venv/extra-lint
	$(BIN)/ruff check --fix-only --quiet .
	$(BIN)/ruff format --quiet .
	$(BIN)/clang-format -i $(NATIVE) $(FUZZERS)

bench: .venv/built $(filter build/photos,$(DATA))
	$(BIN)/python benchmarks/compare.py "$(DATA)" $(ARGS)

# These two need an NVIDIA GPU.
test-gpu: .venv/extra-test .venv/extra-frameworks
	$(BIN)/python -c "import sys, torch; torch.cuda.is_available() or sys.exit('PyTorch sees no CUDA device')"
	$(BIN)/pytest -q -m gpu tests/delivery $(ARGS)

bench-gpu: .venv/extra-frameworks
	$(BIN)/pip install --quiet nvidia-dali-cuda120
	$(BIN)/python benchmarks/resnet.py $(filter-out build/photos,$(DATA)) $(ARGS)

clean:
	rm -rf .venv build dist

.venv/tools:
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet "pip>=23.1" scikit-build-core nanobind pyarrow cmake ninja
	touch $@

.venv/built: .venv/tools pyproject.toml CMakeLists.txt $(NATIVE)
	@echo "Building batchfeed"
	$(BIN)/pip install --quiet --no-build-isolation \
		-C build-dir=build/native -C install.strip=false --editable .
	touch $@

# Installing ".[extra]" would build batchfeed again, so its requirements are installed by name.
.venv/extra-%: pyproject.toml | .venv/built
	$(BIN)/python tools/requirements.py $* > $@.txt
	$(BIN)/pip install --quiet --no-compile -r $@.txt
	touch $@

build/sanitized: .venv/built .venv/extra-test
	tools/sanitized build

# A real S3 server, for the tests of object stores. They are skipped without it.
build/seaweedfs:
	@if command -v micromamba >/dev/null; then \
		micromamba create --yes --quiet --prefix "$(CURDIR)/$@" --override-channels -c conda-forge seaweedfs; \
	else echo "micromamba is missing, so the tests against an S3 server will be skipped"; fi

# TensorFlow reads back the shards that we write. It has its own environment, so that nothing else
# can come to need it.
build/tensorflow:
	$(PYTHON) -m venv $@
	$@/bin/pip install --quiet --no-compile tensorflow-cpu || { rm -r $@; echo "TensorFlow could not be installed, so its test will be skipped"; }

build/photos: | .venv/built
	$(BIN)/python examples/make_photos.py $@
