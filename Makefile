# Each target sets up what it needs. They use a C compiler, and Python 3.11 or later with its headers.
PYTHON ?= python3
SANITIZE ?= address,undefined

BIN := .venv/bin
PIP := -m pip install --quiet --disable-pip-version-check
WITH_TOOLS := PATH="$(CURDIR)/$(BIN):$$PATH"
C_FILES := $(shell find include src python/binding tests/c examples/c -name '*.[ch]')
PACKAGE_FILES := CMakeLists.txt pyproject.toml cmake/python.cmake $(filter include/% src/% python/%,$(C_FILES)) \
	$(shell find python/rowkit -name '*.py')

.PHONY: demo test test-c test-python test-sanitized lint format bench clean

demo: .venv/.rowkit
	@$(BIN)/python examples/word_vectors.py $(if $(value TEXT),-- '$(subst ','\'',$(value TEXT))')

test: test-c test-python

test-python: .venv/.rowkit .venv/.test
	$(BIN)/python -m pytest

# $(call c-tests,folder,options)
define c-tests
	$(WITH_TOOLS) cmake -S . -B $(1) -G Ninja --log-level=WARNING -DROWKIT_TESTS=ON -DROWKIT_WERROR=ON $(2)
	$(WITH_TOOLS) cmake --build $(1)
	$(WITH_TOOLS) ctest --test-dir $(1) --output-on-failure
endef

test-c: .venv/.build
	$(call c-tests,build/c)

test-sanitized: .venv/.build
	$(call c-tests,build/sanitized,-DCMAKE_BUILD_TYPE=RelWithDebInfo -DROWKIT_SANITIZE=$(SANITIZE) \
		-DROWKIT_EMULATE_AVX512=ON)

lint: .venv/.lint .venv/.rowkit
	@$(BIN)/clang-format --dry-run --Werror $(C_FILES)
	$(BIN)/ruff format --check --quiet
	$(BIN)/ruff check --quiet
	$(BIN)/mypy
	$(WITH_TOOLS) cmake -S . -B build/lint -G Ninja --log-level=WARNING -DROWKIT_TESTS=ON -DROWKIT_BINDING=ON \
		-DCMAKE_EXPORT_COMPILE_COMMANDS=ON
	@printf '%s\n' $(filter %.c,$(C_FILES)) | xargs -n 4 -P "$$(getconf _NPROCESSORS_ONLN)" \
		$(BIN)/clang-tidy -p build/lint --quiet

format: .venv/.lint
	@$(BIN)/clang-format -i $(C_FILES)
	$(BIN)/ruff check --quiet --select I --fix
	$(BIN)/ruff format --quiet

bench: .venv-bench/.rowkit .venv-bench/.peers
	.venv-bench/bin/python -m bench $(ARGS)

clean:
	rm -rf build .venv .venv-bench

# A file in an environment marks each thing that has been installed there.
.PRECIOUS: %/.build

%/.build:
	$(PYTHON) -m venv $*
	$*/bin/python $(PIP) 'scikit-build-core>=0.11' cmake ninja
	@touch $@

%/.rowkit: %/.build $(PACKAGE_FILES)
	@echo "Building rowkit in $*"
	@PATH="$(CURDIR)/$*/bin:$$PATH" $*/bin/python $(PIP) --no-build-isolation \
		--config-settings=build-dir=build/python$(subst .venv,,$*) --editable '.[examples]'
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
