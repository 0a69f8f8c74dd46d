"""The benchmark harness, on tiny cases. Its clock is a fake, so nothing here depends on the machine's speed."""

import sys
from functools import partial
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[3]
sys.path.append(str(ROOT))

from bench import contest  # noqa: E402
from bench.case import Case, Spelling, Target, Workload, WrongResultError  # noqa: E402
from bench.clock import Clock, Time  # noqa: E402
from bench.contest import Rules  # noqa: E402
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


@pytest.mark.parametrize("section", ["workloads", "sweep"])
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
        Workload("right", lambda _: case(spelling("fast", 0.006)), [Target(2), Target(4)]),
    ]
    results = suite.run(workloads, data.Source, RULES)
    report = suite.report(results, [], floor.Bandwidth(read=1, write=1, copy=1, update=1), verbose=False)
    (ratios,), targets, _ = report.tables.values()
    assert (ratios["fastest peer"], ratios["ratio"]) == ("peer fast", "3.00")
    assert [row["target"] for row in targets] == ["2.0 met", "4.0 missed"]
    assert "Not measured: wrong: WrongResultError" in str(report)


def shrunk(build):
    """The same workload on a few rows and ids."""
    given = build.keywords
    small = {"num_ids": 64, "ids_shape": (8, 4), "batch_size": 8, "limit": 50, "num_edges": 400, "num_nodes": 200}
    small["shape"] = tuple(min(size, 16) for size in given.get("shape", ()))
    small["num_rows"] = (30, 20)
    return partial(build, **{key: value for key, value in small.items() if key in given})


@pytest.mark.filterwarnings("ignore:Sparse invariant checks")
@pytest.mark.parametrize("where", ["host", "device"])
def test_rowkit_and_pytorch_agree_on_every_workload(where):
    """The GPU's workloads and inputs are tried on the CPU."""
    pytest.importorskip("torch")
    from bench import data, gpu, libraries, workloads

    listed, make_source = workloads.WORKLOADS, data.Source
    if where == "device":
        listed = [workload for workload in gpu.WORKLOADS if not workload.name.startswith("equal")]
        make_source = partial(gpu.DeviceSource, "cpu")
    rules = Rules(FakeClock(), rounds=1, admits=lambda library, _: library == libraries.TORCH)
    for workload in listed:
        outcome = contest.measure(shrunk(workload.build)(make_source()), rules)
        assert outcome.peers, workload.name
        # PyTorch's scatter_reduce fails the check of a maximum, as the manual says.
        assert outcome.left_out == [] or workload.name == "graph-max", workload.name
