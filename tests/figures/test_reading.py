import pytest
from hypothesis import given
from hypothesis import strategies as st

from lib.figures import figures_in

amounts = st.integers(10_000, 10**14)


def values(text):
    return [figure.value for figure in figures_in(text)]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("1,250,000", [1_250_000]),
        ("1.250.000 ₫", [1_250_000]),
        ("1250000đ", [1_250_000]),
        ("VND1,250,000.", [1_250_000]),
        ("1 250 000 VND", [1_250_000]),
        ("1\u202f250\u202f000", [1_250_000]),
        ("**1.25 Million**", [1_250_000]),
        ("_1,250,000_", [1_250_000]),
        ("1,25 triệu", [1_250_000]),
        ("1.25M, 3.4bn and 500k", [1_250_000, 3_400_000_000, 500_000]),
        ("a 5 million-dong order", [5_000_000]),
        ("1.25e6 or 2e3", [1_250_000, 2000]),
        ("12,5 %", [12.5]),
        ("-12.5%, −3% and +4 percent", [-12.5, -3, 4]),
        ("10-15%", [10, 15]),
        ("5k-10k", [5000, 10_000]),
        ("- 42 units", [42]),
        ("0.125 and .5", [0.125, 0.5]),
        ("5 months, 3 T-shirts", [5, 3]),
        ("42.", [42]),
        ("Hanoi,1250000,30", [1_250_000, 30]),
        ("Hanoi,1250000,300,7", [1_250_000, 300, 7]),
        ("2010 orders", [2010]),
        ("In December 2,500 orders came", [2500]),
        ("Dec 2026: 12 orders", [12]),
        ("| 42 | Hanoi |", [42]),
    ],
)
def test_a_figure_is_read_as_it_is_meant(text, expected):
    assert values(text) == expected


@pytest.mark.parametrize(
    "text",
    [
        "2026-12, 2026/1, 12/2026, 31/12/2026, 31.12.2026, 2026-12-31T10:00:00Z, at 9:30",
        "December 2026, Dec. 31, 2026, 1 May 2025, the 3rd, Q4 2026, 2026-Q4, in 2025, tháng 12/2026",
        "1. First\n  2) Second\n## 3. Third\n**4.** Fourth\r\n5. Fifth",
        "SKU LT-204, DT-PH-0012, order #1234, A2A, gpt-5.4, user_17, step 2, the top 5",
        "123e4567-e89b-12d3-a456-426614174000 and 3f2a9c71",
        "0901 234 567, an12@example.com, http://127.0.0.1:8765/mcp, version 1.2.3",
    ],
)
def test_dates_numbering_and_ids_are_not_figures(text):
    assert values(text) == []


def test_a_figure_matches_within_its_written_precision_and_with_its_sign():
    rounded, exact, fall = figures_in("1.25 million; 1,250,000; -12.5%")
    assert rounded.matches(1_254_999) and not rounded.matches(1_255_001)
    assert exact.matches(1_250_000.4) and not exact.matches(1_250_001)
    assert fall.matches(-12.46) and not fall.matches(12.5) and fall.percent


def test_one_separator_before_three_digits_is_read_both_ways():
    (figure,) = figures_in("1.250")
    assert figure.matches(1.25) and figure.matches(1250)


@given(
    amounts, st.sampled_from([",", ".", "\u00a0", ""]), st.sampled_from(["{}", "({} ₫)", "| {} |", "is {}."])
)
def test_any_amount_survives_any_grouping(amount, separator, sentence):
    (figure,) = figures_in(sentence.format(f"{amount:,}".replace(",", separator)))
    assert figure.matches(amount) and not figure.matches(amount + 1)
