"""The rows run and check their answers. No test here looks at a time."""

import pytest

from benchmarks.__main__ import GROUPS, PAGES, with_table
from benchmarks.tables import Figure, comparison, faster, within
from benchmarks.timing import WrongAnswer, medians, timed
from tests.support.scripts import python

BASELINES = {"tools": "fastmcp", "delegation": "aiosqlite", "events": "eventsourcing"}
# These run whole labs and commands, which have tests of their own.
SLOW = {"startup", "commands", "grading"}


@pytest.mark.parametrize("group", [group for group in GROUPS if group not in SLOW])
def test_group_gets_the_right_answers(group):
    if group in BASELINES:
        pytest.importorskip(BASELINES[group], reason="its baseline is in benchmarks/requirements.txt")
    finished = python("-m", "benchmarks", "--quick", group, OPENAI_BASE_URL="not for a benchmark to use")
    assert finished.returncode == 0, finished.stderr
    assert "| --- |" in finished.stdout


def test_a_missing_baseline_is_named_with_the_way_to_install_it(tmp_path):
    (tmp_path / "fastmcp.py").write_text("raise ImportError('No module named fastmcp')", encoding="utf-8")
    finished = python("-m", "benchmarks", "--quick", "tools", cwd=tmp_path)
    assert finished.returncode == 1
    assert "pip install -r benchmarks/requirements.txt" in finished.stderr


def test_unknown_group_is_refused_with_the_choices():
    finished = python("-m", "benchmarks", "tols")
    assert finished.returncode == 2
    assert "There is no group tols. Choose from: machine, tools" in finished.stderr


async def test_wrong_answer_gives_no_figure():
    with pytest.raises(WrongAnswer, match="Expected 'Hanoi' in: Da Nang"):
        await medians(3, timed(lambda: "Da Nang", "Hanoi"))


async def test_trials_take_turns_and_the_warm_up_does_not_count():
    readings = iter([900, 800, 1, 10, 3, 30, 2, 20])

    async def trial():
        return next(readings)

    assert await medians(3, trial, trial) == [2, 20]


@pytest.mark.parametrize(
    ("target", "ours", "verdict"),
    [
        (faster(4), 2, "met"),
        (faster(4), 2.1, "**missed**"),
        (within(2), 16, "met"),
        (within(2), 17, "**missed**"),
    ],
)
def test_target_is_judged_against_the_baseline(target, ours, verdict):
    assert comparison([Figure("Work", "theirs", [ours, 8], target)]).endswith(f": {verdict} |")


# The manual gives only the finding of these two.
@pytest.mark.parametrize("group", [group for group in GROUPS if group not in ("sweep", "commands")])
def test_page_has_one_place_for_each_table(group):
    page = PAGES[{"labs": 1, "figures": 2}.get(group, 0)].read_text(encoding="utf-8")
    changed = with_table(page, group, r"| new \1 |")
    assert changed.count(f"<!-- {group} -->\n| new \\1 |\n<!-- end -->") == 1
    assert changed.count("<!--") == page.count("<!--")
