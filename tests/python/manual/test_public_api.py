"""The public interfaces are those in tests/data/public_api. A line there may be added, but not changed or removed."""

import difflib

import pytest
from support.public_api import INTERFACES, LISTS, declarations_in


@pytest.mark.parametrize("interface", INTERFACES)
def test_an_interface_is_as_listed(interface):
    if interface == "torch":
        pytest.importorskip("torch")
    listed = (LISTS / f"{interface}.txt").read_text("utf-8").splitlines()
    changes = "\n".join(difflib.unified_diff(listed, list(INTERFACES[interface]()), "listed", "now", n=0, lineterm=""))
    assert not changes, f"{changes}\nIf this breaks no program, run `python tests/python/support/public_api.py`."


def test_the_list_shows_what_a_compiled_program_depends_on():
    header = """
#define RK_LIMIT 8 /* not this; */
typedef enum rk_mode { RK_A = 2, /* or this, */ RK_B, } rk_mode;
typedef struct rk_options { bool a; int64_t reserved[8]; } rk_options;
typedef struct rk_thing rk_thing;
RK_API void rk_use(rk_thing *thing,
                   rk_mode mode);
"""
    assert list(declarations_in(header)) == [
        "macro RK_LIMIT 8",
        "enum rk_mode: RK_A = 2",
        "enum rk_mode: RK_B = 3",
        "struct rk_options: 0: bool a",
        "struct rk_options: 1: int64_t reserved[8]",
        "typedef struct rk_thing rk_thing;",
        "function void rk_use(rk_thing *thing, rk_mode mode);",
    ]
