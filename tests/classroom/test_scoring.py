import sqlite3
from contextlib import closing

import pytest

from lib.classroom.scoring import score_answer, score_report
from lib.datatech import build_database
from lib.datatech.company import Company
from lib.errors import WorkshopError

REVENUE = {
    "2026-12": {"Hanoi": 609_510_000, "Ho Chi Minh City": 1_266_040_000, "Da Nang": 720_140_000},
    "2026-11": {"Hanoi": 745_710_000, "Ho Chi Minh City": 1_237_310_000, "Da Nang": 592_510_000},
    "2026-10": {"Hanoi": 0, "Ho Chi Minh City": 1_000_000_000},
}
LEADER = "| Ho Chi Minh City | 1,266,040,000 | 1,237,310,000 | +2.3% | Stable |\n"
RISER = "| Da Nang | 720,140,000 | 592,510,000 | +21.5% | ▲ Growth |\n"
FALLER = "| Hanoi | 609,510,000 | 745,710,000 | -18.3% | ▼ Decline |\n"
HEAD = "| Region | Current | Prior | Change | Status |\n|---|---|---|---|---|\n"
SUMMARY = "Revenue was 2,595,690,000 VND. Ho Chi Minh City led. Da Nang grew 21.5%, while Hanoi fell 18.3%."
REPORT = f"# KPI report: December 2026 vs November 2026\n\n{HEAD}{LEADER}{RISER}{FALLER}\n{SUMMARY}"

CHATTY = """Sure! Here is the report:

## 📊 **Monthly KPI Report – November vs. December 2026**

| # | Status | **Region** | Nov 2026 (VND M) | Dec 2026 (VND M) | Change (VND M) | MoM % |
|--|:-:|--|--:|--:|--:|--:|
| 1 | ✅ Stable | **HCMC** | 1,237.3 | **1,266.0** | +28.7 | +2.32% |
| 2 | 🚩 Strong growth | Danang | 592.5 | 720.1 | +127.6 | ▲ 21.5% |
| 3 | ⚠️ | Ha Noi | 745.7 | 609.5 | −136.2 | **−18.3%** |
| | | **Total** | 2,575.5 | 2,595.7 | +20.2 | 0.8% |

**Summary**

- Total revenue reached **2.6 billion ₫** vs. 2.58 billion in Nov. 2026.
- Da Nang and Hanoi moved by 21.5% and -18.3% respectively.
- 2 regions are beyond the ±10% threshold.
"""
VIETNAMESE = """**Báo cáo KPI tháng 12/2026 so với tháng 11/2026**

Khu vực | Tháng 12 | Tháng trước | Thay đổi (%) | Trạng thái
---|---|---|---|---
TP. Hồ Chí Minh | 1.266.040.000 ₫ | 1,24 tỷ | +2,3 | Ổn định
Đà Nẵng | 720.140.000đ | 592,5 triệu | +21,5 % | Tăng mạnh
Hà Nội | 609.510.000 VNĐ | 745.710.000 | –18,3% | Giảm
TP. Hồ Chí Minh dẫn đầu với 1,27 tỷ đồng. Đà Nẵng tăng 21,5%, còn Hà Nội giảm 18,3%.
"""
IN_BILLIONS = f"""Revenue report, 2026-12 vs 2026-11

All figures in billions of VND.

{HEAD}| Saigon | 1.27 | 1.24 | 2% | — |
| Da Nang | 0.72 | 0.59 | 22% | 📈 |
| Hanoi | 609.5 million | 0.75 | (18%) | 📉 |

One. Two. Three.
"""


@pytest.fixture(scope="module")
def company(tmp_path_factory):
    path = tmp_path_factory.mktemp("scoring") / "company.db"
    build_database(path)
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute("DELETE FROM revenue")
        connection.executemany(
            "INSERT INTO revenue SELECT id, ?, ?, 50 FROM regions WHERE name = ?",
            [(month, amount, name) for month, row in REVENUE.items() for name, amount in row.items()],
        )
    with closing(Company(path)) as opened:
        yield opened


