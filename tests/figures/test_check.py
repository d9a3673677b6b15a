import json
from decimal import Decimal
from itertools import chain
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.figures import replay
from lib.figures import Source, check_figures, figures_in

ANSWERS = Path(__file__).with_name("answers.json")
amounts = st.integers(10_000, 10**14)


def unsupported(answer, results):
    return list(dict.fromkeys(doubt.text for doubt in check_figures(answer, map(Source, results))))


@pytest.mark.parametrize(
    ("answer", "source"),
    [
        ("1.25 billion VND", '{"revenue_vnd":1248731000}'),
        ("1,249,000,000", '{"revenue_vnd":1248731000}'),
        ("about 1,200,000,000", '{"revenue_vnd":1248731000}'),
        ("| Revenue (million VND) |\n| 1,248.7 |", '{"revenue_vnd":1248731000}'),
        ("425", "[125,300]"),
        ("| # | Port | Ships |\n|---|---|---|\n| 1 | Oslo | 40 |\n| 2 | Bergen | 30 |", "[40, 30]"),
        ("125 and 300", '{"rows":[[125,300]]}'),
        ("fell 12.5%", '{"change":-12.46}'),
        ("12.5%", '{"share":0.125}'),
        ("2026 revenue", '{"month":"2026-12"}'),
        ("5,000 and 7", json.dumps({"note": "Total:\n5000\t7"})),
        ("1.250.000 ₫", "It costs 1.25 million."),
    ],
)
def test_a_rounded_or_reformatted_source_figure_is_supported(answer, source):
    assert unsupported(answer, [source]) == []


@pytest.mark.parametrize(
    ("answer", "source"),
    [
        ("1.26 billion", "1248731000"),
        ("1,000,000,000", "1248731000"),
        ("1.25 million", "1248731000"),
        ("1,248,713,000", "1248731000"),
        ("125,300", "[125,300]"),
        ("250", "1,250,000"),
        ("12", '{"month":"2026-12"}'),
        ("204", '{"sku":"LT-204"}'),
        ("435", "[125,300]"),
    ],
)
def test_an_invented_or_miscopied_figure_is_unsupported(answer, source):
    assert unsupported(f"It was {answer}, yes, {answer}.", [source]) == [answer]


@given(amounts, st.sampled_from([("k", 3), (" million", 6), (" tỷ", 9)]), st.integers(0, 4))
def test_any_correct_rounding_is_supported(amount, scale, places):
    word, power = scale
    assert unsupported(f"{Decimal(amount).scaleb(-power):,.{places}f}{word}", [str(amount)]) == []


@given(amounts, st.floats(1.01, 9))
def test_any_amount_that_is_off_by_a_hundredth_is_unsupported(amount, factor):
    wrong = f"{round(amount * factor):,}"
    assert unsupported(wrong, [str(amount)]) == [wrong]


@given(st.text('0123456789.,-+ %eEkMmiı\n|#/:[]"٣ſK', max_size=60) | st.text())
def test_any_text_can_be_read_and_supports_its_own_figures(text):
    assert all(figure.text in text for figure in figures_in(text))
    assert unsupported(f"Said: {text}", [f"Said: {text}"]) == []


@pytest.mark.parametrize("piece", ["9", "1,", "1 ", "a-", "[", "#", " ", "1.", "a1", "111 "])
def test_a_long_run_of_one_thing_is_read_without_failing(piece):
    assert unsupported("It was 777,123.", [piece * 20_000]) == ["777,123"]


@pytest.mark.parametrize(
    "figure", ["$781,580,000", "USD 781,580,000", "781.58 million dollars", "-$781,580,000"]
)
def test_a_sum_is_in_dollars_only_if_a_source_says_so(figure):
    assert unsupported(f"It was {figure}.", ['{"revenue_vnd": 781580000}']) == [figure]
    assert unsupported(f"It was {figure}.", ['{"revenue_usd": 781580000}']) == []


# Nothing below is DataTech's: the check must serve any server.
SHIPS = {
    "columns": ["port", "month", "fees_eur", "ship_count"],
    "rows": [
        ["Oslo", "2031-04", 412_300, 76],
        ["Oslo", "2031-05", 351_900, 61],
        ["Bergen", "2031-04", 198_450, 44],
        ["Bergen", "2031-05", 240_120, 53],
    ],
    "truncated": False,
}


def doubts(answer, question="", result=SHIPS, query="SELECT * FROM calls"):
    sources = [Source(json.dumps(result), {"query": query})] if result else []
    found = check_figures(answer, sources, question)
    assert all(answer[doubt.start : doubt.end] == doubt.text for doubt in found)
    return " ".join(map(str, found))


