import unicodedata
from datetime import date

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lib.datatech.spelling import MONTHS, REGIONS, NotUnderstood, months_between, period_named, regions_named

REGION_SPELLINGS = {
    "Hanoi": ["Hanoi", "hà nội", "HN", " Ha-Noi\r\n", "Thành phố Hà Nội"],
    "Ho Chi Minh City": ["Ho Chi Minh City", "Hồ Chí Minh", "TP.HCM", "tphcm", "HCMC", "Saigon", "Sài Gòn"],
    "Da Nang": ["Da Nang", "Đà Nẵng", "danang", "ĐN", "Ðà Nẵng"],
}
PERIOD_SPELLINGS = {
    ("2026-03", "2026-03"): (
        "2026-03|2026/3|03/2026|3.2026|202603|Mar 2026|March, 2026|2026 March|march of 2026|tháng 3 năm 2026|"
        "Tháng 03/2026|T3/2026|tháng ba năm 2026|２０２６－０３"
    ),
    ("2026-05", "2026-05"): "May 2026|tháng năm năm 2026|tháng năm 2026",
    ("2025-09", "2025-09"): "Sept. 2025|September 2025",
    ("2026-12", "2026-12"): "tháng mười hai năm 2026|latest|the latest month",
    (
        "2026-01",
        "2026-03",
    ): "Q1 2026|2026-Q1|q1/2026|quý 1 năm 2026|Quý I/2026|the first quarter of 2026|1Q 2026",
    ("2025-10", "2025-12"): "Q4 2025|quý IV năm 2025|4th quarter 2025",
    ("2025-07", "2025-12"): "H2 2025|second half of 2025",
    ("2025-01", "2025-12"): "2025|năm 2025|FY2025",
}


def variants(text):
    return [text, text.upper(), unicodedata.normalize("NFD", text), f"\ufeff {text}\n"]


@pytest.mark.parametrize("name", REGION_SPELLINGS)
def test_a_region_is_understood_however_it_is_typed(name):
    for spelling in REGION_SPELLINGS[name]:
        assert {region.name for text in variants(spelling) for region in regions_named(text)} == {name}


@pytest.mark.parametrize("text", [None, "", " ", "All", "all regions", "tất cả"])
def test_no_region_means_all(text):
    assert regions_named(text) == REGIONS


@pytest.mark.parametrize("text", ["banana", "Hanoi and Da Nang", "Hue", "%", "河内", "!= Hanoi"])
def test_an_unknown_region_lists_the_valid_ones(text):
    with pytest.raises(NotUnderstood, match=r"Hanoi.*Ho Chi Minh City.*Da Nang"):
        regions_named(text)


@pytest.mark.parametrize("period", PERIOD_SPELLINGS)
def test_a_period_is_understood_however_it_is_typed(period):
    for spelling in PERIOD_SPELLINGS[period].split("|"):
        assert {period_named(text) for text in variants(spelling)} == {period}, spelling


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("03/04/2026", "could be in 2026-03 or 2026-04"),
        ("2024-12", "no data"),
        ("2027-01-04", "no data"),
        ("Q1 2027", "no data"),
        *[
            (text, "is not a month")
            for text in (
                "banana",
                "March",
                "Mar 26",
                "last month",
                "2026-13",
                "2026-00",
                "2026-02-30",
                "Q5 2026",
            )
        ],
        *[(text, "is not a month") for text in ("H3 2026", "2026-01 to 2026-03", ">2026", "before 2026")],
        *[(text, "is not a month") for text in ("2026-01..03", "2026-01–03", "2026/01-03", "2026-01, 03")],
    ],
)
def test_a_doubtful_period_is_refused_with_what_is_valid(text, cause):
    with pytest.raises(NotUnderstood, match=rf"{cause}.*2025-01 to 2026-12"):
        period_named(text)


def test_a_range_runs_from_the_start_of_one_period_to_the_end_of_another():
    assert months_between("Q4 2025", "Q1 2026") == ("2025-10", "2026-03")
    assert months_between(None, "Feb 2025") == ("2025-01", "2025-02")
    assert months_between("2026-01-01", "28 Feb 2026") == ("2026-01", "2026-02")
    assert months_between(" ", None) == ("2026-12", "2026-12")
    with pytest.raises(NotUnderstood, match="after its end"):
        months_between("2026-03", "2026-02")


@given(st.dates(date(2025, 1, 1), date(2026, 12, 31)), st.sampled_from(["%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y"]))
def test_a_date_is_read_as_its_day_unless_day_and_month_could_be_swapped(day, form):
    if day.day <= 12 and day.day != day.month:
        with pytest.raises(NotUnderstood, match="ambiguous"):
            period_named(day.strftime(form))
    else:
        with pytest.raises(NotUnderstood, match=f"Only whole months.*{day}"):
            period_named(day.strftime(form))


@pytest.mark.parametrize(
    "text", ["2026-03-04", "20260304", "2026-03-04T10:30:00Z", "March 4th, 2026", "ngày 4 tháng 3 năm 2026"]
)
def test_a_day_is_never_taken_for_its_month(text):
    for month, until in [(text, None), (text, "2026-05"), ("2026-01", text), (None, text)]:
        with pytest.raises(NotUnderstood, match=r"Only whole months.*2026-03-04"):
            months_between(month, until)


@given(
    st.lists(st.sampled_from(["2026", "0", "3", "13", "q", "h", "tháng", "iv", "may", "²", "٣"]), max_size=4)
)
def test_any_words_give_months_with_data_or_an_explanation(parts):
    try:
        first, last = period_named(" ".join(parts))
    except NotUnderstood as error:
        assert "2025-01 to 2026-12" in str(error)
    else:
        assert MONTHS[0] <= first <= last <= MONTHS[-1]
