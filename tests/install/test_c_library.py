"""C and C++ programs find the installed library, link with it and train a table."""

import re
import shlex
from pathlib import Path

import pytest
from support.public_api import C_LIST

CONSUMER = Path(__file__).with_name("consumer")
COMPILERS = {"C": ["cc", "-std=c11"], "CXX": ["c++", "-std=c++17"]}
WARNINGS = ["-Wall", "-Wextra", "-Wpedantic", "-Werror"]

each_language = pytest.mark.parametrize("language", COMPILERS)
each_linkage = pytest.mark.parametrize("linkage", ["shared", "static"])


def program(source, language):
    return source / "examples/c/train_table.c" if language == "C" else CONSUMER / "train_table.cpp"


def needed(machine, binary):
    return set(re.findall(r"\(NEEDED\).*\[(.*)\]", machine.run("readelf", "--dynamic", binary)))


def assert_trains(machine, executable, linkage):
    assert ("librowkit.so.0" in needed(machine, executable)) == (linkage == "shared")
    losses = [float(loss) for loss in re.findall(r"loss (\S+)", machine.run(executable))]
    assert losses[-1] < 1e-4 < losses[0]


@each_language
@each_linkage
def test_a_program_links_through_find_package(machine, source, prefix, language, linkage):
    folder = machine.folder()
    options = {
        "CMAKE_PREFIX_PATH": prefix,
        "LANGUAGE": language,
        "PROGRAM": program(source, language),
        "LIBRARY": "rowkit::rowkit" if linkage == "shared" else "rowkit::rowkit_static",
    }
    machine.run("cmake", "-S", CONSUMER, "-B", folder, *(f"-D{name}={value}" for name, value in options.items()))
    machine.run("cmake", "--build", folder)
    assert_trains(machine, folder / "program", linkage)


@each_language
@each_linkage
def test_a_program_links_through_pkg_config(machine, source, prefix, language, linkage):
    query, link = (["--static"], "-static") if linkage == "static" else ([], f"-Wl,-rpath,{prefix}/lib")
    flags = machine.run("pkg-config", *query, "--cflags", "--libs", "rowkit", PKG_CONFIG_PATH=prefix / "lib/pkgconfig")
    executable = machine.folder() / "program"
    machine.run(*COMPILERS[language], *WARNINGS, program(source, language), link, *shlex.split(flags), "-o", executable)
    assert_trains(machine, executable, linkage)


def test_the_example_project_builds(machine, source, prefix):
    folder = machine.folder()
    machine.run("cmake", "-S", source / "examples/c", "-B", folder, f"-DCMAKE_PREFIX_PATH={prefix}")
    machine.run("cmake", "--build", folder)
    assert_trains(machine, folder / "train_table", "shared")


@pytest.mark.parametrize("compiler", ["gcc -xc -std=c11", "g++ -std=c++17", "clang -xc -std=c11", "clang++ -std=c++17"])
def test_each_header_compiles_by_itself(machine, prefix, compiler):
    folder = machine.folder()
    for header in prefix.glob("include/rowkit/*.h"):
        (folder / f"{header.stem}.cpp").write_text(f"#include <rowkit/{header.name}>\n")
    machine.run(*compiler.split(), *WARNINGS, "-fsyntax-only", f"-I{prefix}/include", *folder.iterdir())


def test_clang_builds_the_library_and_the_binding_without_a_warning(machine, source):
    clone = machine.clone(source)
    output = machine.run("cmake", "-B", "build/c", "-DROWKIT_BINDING=ON", "-DROWKIT_WERROR=ON", cwd=clone, CC="clang")
    assert "compiler identification is Clang" in output
    assert "warning" not in machine.run("cmake", "--build", "build/c", cwd=clone)
    assert (clone / "build/c/_core.abi3.so").exists()
    link = ["build/c/librowkit.a", "-lm", "-ldl", "-pthread"]
    machine.run("clang", *WARNINGS, "-Iinclude", program(source, "C"), *link, "-o", "program", cwd=clone)
    assert_trains(machine, clone / "program", "static")


def test_the_library_is_small_and_needs_only_the_c_runtime(machine, prefix):
    library = prefix / "lib/librowkit.so"
    assert library.stat().st_size < 3_000_000
    assert [name for name in needed(machine, library) if not re.match(r"lib(c|m|dl|pthread)\.so|ld-linux", name)] == []


def test_the_shared_library_exports_exactly_the_public_functions(machine, prefix):
    exported = machine.run("nm", "--dynamic", "--defined-only", "--just-symbols", prefix / "lib/librowkit.so").split()
    assert sorted(exported) == sorted(re.findall(r"^function .*?\b(rk_\w+)\(", C_LIST.read_text(), re.MULTILINE))


def test_the_static_library_takes_no_name_that_a_program_might_use(machine, prefix):
    names = machine.run("nm", "--extern-only", "--defined-only", "--just-symbols", prefix / "lib/librowkit.a").split()
    assert "rk_gather" in names
    assert [name for name in names if not name.startswith(("rk_", "rki_")) and not name.endswith(".o:")] == []
