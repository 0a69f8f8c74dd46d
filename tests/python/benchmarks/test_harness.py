"""The benchmark harness, on tiny cases. Its clock is a fake, so nothing here depends on the machine's speed."""

import importlib
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

import pytest
from support import run_script

import rowkit as rk

ROOT = Path(__file__).resolve().parents[3]
sys.path.append(str(ROOT))

from bench import contest  # noqa: E402
from bench.case import CHECKED_CALLS, Case, Rate, Spelling, Target, Workload, WrongResultError  # noqa: E402
from bench.clock import Clock, Time  # noqa: E402
from bench.contest import Rules  # noqa: E402
from bench.options import pick  # noqa: E402
from bench.outside import ENVIRONMENTS  # noqa: E402
from bench.report import Report  # noqa: E402

# The seconds that the calls of the current block have claimed.
CHARGES = []


class FakeClock(Clock):
    """Work takes the time that its calls claim, or a second if they claim none."""

    def settle(self):
        pass

    def measure(self, work):
        CHARGES.clear()
        work()
        return Time(sum(CHARGES) or 1.0)


def spelling(name, seconds, result=42, library="peer"):
    def call():
        CHARGES.append(seconds)
        return result

    return Spelling(library, name, lambda batches: [call for _ in batches])


def case(*peers, result=42, **options):
    subject = spelling("ours", 0.002, result, "rowkit")
    return Case(batches=[()], subject=subject, peers=peers, is_right=lambda result: result == 42, **options)


RULES = Rules(FakeClock(), rounds=3)


def test_the_ratio_is_against_the_fastest_peer_and_slow_ones_are_only_probed():
    outcome = contest.measure(case(spelling("slow", 0.1), spelling("close", 0.007), spelling("fast", 0.006)), RULES)
    assert [(peer.name, peer.is_finalist) for peer in outcome.peers] == [
        ("fast", True),
        ("close", True),
        ("slow", False),
    ]
    assert (outcome.ratio(), outcome.control.seconds) == pytest.approx((3, 0.002))


def test_a_slow_peer_is_a_finalist_if_a_target_names_it_or_it_is_a_baseline():
    baseline = Case(batches=[()], subject=spelling("other data", 0.2, 7), peers=[], is_right=lambda result: result == 7)
    tried = case(spelling("fast", 0.001), spelling("named", 0.1), baselines=[baseline])
    outcome = contest.measure(tried, RULES, [Target(2, ["peer"], "named")])
    assert [peer.name for peer in outcome.peers if peer.is_finalist] == ["fast", "named", "other data"]


def test_a_peer_that_is_wrong_or_fails_is_left_out():
    broken = Spelling("peer", "broken", lambda batches: [lambda: 1 / 0])
    outcome = contest.measure(case(spelling("wrong", 0.001, result=41), broken, spelling("right", 0.004)), RULES)
    assert [peer.name for peer in outcome.peers] == ["right"]
    assert outcome.left_out == ["peer wrong: its result is wrong", "peer broken: ZeroDivisionError: division by zero"]


def test_a_wrong_subject_is_an_error():
    with pytest.raises(WrongResultError, match="rowkit ours"):
        contest.measure(case(result=41), RULES)


def test_a_prefix_picks_whole_words_if_it_can():
    known = ["gat", "gather", "gather-wide"]
    assert [pick(known, prefix) for prefix in ("gat", "gather", "ga", "x")] == [known[:1], known[1:], known, []]


@pytest.mark.parametrize("section", ["programs", "workloads", "sweep"])
def test_publishing_replaces_one_section_of_the_manual_with_the_first_table(section, tmp_path):
    page, manual = tmp_path / "page.md", (ROOT / "docs" / "performance.md").read_text("utf-8")
    page.write_text(manual, "utf-8")
    Report(["a machine"], {"First": [{"a": "1"}], "Second": [{"b": "2"}]}).publish(page, section)
    before, after = manual.split(f"<!-- {section} -->")[0], manual.split(f"<!-- /{section} -->")[1]
    figures = "- a machine\n\n| a |\n| - |\n| 1 |"
    assert page.read_text("utf-8") == f"{before}<!-- {section} -->\n\n{figures}\n\n<!-- /{section} -->{after}"


def test_the_report_judges_targets_apart_from_the_ratios_and_survives_a_failure():
    pytest.importorskip("torch")
    from bench import data, floor, suite

    workloads = [
        Workload("wrong", lambda _: case(result=41)),
        Workload("right", lambda _: case(spelling("fast", 0.006)), [Target(2), Target(4)], rate_target=Rate(3, 1000)),
    ]
    results = suite.run(workloads, data.Source, RULES)
    report = suite.report(results, [], floor.Bandwidth(read=1, write=1, copy=1, update=1), verbose=False)
    (ratios,), targets = report.tables.values()
    assert (ratios["fastest peer"], ratios["ratio"]) == ("peer fast", "3.00")
    assert [row["target"] for row in targets] == ["2.0 met", "4.0 missed", "1.0 met"]
    assert (targets[2]["against"], targets[2]["ratio"]) == ("1,000 a second", "1.50")
    assert "Not measured: wrong: WrongResultError" in str(report)


