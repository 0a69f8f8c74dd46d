"""The C library's reading of a header: its limits, its cost, and the spellings that other writers use."""

import json
import os
import re
import shutil
import struct
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from support import raises, run_script
from support.stored import SAMPLES, entry, raw

import rowkit as rk
from rowkit._files import header
from rowkit._files.reading import reading

FIELDS = b'"dtype":"U8","shape":[1],"data_offsets":[0,1]'
EMPTY = b'{"dtype":"U8","shape":[0],"data_offsets":[0,0]}'


@pytest.fixture
def path(tmp_path):
    return tmp_path / "file"


def bytes_read():
    return int(re.findall(r"rchar: (\d+)", Path("/proc/self/io").read_text())[0])


def test_nesting_is_limited_to_127_levels(path):
    def nested(depth):
        return raw(b'{"t":{%s,"x":%s}}' % (FIELDS, b"[" * (depth - 2) + b"]" * (depth - 2)), b"\7")

    path.write_bytes(nested(127))
    assert rk.load(path)["t"].item() == 7
    path.write_bytes(nested(128))
    with raises(ValueError, path, "limit of 127 levels"):
        rk.load(path)
    path.write_bytes(raw({"__metadata__": {"rowkit.keyed": "[" * 100_000}}))
    with raises(ValueError, "'rowkit.keyed'", "limit of 127 levels"):
        rk.load(path)


@pytest.mark.skipif(not os.path.exists("/proc/self/io"), reason="the system does not count reads")
@pytest.mark.parametrize(
    ("length", "start", "cause"),
    [
        (100_000_001, b"{}", "claims 100,000,001 bytes; the format allows 100,000,000"),
        (100_000_000, b'{"t":' + b"[" * 200, "limit of 127 levels at byte 131"),
        (100_000_000, b"{}", "text after its end at byte 2"),
    ],
)
def test_a_long_header_is_refused_without_being_read(path, length, start, cause):
    path.write_bytes(length.to_bytes(8, "little") + start)
    os.truncate(path, 8 + length)
    before = bytes_read()
    with raises(ValueError, path, cause):
        rk.load(path)
    assert bytes_read() - before < 1_000_000


def many(pattern):
    return b",".join(pattern.replace(b"#", b"%d" % number) for number in range(100_000, 0, -1))


def quantized_tables():
    record = json.dumps('{"version":1,"tables":{' + many(b'"#":{"bits":8,"width":0}').decode() + "}}").encode()
    return b'{"__metadata__":{"rowkit.quantized":%s},%s}' % (record, many(b'"#":' + EMPTY.replace(b"[0]", b"[0,8]")))


LONG_HEADERS = {
    "tables": quantized_tables,
    "one-name": lambda: b"{%s}" % many(b'"t":' + EMPTY),
    "metadata": lambda: b'{"__metadata__":{"%s":"",%s}}' % (b"k" * 2_000_000, many(b'"kkkkkkkk#":""')),
    "fields": lambda: b'{"t":{%s,%s}' % (many(b'"#":[{}]'), EMPTY[1:]),
    "axes": lambda: b'{"t":%s}' % EMPTY.replace(b"[0]", b"[0,%s]" % many(b"#,#,#")),
    "digits": lambda: b'{"t":{"x":0.%s,%s}' % (b"1" * 2_000_000, EMPTY[1:]),
    "escapes": lambda: b'{"%s":%s}' % (b"\\ud83d\\ude00" * 300_000, EMPTY),
}


@pytest.mark.parametrize("make", LONG_HEADERS.values(), ids=LONG_HEADERS)
def test_no_content_takes_quadratic_time(path, make):
    """Each takes a few tenths of a second at most, and would take billions of steps."""
    path.write_bytes(raw(make()))
    with open(path, "rb") as file:
        start = time.thread_time()
        found = header.read(file.fileno())
    assert time.thread_time() - start < 5
    assert found.entries or found.metadata


def test_other_writers_spellings_open(path):
    text = b' \r\n\t{"b" : %s, "\\u0061\\/":{"x":[null,true,-1.5E+3,{}],%s},"__metadata__":null,"b":%s}'
    path.write_bytes(raw(text % (EMPTY.replace(b"[0]", b"[9]"), FIELDS, EMPTY), b"\7"))
    assert [(name, value.tolist()) for name, value in rk.load(path).items()] == [("b", []), ("a/", [7])]


def test_every_kind_of_character_passes_the_headers_checksum(path):
    texts = ["", "a\0b", "a", '"\\/\b\f\n\r\t\x1f\x7f', "é\x80\u07ff", "\u0800\uffff", "\U00010000\U0010ffff"]
    rk.save(path, {text: [1] for text in texts}, {text: text for text in texts})
    assert (list(rk.load(path)), list(rk.load_metadata(path).items())) == (texts, [(text, text) for text in texts])


def test_a_name_cannot_put_control_codes_in_a_message(path):
    path.write_bytes(raw({"\x1b[2J\n\x9b" + "語" * 500: entry("U8", [2], 0, 1)}, b"\0"))
    with raises(ValueError, r"'\x1b[2J\x0a\x9b語", "語...'", "not the size of uint8 of shape (2,)"):
        rk.load(path)


def write_keyed(path, std):
    options = f'{{"std":{std},"seed":0,"min_count":1,"max_rows":null,"max_age":null,"note":[NaN,"\\ud800"]}}'
    metadata = {"rowkit.keyed": f'{{"tables":{{"users":{options}}},"version":1}}'}
    safetensors.numpy.save_file(safetensors.numpy.load_file(SAMPLES / "keyed-v1.safetensors"), path, metadata)


def test_a_number_is_rounded_as_python_rounds_it(path):
    halfway = "9007199254740993." + "0" * 900
    spellings = ["0", "-0.0", "1", "5e-324", "2e-324", "1E+400", "1e-" + "9" * 30, "Infinity", halfway, halfway + "1"]
    spellings += ["0." + "0" * 2000 + "17e2001", "1" * 2000 + "e-2000"]
    spellings += map(repr, np.random.default_rng(0).integers(0x7FF << 52, size=40).view("float64").tolist())
    for spelling in spellings:
        write_keyed(path, spelling)
        with reading(path) as reader:
            assert struct.pack("d", reader.entries["users"].keyed.std) == struct.pack("d", float(spelling)), spelling


@pytest.mark.skipif(not shutil.which("localedef"), reason="needs localedef")
def test_a_locale_with_a_decimal_comma_changes_no_number(path):
    definition = 'LC_NUMERIC\ndecimal_point ","\nthousands_sep "."\ngrouping 3\nEND LC_NUMERIC\n'
    # It warns of the categories that are left out.
    subprocess.run(["localedef", "-c", path.parent / "comma"], input=definition.encode(), capture_output=True)
    if not (path.parent / "comma/LC_NUMERIC").exists():
        pytest.skip("localedef has no character maps")
    write_keyed(path, "1.25e-1")
    script = f"""
        import locale, rowkit
        locale.setlocale(locale.LC_NUMERIC, "comma")
        print(locale.localeconv()["decimal_point"], rowkit.load({str(path)!r})["users"].options["std"])
    """
    assert run_script(script, LOCPATH=str(path.parent)) == ", 0.125"


def test_the_safetensors_library_still_has_the_last_word(path):
    path.write_bytes(raw(b'{"t":{%s,"x":1e999}}' % FIELDS, b"\7"))
    with raises(ValueError, path, "not a valid safetensors file", "out of range"):
        rk.load(path)
