# Each target sets up what it needs. They use a C compiler, and Python 3.11 or later with its headers.
PYTHON ?= python3
SANITIZE ?= address,undefined
# More options for pytest in test-stand-in, test-sanitized and test-gpu, and for the benchmarks.
ARGS ?=

BIN := .venv/bin
PIP := -m pip install --quiet --disable-pip-version-check
WITH_TOOLS := MAKEFLAGS= PATH="$(CURDIR)/$(BIN):$$PATH"
PROCESSORS := $(shell getconf _NPROCESSORS_ONLN)
C_FILES := $(shell find include src python/binding tests examples/c \
	-name '*.[ch]' -o -name '*.cu' -o -name '*.cuh' -o -name '*.cpp')
PACKAGE_FILES := CMakeLists.txt pyproject.toml $(wildcard cmake/*.cmake) $(filter include/% src/% python/%,$(C_FILES)) \
	$(shell find python/rowkit -name '*.py')

# The C library and the Python package then share their kernels, which take most of a build's time.
ifneq ($(shell command -v ccache),)
export CMAKE_C_COMPILER_LAUNCHER := ccache
export CMAKE_CXX_COMPILER_LAUNCHER := ccache
export CCACHE_BASEDIR := $(CURDIR)
export CC
endif

# The environments here get the CUDA back end only on a machine with a GPU, and only for that GPU.
HAS_GPU = $(shell nvidia-smi --list-gpus 2>/dev/null | grep '^GPU')
FOR_THIS_MACHINE = $(if $(HAS_GPU),ROWKIT_CUDA_ARCHITECTURES=native,ROWKIT_CUDA=OFF)

.PHONY: demo test test-c test-python test-arm test-stand-in test-sanitized cuda test-gpu lint format bench bench-gpu clean \
	compare-mindspore torch

# $(call option,flag,variable) passes a variable that is set as one word, whatever characters it holds.
option = $(if $(value $(2)),$(1) '$(subst ','\'',$(value $(2)))')

demo: .venv/.rowkit
	@$(BIN)/python examples/word_vectors.py $(call option,--save,SAVE) $(call option,--load,LOAD) \
		$(if $(WORDS),--words $(WORDS)) $(call option,--,TEXT)

test: test-c test-python

test-python: .venv/.rowkit .venv/.test
	$(BIN)/python -m pytest --ignore tests/python/gpu

# Adds PyTorch, without which the tests that compare with it skip.
torch: .venv/.build
	$(BIN)/python $(PIP) torch

# $(call configure,folder,options)
configure = $(WITH_TOOLS) cmake -S . -B $(1) -G Ninja --log-level=WARNING -DROWKIT_WERROR=ON $(2)

# $(call c-tests,folder,options,options for ctest)
define c-tests
	$(call configure,$(1),-DROWKIT_TESTS=ON -DROWKIT_CUDA=OFF $(2))
	$(WITH_TOOLS) cmake --build $(1)
	$(WITH_TOOLS) ctest --test-dir $(1) --output-on-failure --parallel $(PROCESSORS) $(3)
endef

test-c: .venv/.build
	$(call c-tests,build/c)

# Needs Debian's gcc-aarch64-linux-gnu, libc6-dev-arm64-cross and qemu-user.
test-arm: test-c
	$(call c-tests,build/arm,--toolchain cmake/aarch64.cmake,--tests-regex neon)
	build/c/tests/c/digests >build/arm/expected.txt
	ROWKIT_ISA=neon qemu-aarch64 -L /usr/aarch64-linux-gnu build/arm/tests/c/digests | diff build/arm/expected.txt -

# ---- The CUDA back end without a GPU. The stand-in needs a C++ compiler, and `cuda` needs nvcc. ----

test-stand-in: test-c .venv/.rowkit .venv/.test
	ROWKIT_CUDA_LIBRARY="$(CURDIR)/build/c/librowkit_stand_in.so" $(BIN)/python -m pytest tests/python/gpu \
		tests/python/mindspore tests/python/examples/test_word_vectors.py $(ARGS)

test-sanitized: .venv/.rowkit .venv/.test
	$(call c-tests,build/sanitized,-DCMAKE_BUILD_TYPE=Debug -DCMAKE_C_FLAGS_DEBUG="-O1 -g1" -DCMAKE_CXX_FLAGS_DEBUG=-g1 \
		-DROWKIT_SANITIZE=$(SANITIZE) \
		-DROWKIT_EMULATE_AVX512=ON -DROWKIT_BINDING=ON -DPython_EXECUTABLE="$(CURDIR)/$(BIN)/python")
	$(if $(findstring address,$(SANITIZE)),tests/sanitized-python -m pytest tests/python/gpu $(ARGS))

cuda: .venv/.build
	$(call configure,build/cuda,-DROWKIT_CUDA=ON)
	$(WITH_TOOLS) cmake --build build/cuda --target rowkit_cuda

# ---- On a GPU. These need no network, and use the packages that $(PYTHON) has. ----

ON_GPU := env -u ROWKIT_CUDA_LIBRARY PYTHONPATH="$(CURDIR)/build/gpu/site" ROWKIT_STRICT_DEVICE=1
UNDER_COMPUTE_SANITIZER := tests/python/gpu/test_kernels.py tests/python/gpu/test_errors.py

build/gpu/site: $(PACKAGE_FILES)
	@test -n "$(HAS_GPU)" || { echo "error: this needs a GPU, and nvidia-smi lists none" >&2; exit 1; }
	rm -rf $@
	CMAKE_BUILD_PARALLEL_LEVEL=$(PROCESSORS) $(PYTHON) $(PIP) --no-index --no-deps --no-build-isolation --target $@ \
		--config-settings=build-dir=build/gpu/cmake --config-settings=cmake.define.ROWKIT_CUDA=ON \
		--config-settings=cmake.define.ROWKIT_CUDA_ARCHITECTURES=native .

test-gpu: build/gpu/site
	$(ON_GPU) $(PYTHON) -c 'import rowkit; rowkit.zeros(1, device="cuda").item(); print(rowkit.info())'
	$(ON_GPU) $(PYTHON) -m pytest tests/python/gpu $(ARGS)
	$(ON_GPU) compute-sanitizer --error-exitcode 1 --report-api-errors no --track-stream-ordered-races all \
		$(PYTHON) -m pytest $(UNDER_COMPUTE_SANITIZER) -k 'not tickets'

bench-gpu: build/gpu/site
	$(ON_GPU) $(PYTHON) -m bench.gpu $(ARGS)

# ---- The rest ----

# clang-tidy reads the CUDA sources as the stand-in compiles them.
lint: .venv/.lint .venv/.rowkit
	@$(BIN)/clang-format --dry-run --Werror $(C_FILES)
	$(BIN)/ruff format --check --quiet
	$(BIN)/ruff check --quiet
	$(BIN)/mypy
	$(call configure,build/lint,-DROWKIT_TESTS=ON -DROWKIT_BINDING=ON -DROWKIT_CUDA=OFF -DROWKIT_WERROR=OFF \
		-DROWKIT_SANITIZE=undefined -DCMAKE_EXPORT_COMPILE_COMMANDS=ON)
	@printf '%s\n' $(filter %.c %.cu %.cpp,$(C_FILES)) | xargs -n 4 -P $(PROCESSORS) \
		$(BIN)/clang-tidy -p build/lint --quiet

format: .venv/.lint
	@$(BIN)/clang-format -i $(C_FILES)
	$(BIN)/ruff check --quiet --select I --fix
	$(BIN)/ruff format --quiet

# Runs the same programs through MindSpore itself and through the front.
compare-mindspore: .venv/.rowkit .venv-mindspore/.peer
	$(BIN)/python tests/mindspore_peer/compare.py .venv-mindspore/bin/python $(ARGS)

# The workloads, the sweep, mapped files and sharding, or what ARGS asks for. The report names a peer that did not install.
bench: .venv-bench/.rowkit .venv-bench/.peers
	$(if $(filter --quick --sweep,$(ARGS)),,-$(MAKE) --keep-going .venv-fbgemm/.peer .venv-mindspore/.peer)
	.venv-bench/bin/python -m bench $(ARGS)
	$(if $(ARGS),,.venv-bench/bin/python -m bench --sweep)
	$(if $(ARGS),,.venv-bench/bin/python -m bench.mapped)
	$(if $(ARGS),,.venv-bench/bin/python -m bench.sharding)

clean:
	rm -rf build .venv .venv-bench .venv-fbgemm .venv-mindspore

# A file in an environment marks each thing that has been installed there.
.PRECIOUS: %/.build

%/.build:
	$(PYTHON) -m venv $*
	$*/bin/python $(PIP) 'scikit-build-core>=0.11' cmake ninja
	@touch $@

%/.rowkit: %/.build $(PACKAGE_FILES)
	@echo "Building rowkit in $*"
	@PATH="$(CURDIR)/$*/bin:$$PATH" $*/bin/python $(PIP) --no-build-isolation \
		--config-settings=build-dir=build/python$(subst .venv,,$*) \
		--config-settings=cmake.define.$(FOR_THIS_MACHINE) --editable '.[mindspore]'
	@touch $@

.venv/.test: .venv/.build tests/requirements.txt
	$(BIN)/python $(PIP) -r tests/requirements.txt
	@touch $@

.venv/.lint: .venv/.build .ci/linters.txt
	$(BIN)/python $(PIP) -r .ci/linters.txt
	@touch $@

.venv-bench/.peers: .venv-bench/.build bench/requirements.txt
	.venv-bench/bin/python $(PIP) -r bench/requirements.txt
	@touch $@

.venv-fbgemm/.peer: bench/outside/fbgemm-requirements.txt
	$(PYTHON) -m venv .venv-fbgemm
	.venv-fbgemm/bin/python $(PIP) -r $<
	@touch $@

.venv-mindspore/.peer: tests/mindspore_peer/requirements.txt
	$(PYTHON) -m venv .venv-mindspore
	.venv-mindspore/bin/python $(PIP) -r tests/mindspore_peer/requirements.txt
	@touch $@