def test_a_program_is_judged_on_time_and_memory_and_its_fastest_peer_is_always_shown():
    pytest.importorskip("torch")
    from bench import suite
    from bench.programs.report import report

    def charged_bytes(work):
        return round(FakeClock().measure(work).seconds / CHECKED_CALLS * 1e10)

    targets = [Target(4, ["named"], memory_share=0.25), Target(8, ["named"], memory_share=0.1)]
    peers = spelling("fast", 0.001), spelling("slow", 0.01, library="named")
    program = Workload("program", lambda _: case(*peers), targets)
    results = suite.run([program], lambda: None, replace(RULES, peak_bytes=charged_bytes))
    (rows,) = report(results, [], verbose=False).tables.values()
    assert [[row[key] for key in ("peer", "ratio", "rowkit's memory", "its memory", "target")] for row in rows] == [
        ["named slow", "5.00", "20 MB", "100 MB", "4.0 met; 25% of its memory met"],
        ["named slow", "5.00", "20 MB", "100 MB", "8.0 missed; 10% of its memory missed"],
        ["peer fast", "0.50", "20 MB", "10 MB", "-"],
    ]


def test_peak_memory_counts_what_was_freed_but_no_earlier_peak():
    pytest.importorskip("torch")
    from bench import memory

    large, small = (memory.peak_bytes(lambda count=count: rk.ones(count).size) for count in (50_000_000, 10_000_000))
    if large is None:
        pytest.skip("the system does not report peaks")
    assert large - small == pytest.approx(160e6, rel=0.3)
    assert 35e6 < small < 100e6


def shrunk(build):
    """The same workload on a few rows and ids."""
    given = build.keywords
    small = {"num_ids": 64, "ids_shape": (8, 4), "batch_size": 8, "limit": 50, "num_edges": 400, "num_nodes": 200}
    small["shape"] = tuple(min(size, 16) for size in given.get("shape", ()))
    small |= {"num_rows": (30, 20), "num_keys": 50, "num_users": 30, "num_items": 40}
    return partial(build, **{key: value for key, value in small.items() if key in given})


@pytest.mark.filterwarnings("ignore:Sparse invariant checks", "ignore:Sparse CSR")
@pytest.mark.parametrize("where", ["host", "device"])
def test_rowkit_and_pytorch_agree_on_every_workload(where):
    """The GPU's workloads and inputs are tried on the CPU."""
    pytest.importorskip("torch")
    from bench import data, gpu, libraries, workloads

    listed, make_source = workloads.WORKLOADS, data.Source
    if where == "device":
        listed = [workload for workload in gpu.WORKLOADS if not workload.name.startswith("equal")]
        make_source = partial(gpu.DeviceSource, "cpu")
    for workload in listed:
        # PyTorch has no strings and no keys.
        others = {"hash-keys": libraries.PANDAS, "keys": libraries.PANDAS}
        others |= dict.fromkeys(["keyed-step", "keyed-folder"], libraries.ROWKIT)
        others |= dict.fromkeys(["gcn", "gat"], libraries.PYG)
        peer = others.get(workload.name, libraries.TORCH)
        rules = Rules(FakeClock(), rounds=1, admits=lambda library, _, peer=peer: library == peer)
        outcome = contest.measure(shrunk(workload.build)(make_source()), rules)
        assert outcome.peers, workload.name
        # PyTorch's scatter_reduce fails the check of a maximum, as the manual says.
        assert outcome.left_out == [] or workload.name == "graph-max", workload.name


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "name",
    [
        *("lightgcn", "lightgcn-torch", "gcn", "gat", "unique-unsorted", "unique-sorted"),
        *("tables-128", "tables-convert-128", "bpr", "matmul-128", "dlrm-128"),
    ],
)
def test_rowkit_and_every_peer_agree_on_a_small_program(name):
    pytest.importorskip("torch")
    pytest.importorskip("pandas")
    from bench import data, programs

    if name in programs.NEED_PYG:
        importlib.import_module("support.pyg")  # skips the test where PyG does not import
    (program,) = (program for program in programs.PROGRAMS if program.name == name)
    outcome = contest.measure(shrunk(program.build)(data.Source()), Rules(FakeClock(), rounds=1), program.targets)
    assert outcome.left_out == []
    in_this_process = [target for target in program.targets if not ENVIRONMENTS.keys() & target.libraries]
    assert all(contest.fastest_for(target, outcome.peers) for target in in_this_process)


def test_the_sharded_program_and_its_peer_agree_on_two_ranks():
    pytest.importorskip("torch")
    # The program takes over its process's default group and threads.
    script = f"""
        import sys
        sys.path.insert(0, {str(ROOT)!r})
        from bench.case import require_right
        from bench.data import Source
        from bench.programs import sharded

        case = sharded.case(Source(), num_rows=(31, 1, 20), width=4, batch_size=8)
        require_right(case, case.subject)
        calls = require_right(case, case.peers[0])
        print(case.is_right(next(calls)()))
    """
    assert run_script(script) == "False"  # The check tells the right step from the next.