@pytest.mark.parametrize(
    ("answer", "right", "wrong", "said"),
    [
        ("Fees in May came to €592,020.", "592,020", "582,020", "nearest figure that fits is 592,020"),
        ("We have 2 ports, and 234 ships called.", "234", "243", "“243” does not match the data"),
        ("Oslo averaged 382,100 a month.", "382,100", "381,200", "382,100"),
        ("Bergen had 40.6% of May's fees.", "40.6%", "42.6%", "40.6% (share of fees, Bergen, May 2031)"),
        ("In May, Oslo took 111,780 more than Bergen.", "more", "less", "“111,780” points the wrong way"),
        ("Oslo's fees fell 14.6% in May.", "fell", "rose", "the data gives -14.6%"),
        ("Oslo's fees fell in May.", "fell", "rose", "“rose” does not fit"),
        ("Ships at Oslo fell from 76 to 61.", "fell", "rose", "“rose” points the wrong way"),
        ("Bergen's fees grew 21% in May.", "21%", "76%", "“76%” is something else in the data: 76 (ship"),
        ("Bergen took 240,120 in May.", "Bergen", "Oslo", "fits is 351,900 (fees, Oslo, May 2031)"),
        ("Bergen took 240,120 in May.", "May", "April", "fits is 198,450"),
        ("Bergen took €240,120 in May.", "€", "$", "is given in USD, but the data is in EUR"),
        ("Oslo had the highest fees in April.", "Oslo", "Bergen", "“highest” does not fit"),
        ("Fees at Oslo peaked in April.", "April", "May", "“peaked” does not fit"),
        ("Bergen had the lowest fees per ship, at 4,521.", "lowest", "highest", "“highest” does not fit"),
        ("Bergen's share in May was 40.6%.", "40.6%", "53%", "“53%” is something else"),
        ("Bergen had a third of April's fees.", "a third", "half", "“half” does not match"),
        ("Bergen's fees rose.", "rose", "doubled", "“doubled” does not match"),
        ("In May, Oslo was ahead by 111,780.", "ahead", "behind", "“111,780” points the wrong way"),
        (
            "May was quieter, with fees of 592,020. There were 6 fewer ships than in April.",
            "fewer",
            "more",
            "“6” points",
        ),
        ("We should add a berth because Oslo had 61 ships in May.", "61", "67", "“67” does not match"),
        ("Each port moved by more than 14% in May.", "14%", "34%", "“34%”"),
        ("Oslo averaged 382,100.", "averaged", "took", "“382,100” does not match"),
        ("Tháng 5, Bergen tăng 21,0% lên 240.120 euro.", "tăng", "giảm", "“21,0%” points the wrong way"),
    ],
)
def test_each_kind_of_mistake_is_named_and_its_right_form_is_not(answer, right, wrong, said):
    assert doubts(answer) == ""
    assert said in doubts(answer.replace(right, wrong))


@pytest.mark.parametrize(
    "query", ["SELECT 47.5", "SELECT 95 / 2.0", "SELECT 47.5 AS share FROM calls LIMIT 1"]
)
def test_a_constant_that_the_model_put_into_a_query_is_no_source(query):
    result = {"columns": ["share"], "rows": [[47.5]]}
    assert "“47.5%”" in doubts("Our share is 47.5%.", result=result, query=query)
    assert doubts("Our share is 47.5%.", result=result, query="SELECT AVG(share) FROM calls") == ""


@pytest.mark.parametrize("result", [None, SHIPS])
def test_the_users_guess_may_be_quoted_and_not_confirmed(result):
    question = "Were the fees 900,000?"
    assert "“900,000”" in doubts("Yes, the fees were 900,000.", question, result)
    assert "“900,000”" in doubts("| Port | Fees |\n|---|---|\n| Oslo | 900,000 |", question, result)
    assert "“900,000”" in doubts("- **Fees:** 900,000", question, result)
    assert doubts("| Port | Target |\n|---|---|\n| Oslo | 900,000 |", question, result) == ""
    assert doubts("I cannot confirm 900,000.", question, result) == ""


def test_a_bound_that_the_user_guessed_is_confirmed_only_if_it_holds():
    assert doubts("Yes, we had over 200 ships.", "Did we have over 200 ships?") == ""
    assert "“300”" in doubts("Yes, we had over 300 ships.", "Did we have over 300 ships?")


def test_a_count_of_one_thing_is_not_a_count_of_another():
    result = [{"product": "Rope", "units": 242}, {"product": "Sail", "units": 131}]
    assert doubts("Rope sold 242 units.", result=result) == ""
    assert "242 (units, Rope)" in doubts("Rope had 242 orders.", result=result)


def test_the_rows_of_one_port_are_not_those_of_a_port_that_was_never_fetched():
    question, result = "How did Oslo do?", [{"port": "Oslo", "fees": 412_300}]
    assert (
        doubts("It took 412,300.", question, result) == doubts("Oslo took 412,300.", question, result) == ""
    )
    assert "“Narvik” is not in the data" in doubts("Narvik took 412,300.", question, result)


def test_a_tools_own_total_and_changes_belong_to_their_rows():
    rows = [["Oslo", 412_300, -4.2], ["Bergen", 198_450, -9.7]]
    result = {"total_fees": 610_750, "columns": ["port", "fees", "change_percent"], "rows": rows}
    assert doubts("We took 610,750. Bergen had the biggest drop, at 9.7%.", result=result) == ""
    assert "fits is 412,300" in doubts("Oslo took 610,750.", result=result)
    assert "“biggest” does not fit" in doubts("Oslo had the biggest drop, at 4.2%.", result=result)