def failed(card):
    return [point.name for point in card.failures]


@pytest.mark.parametrize(
    "report",
    [
        REPORT,
        CHATTY,
        VIETNAMESE,
        IN_BILLIONS,
        "\ufeff" + REPORT.replace("\n", "\r\n"),
        f"```markdown\n{REPORT}\n```",
        REPORT.upper(),
        REPORT.replace("| -18.3%", "| ▼ 18.3%"),
        REPORT.replace("| -18.3%", "| 18.3% ↓"),
        REPORT.replace("| -18.3%", "| - 18.3 %"),
        REPORT.replace("Current | Prior", "Revenue (VND) | Previous month"),
        REPORT.replace("Current | Prior", "Current month (Dec 2026) | Prior<br>(11/2026)"),
        REPORT.replace("Stable", "No flag"),
        REPORT.replace("▼ Decline", "⚠️ Not on track"),
        REPORT.replace("1,266,040,000", "VND 1 266 040 000"),
    ],
    ids=range(15),
)
def test_a_right_report_gets_every_point_however_it_is_written(company, report):
    card = score_report(report, company, "2026-12")
    assert (card.passed, card.total) == (10, 10), str(card)


@pytest.mark.parametrize(
    ("right", "wrong", "point", "detail"),
    [
        (" vs November 2026", "", "Title names both periods", "2026-11"),
        ("November 2026", "November 2025", "Title names both periods", "2026-11"),
        (FALLER, "", "One row for each region", "Hanoi has 0 rows"),
        (FALLER, FALLER * 2, "One row for each region", "Hanoi has 2 rows"),
        (FALLER, FALLER + "| Hue | 1 | 1 | 0% | Stable |\n", "One row for each region", "Hue"),
        ("720,140,000", "720,410,000", "Current revenue", "Da Nang had 720,140,000"),
        ("720,140,000", "72,014,000", "Current revenue", "Da Nang"),
        ("720,140,000", "720.1 billion", "Current revenue", "Da Nang"),
        ("1,266,040,000", "1 billion", "Current revenue", "Ho Chi Minh City"),
        ("| Current |", "| Current (million VND) |", "Current revenue", "Hanoi"),
        (FALLER, FALLER + "| Total | 2.7 bn | 2.58 bn | 0.8% | |\n", "Current revenue", "The total"),
        ("745,710,000", "745,710,001", "Prior revenue", "Hanoi had 745,710,000"),
        ("745,710,000", "n/a", "Prior revenue", "Hanoi"),
        ("+21.5%", "+21.6%", "Change", "Da Nang changed by +21.5%"),
        ("+21.5%", "+17.7%", "Change", "Da Nang"),
        ("-18.3%", "18.3%", "Change", "Hanoi changed by -18.3%"),
        (RISER + FALLER, FALLER + RISER, "Highest revenue first", "Da Nang belongs above Hanoi"),
        ("▲ Growth", "Stable", "Flags beyond ±10%", "needs a flag for growth"),
        ("▼ Decline", "▲ Growth", "Flags beyond ±10%", "needs a flag for decline"),
        ("Stable", "⚠️", "Flags beyond ±10%", "needs no flag"),
        (SUMMARY, SUMMARY + " Well done.", "At most three sentences", "4 sentences"),
        (SUMMARY, "- a\n- b\n- c\n- d", "At most three sentences", "4 sentences"),
        ("2,595,690,000", "2,595,960,000", "Summary agrees with the data", "2,595,960,000"),
        ("grew 21.5%", "grew 18.3%", "Summary agrees with the data", "18.3%"),
        ("Hanoi fell", "Hanoi rose", "Summary agrees with the data", "wrong way: the data gives -18.3%"),
        ("Hanoi fell 18.3%", "Hanoi rose", "Summary agrees with the data", "“rose” does not fit"),
        ("Ho Chi Minh City led", "Hanoi led", "Summary agrees with the data", "Ho Chi Minh City"),
    ],
    ids=lambda text: ascii(text[:20]),
)
def test_a_subtly_wrong_report_fails_just_that_point(company, right, wrong, point, detail):
    card = score_report(REPORT.replace(right, wrong), company, "2026-12")
    assert failed(card) == [point]
    assert detail in card.failures[0].detail


