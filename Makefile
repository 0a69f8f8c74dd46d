# Each target sets up what it needs. They use a C compiler, and Python 3.11 or later with its headers.
PYTHON ?= python3
# More options for pytest in the targets other than `test`, for the fuzzers, and for the benchmarks.
ARGS ?=

BIN := .venv/bin
PIP := -m pip install --quiet --disable-pip-version-check
WITH_TOOLS := MAKEFLAGS= PATH="$(CURDIR)/$(BIN):$$PATH"
# Tests share the cores, so PyTorch's idle threads must not spin.
WITHOUT_SPINNING := OMP_WAIT_POLICY=PASSIVE
# They also start Python hundreds of times. Without cached bytecode, each would compile PyTorch's files again.
unexport PYTHONDONTWRITEBYTECODE
COMMA := ,
PROCESSORS := $(shell getconf _NPROCESSORS_ONLN)
C_FILES := $(shell find include src python/binding tests examples/c \
	-name '*.[ch]' -o -name '*.cu' -o -name '*.cuh' -o -name '*.cpp')
PACKAGE_FILES := CMakeLists.txt pyproject.toml $(wildcard cmake/*.cmake) $(filter include/% src/% python/%,$(C_FILES)) \
	$(shell find python -name '*.py') python/binding/stub.pyi

# The C library and the Python package then share their kernels, which take most of a build's time.
ifneq ($(shell command -v ccache),)
export CMAKE_C_COMPILER_LAUNCHER := ccache
export CMAKE_CXX_COMPILER_LAUNCHER := ccache
export CCACHE_BASEDIR := $(CURDIR)
export CC
endif

# The environments here get the CUDA back end only on a machine with a GPU, and only for that GPU.
HAS_GPU = $(shell nvidia-smi --list-gpus 2>/dev/null | grep '^GPU')
FOR_THIS_MACHINE = ROWKIT_CUDA=$(if $(HAS_GPU),AUTO,OFF)

.PHONY: demo test test-c test-python test-arm test-large test-install test-sanitized test-sanitized-python test-races \
	fuzz fuzz-api fuzz-ckpt fuzz-files test-stand-in cuda test-gpu lint format bench bench-gpu clean compare-mindspore \
	torch build-fuzzers test-oldest-torch test-programs

# $(call option,flag,variable) passes a variable that is set as one word, whatever characters it holds.
option = $(if $(value $(2)),$(1) '$(subst ','\'',$(value $(2)))')

demo: .venv/.rowkit
	@$(BIN)/python examples/word_vectors.py $(call option,--save,SAVE) $(call option,--load,LOAD) \
		$(call option,--word2vec,WORD2VEC) $(if $(WORDS),--words $(WORDS)) $(call option,--,TEXT)

test: test-c test-python

# Each file stays in one process, because its tests share cached results and worker processes.
PARALLEL_PYTEST := $(WITHOUT_SPINNING) $(BIN)/python -m pytest --numprocesses auto --maxprocesses 4 --dist loadfile \
	--durations 10
# These spend most of their time starting processes.
PROGRAM_TESTS := $(addprefix tests/python/,manual/test_docs.py examples benchmarks torch_front/sharded)

test-python: .venv/.rowkit .venv/.test
	$(PARALLEL_PYTEST) $(addprefix --ignore ,tests/python/gpu $(PROGRAM_TESTS))

test-programs: .venv/.rowkit .venv/.test
	$(PARALLEL_PYTEST) $(PROGRAM_TESTS) $(ARGS)

# Adds PyTorch and Lightning, without which the tests that use them skip.
torch: .venv/.build
	$(BIN)/python $(PIP) torch lightning

# The PyTorch front's tests, on the oldest PyTorch that pyproject.toml allows. Only this environment has PyTorch
# Geometric, which does not import on the newest PyTorch. Its tests would skip in silence if it broke here too.
OLDEST_TESTS ?= tests/python/torch_front tests/python/benchmarks
test-oldest-torch: .venv/.rowkit .venv/.test .venv-oldest-torch/.torch
	.venv-oldest-torch/bin/python -c 'import torch_geometric'
	$(WITHOUT_SPINNING) .venv-oldest-torch/bin/python -m pytest -p no:cacheprovider $(OLDEST_TESTS) $(ARGS)

# $(call configure,folder,options)
configure = $(WITH_TOOLS) cmake -S . -B $(1) -G Ninja --log-level=WARNING --no-warn-unused-cli -DROWKIT_WERROR=ON $(2)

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

test-large: .venv/.rowkit .venv/.test
	$(BIN)/python -m pytest tests/large $(ARGS)

# Needs Clang, a C++ compiler and pkg-config.
test-install: .venv/.rowkit .venv/.test
	$(BIN)/python -m pytest tests/install $(ARGS)

# ---- Instrumented builds ----

INSTRUMENTED := -DCMAKE_BUILD_TYPE=Debug -DCMAKE_C_FLAGS_DEBUG="-O1 -g1" -DCMAKE_CXX_FLAGS_DEBUG=-g1
WITH_BINDING := -DROWKIT_BINDING=ON -DPython_EXECUTABLE="$(CURDIR)/$(BIN)/python"

test-sanitized: .venv/.build
	$(call c-tests,build/sanitized,$(INSTRUMENTED) -DROWKIT_SANITIZE=address$(COMMA)undefined -DROWKIT_EMULATE_AVX512=ON \
		$(WITH_BINDING))

test-sanitized-python: test-sanitized .venv/.rowkit .venv/.test
	tests/sanitized-python -m pytest $(ARGS)

test-races: .venv/.build
	$(call c-tests,build/races,$(INSTRUMENTED) -DROWKIT_SANITIZE=thread -DCMAKE_CXX_COMPILER=NOTFOUND,--tests-regex ^test_)

fuzz: fuzz-api fuzz-ckpt fuzz-files

# Needs Clang and its runtime, which is Debian's libclang-rt-dev.
build-fuzzers: .venv/.build
	$(call configure,build/fuzz,$(INSTRUMENTED) -DROWKIT_SANITIZE=address$(COMMA)undefined$(COMMA)fuzzer-no-link \
		-DROWKIT_TESTS=ON -DROWKIT_CUDA=OFF -DCMAKE_C_COMPILER=clang -DCMAKE_CXX_COMPILER=NOTFOUND)
	$(WITH_TOOLS) cmake --build build/fuzz --target fuzz_api fuzz_files

# A run with ARGS keeps its corpus for the next.
fuzz-api: build-fuzzers
	mkdir -p build/fuzz/corpus
	cd build/fuzz && tests/fuzz/fuzz_api -entropic=0 -print_funcs=0 -max_len=250 -len_control=0 -timeout=20 \
		$(if $(ARGS),$(ARGS) corpus,-seed=1 -runs=1500 -verbosity=0 -print_final_stats=1)

fuzz-ckpt: .venv/.rowkit .venv/.fuzz
	$(BIN)/python tests/fuzz/ckpt.py $(or $(ARGS),-seed=1 -runs=6000 -verbosity=0 -print_final_stats=1)

fuzz-files: build-fuzzers .venv/.rowkit .venv/.fuzz
	$(BIN)/python tests/fuzz/files.py $(or $(ARGS),-seed=1 -runs=10000 -verbosity=0 -print_final_stats=1)

# ---- The CUDA back end without a GPU. The stand-in needs a C++ compiler, and `cuda` needs nvcc. ----

test-stand-in: test-c .venv/.rowkit .venv/.test
	ROWKIT_CUDA_LIBRARY="$(CURDIR)/build/c/librowkit_stand_in.so" $(BIN)/python -m pytest tests/python/gpu \
		tests/python/mindspore tests/python/examples/test_word_vectors.py $(ARGS)

# Compiles it all for sm_90, and a sample for the oldest and newest cards. ARCHITECTURES=COMMON compiles it all for all.
ARCHITECTURES ?= 90-real
cuda: .venv/.machine-code
	$(call configure,build/cuda,-DROWKIT_CUDA=ON -DROWKIT_CUDA_ARCHITECTURES='$(ARCHITECTURES)')
	$(WITH_TOOLS) cmake --build build/cuda --target rowkit_cuda rowkit_cuda_sample
	$(BIN)/python tests/machine_code/check.py build/cuda/librowkit_cuda.so

# ---- On a GPU. These need no network, and use the packages that $(PYTHON) has. ----

ON_GPU := env -u ROWKIT_CUDA_LIBRARY PYTHONPATH="$(CURDIR)/build/gpu/site" ROWKIT_STRICT_DEVICE=1
# Each ends this long after make began, build included, and names what it had no time for.
GPU_SECONDS ?= 480
GPU_DEADLINE := ($(shell date +%s) + $(GPU_SECONDS))

build/gpu/site: $(PACKAGE_FILES)
	@test -n "$(HAS_GPU)" || { echo "error: this needs a GPU, and nvidia-smi lists none" >&2; exit 1; }
	rm -rf $@
	CMAKE_BUILD_PARALLEL_LEVEL=$(PROCESSORS) $(PYTHON) $(PIP) --no-index --no-deps --no-build-isolation --target $@ \
		--config-settings=build-dir=build/gpu/cmake --config-settings=cmake.define.ROWKIT_CUDA=ON \
		--config-settings=install.strip=false .

test-gpu: build/gpu/site
	$(ON_GPU) tests/on-gpu $$(($(GPU_DEADLINE) - 10)) $(PYTHON) $(ARGS)

# The last 40 seconds are for starting up, the last workload and the report.
bench-gpu: build/gpu/site
	$(ON_GPU) $(PYTHON) -m bench.gpu --seconds $$(($(GPU_DEADLINE) - 40 - $$(date +%s))) $(ARGS)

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

# Whole programs, the workloads, the sweep, mapped files and sharding, or what ARGS asks for. The report names a peer that
# did not install. ARGS=--publish runs the first three, and rewrites their tables and plots in docs/. The programs with
# PyTorch Geometric run on the oldest PyTorch.
bench: .venv-bench/.rowkit .venv-bench/.peers
	$(if $(filter --sweep,$(ARGS)),,-$(MAKE) .venv/.rowkit .venv-oldest-torch/.torch)
	$(if $(filter --quick --sweep,$(ARGS)),,-$(MAKE) .venv-fbgemm/.peer)
	$(if $(filter --quick --sweep,$(ARGS)),,-$(MAKE) .venv-mindspore/.peer)
	.venv-bench/bin/python -m bench $(ARGS)
	$(if $(filter-out --publish,$(ARGS)),,.venv-bench/bin/python -m bench --sweep $(ARGS))
	$(if $(ARGS),,.venv-bench/bin/python -m bench.growth)
	$(if $(ARGS),,.venv-bench/bin/python -m bench.mapped)
	$(if $(ARGS),,.venv-bench/bin/python -m bench.checkpoints)
	$(if $(ARGS),,.venv-bench/bin/python -m bench.sharding)

clean:
	rm -rf build .venv .venv-bench .venv-fbgemm .venv-mindspore .venv-oldest-torch

# A file in an environment marks each thing that has been installed there.
.PRECIOUS: %/.build

%/.build:
	$(PYTHON) -m venv $*
	$*/bin/python $(PIP) 'scikit-build-core>=0.11' cmake ninja
	@touch $@

# Unlike a wheel, this build keeps its symbols, so that profilers and debuggers can name its functions.
%/.rowkit: %/.build $(PACKAGE_FILES)
	@echo "Building rowkit in $*"
	@PATH="$(CURDIR)/$*/bin:$$PATH" $*/bin/python $(PIP) --no-build-isolation \
		--config-settings=build-dir=build/python$(subst .venv,,$*) \
		--config-settings=cmake.define.$(FOR_THIS_MACHINE) --config-settings=install.strip=false --editable '.[mindspore]'
	@touch $@

.venv/.test: .venv/.build tests/requirements.txt
	$(BIN)/python $(PIP) -r tests/requirements.txt
	@touch $@

.venv/.fuzz: .venv/.build tests/fuzz/requirements.txt
	$(BIN)/python $(PIP) -r tests/fuzz/requirements.txt
	@touch $@

.venv/.machine-code: .venv/.build tests/machine_code/requirements.txt
	$(BIN)/python $(PIP) -r tests/machine_code/requirements.txt
	@touch $@

.venv/.lint: .venv/.build .ci/linters.txt
	$(BIN)/python $(PIP) -r .ci/linters.txt
	@touch $@

OLDEST_TORCH = $(shell sed -n 's/.*"torch>=\([0-9.]*\)".*/\1/p' pyproject.toml)
site-packages = $$($(1)/bin/python -c 'import sysconfig; print(sysconfig.get_path("purelib"))')

# It holds PyTorch and PyG, and finds all else, rowkit's extension included, in .venv. That comes last, so that pip does
# not count what .venv has as installed.
.venv-oldest-torch/.torch: pyproject.toml | .venv/.build
	$(PYTHON) -m venv --clear $(@D)
	$(@D)/bin/python $(PIP) --no-compile 'torch==$(OLDEST_TORCH).*' 'torch_geometric==2.8.*'
	echo "import site; site.addsitedir('$(call site-packages,.venv)')" >"$(call site-packages,$(@D))/rest.pth"
	@touch $@

.venv-bench/.peers: .venv-bench/.build bench/requirements.txt
	.venv-bench/bin/python $(PIP) -r bench/requirements.txt
	@touch $@

.venv-fbgemm/.peer: bench/outside/fbgemm-requirements.txt
	$(PYTHON) -m venv .venv-fbgemm
	.venv-fbgemm/bin/python $(PIP) -r $<
	.venv-fbgemm/bin/python $(PIP) --no-deps 'torchrec==1.9.*'
	@touch $@

.venv-mindspore/.peer: tests/mindspore_peer/requirements.txt
	$(PYTHON) -m venv .venv-mindspore
	.venv-mindspore/bin/python $(PIP) -r tests/mindspore_peer/requirements.txt
	@touch $@