def test_a_caveat_says_which_rows_it_added_up():
    result = [
        {"port": port, "fees": fees} for port, fees in [("Oslo", 412_300), ("Alta", 98_450), ("Bodo", 7_100)]
    ]
    assert "510,750 (total of fees, Alta + Oslo)" in doubts("Oslo and Alta took 510,570.", result=result)


def test_a_result_that_was_cut_short_is_not_all_and_has_no_total():
    cut = SHIPS | {"truncated": True}
    assert doubts("Those are all the calls.") == doubts("These are not all the calls.", result=cut) == ""
    assert "cut short" in doubts("Those are all the calls.", result=cut)
    assert "cut short" in doubts("The search returned every one of them.", result=cut)
    assert "“4” is only the number of rows" in doubts("There are 4 calls.", result=cut)
    assert "“234”" in doubts("In total 234 ships called.", result=cut)
    assert doubts("The first rows, before the list was cut, hold 234 ships.", result=cut) == ""


@given(st.lists(st.integers(100_000, 10**10), min_size=3, max_size=6, unique=True), st.integers(1, 2))
def test_any_table_of_shares_is_right_and_two_swapped_names_are_not(amounts, other):
    ports = ["Oslo", "Bergen", "Narvik", "Bodo", "Molde", "Alta"]
    result = [{"port": port, "fees": amount} for port, amount in zip(ports, amounts, strict=False)]

    def table():
        rows = [f"| {p} | {a:,} | {a / sum(amounts):.1%} |" for p, a in zip(ports, amounts, strict=False)]
        return "\n".join(
            ["| Port | Fees | Share |", "|-|-|-|", *rows, f"| Total | {sum(amounts):,} | 100% |"]
        )

    assert doubts(table(), result=result) == ""
    ports[0], ports[other] = ports[other], ports[0]
    if abs(amounts[0] / amounts[other] - 1) > 0.01:
        assert f"“{amounts[0]:,}”" in doubts(table(), result=result)


@given(
    st.recursive(
        st.none() | st.floats() | st.integers() | st.sampled_from(["2031-13", "May", "Q1", "", "7%"]),
        lambda inner: (
            st.lists(inner, max_size=4)
            | st.dictionaries(
                st.sampled_from(["columns", "rows", "month", "year", "day", "fees", ""]), inner, max_size=4
            )
        ),
    )
)
def test_a_result_of_any_shape_can_be_checked_against(result):
    assert "“123,456.7”" in doubts("Fees rose 5% in May, the highest month, to 123,456.7.", result=[result])


def test_an_answer_with_too_much_to_check_says_where_the_check_stopped():
    result = [{"ship": f"Ship {row}x", "port": f"P{row % 9}x", "fees": row * 7919} for row in range(2000)]
    answer = "".join(f"All ships together paid {number * 1013:,}.\n" for number in range(1000, 2000))
    assert "were not checked" in doubts(answer, result=result)


def test_the_example_in_the_manual_works(capsys):
    manual = (Path(__file__).parents[2] / "docs" / "figures.md").read_text(encoding="utf-8")
    exec(manual.split("```python")[1].split("```")[0], {})
    assert "fits is 198,450 (fees, Bergen)" in capsys.readouterr().out


async def test_the_development_set_has_few_false_alarms_and_few_misses(stack, login):
    connection = stack.connect(login("admin_thiem"))
    doubted, missed, mistakes = [], [], 0
    conversations = json.loads(ANSWERS.read_text(encoding="utf-8"))["conversations"]
    for each in conversations:
        sources = []
        for name, arguments in chain.from_iterable(each["turns"]):
            result = await connection.call_tool(name, arguments)
            sources.append(Source(result.content[0].text, arguments, result.is_error))
        before = set(map(str, check_figures(each["answer"], sources, each["question"])))
        doubted += sorted(before)[:1]
        for mistake in each["mistakes"]:
            wrong = each["answer"].replace(mistake["old"], mistake["new"], 1)
            mistakes += 1
            if set(map(str, check_figures(wrong, sources, each["question"]))) <= before:
                missed.append(mistake)
    assert len(doubted) <= len(conversations) / 10, doubted
    assert len(missed) <= mistakes / 10, missed


async def test_the_benchmark_reads_both_rates_from_the_analytics_agents_caveats(stack, tmp_path):
    turns = [[["list_products", {"search": "Pebble Mouse"}]]]
    mistakes = [
        {"kind": "miscopied", "old": "490", "new": "940"},
        {"kind": "none", "old": "It", "new": "One"},
    ]
    conversations = [
        {"question": "Its price?", "turns": turns, "answer": "It costs 490,000 VND.", "mistakes": mistakes},
        {"question": "Its price?", "turns": turns, "answer": "It costs 123,000 VND."},
    ]
    file = tmp_path / "answers.json"
    file.write_text(json.dumps({"conversations": conversations}), encoding="utf-8")
    rates = await replay(stack, file)
    assert (rates.answers, len(rates.doubted), rates.mistakes, len(rates.missed)) == (2, 1, 2, 1)