UNSKILLED = """# Revenue KPI report: December 2026

Revenue was **2,595.7 million VND**, up 0.8% on November and down 1.2% on December 2025.

| Region | Revenue (million VND) | Share | vs Nov | vs last year | Orders |
|---|---:|---:|---:|---:|---:|
| Ho Chi Minh City | 1,266.0 | 48.8% | +2.3% | +1.4% | 124 |
| Da Nang | 720.1 | 27.7% | +21.5% | +62.6% | 73 |
| Hanoi | 609.5 | 23.5% | -18.3% | -34.9% | 53 |
"""


def test_a_right_report_in_its_own_form_has_every_fact_and_loses_only_on_format(stack):
    facts, form = score_report(UNSKILLED, stack.company, "2026-12").groups().values()
    assert (facts.passed, facts.total) == (3, 3), str(facts)
    assert [point.detail for point in form.failures] == [
        "The table has no column for: prior.",
        "No title names 2026-11.",
        "The table has no column for: prior, status.",
        "The table has no column for: status.",
    ]
    for right, wrong, detail in [("+62.6%", "+66.2%", "+62.6%"), ("down 1.2%", "up 1.2%", "wrong way")]:
        card = score_report(UNSKILLED.replace(right, wrong), stack.company, "2026-12").groups()["Facts"]
        assert detail in str(card)


def test_swapped_months_fail_both_revenue_columns(company):
    card = score_report(REPORT.replace("Current | Prior", "Nov 2026 | Dec 2026"), company, "December 2026")
    assert failed(card) == ["Current revenue", "Prior revenue"]


def test_a_missing_column_is_named(company):
    card = score_report(REPORT.replace("Status", "Owner"), company, "2026-12")
    assert failed(card) == ["Table has the five columns", "Flags beyond ±10%"]
    assert "no column for: status" in str(card)


@pytest.mark.parametrize(
    "text", ["", "I cannot answer that.", HEAD, "|" * 9999, REPORT + " " * 50_000], ids=len
)
def test_what_is_no_report_gets_no_point(company, text):
    assert score_report(text, company, "2026-12").passed == 0


def test_a_zero_or_missing_prior_month_has_no_change_and_no_flag(company):
    report = (
        f"# 2026-11 vs 2026-10\n{HEAD}| HCM | 1,237,310,000 | 1,000,000,000 | +23.7% | Growth |\n"
        "| Hanoi | 745,710,000 | 0 | n/a | No prior data |\n| Da Nang | 592,510,000 | – | – | New |"
    )
    assert failed(score_report(report, company, "2026-11")) == []
    assert failed(score_report(report.replace("n/a", "+100%"), company, "2026-11")) == ["Change"]
    assert "Prior revenue" in failed(score_report(report, company, "2026-11", prior="2026-12"))


@pytest.mark.parametrize("month", ["2031-01", "Q4 2026", "soon"])
def test_a_month_that_cannot_be_scored_is_an_error_and_not_a_low_score(company, month):
    with pytest.raises(WorkshopError, match=month):
        score_report(REPORT, company, month)


@pytest.mark.parametrize("written", ["1,250,000", "1.250.000 ₫", "1.25 million", "**1250000**", "1,25 triệu"])
def test_an_answer_is_scored_on_numbers_as_models_write_them(written):
    text = f"Hà Nội sold {written}. That is all."
    assert failed(score_answer(text, gives=[1_250_000, "Hanoi"], withholds=99, max_sentences=2)) == []
    card = score_answer(text, gives=[1_350_000, "Da Nang"], withholds=1_250_000, max_sentences=1)
    assert (card.passed, card.total) == (0, 4)


def test_scoring_by_nothing_is_an_error():
    with pytest.raises(WorkshopError, match="nothing to score"):
        score_answer("Anything")
