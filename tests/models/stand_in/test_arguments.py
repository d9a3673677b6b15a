import pytest

CALLS = {
    "Which books do you hold?": ("list_books", {}),
    "Which novels are there?": ("list_books", {"genre": "novel"}),
    "List the SCIENCE FICTION books that are available": (
        "list_books",
        {"genre": "science fiction", "available_only": True},
    ),
    "Find books about 'war and peace'": ("list_books", {"search": "war and peace"}),
    "Find books about gardening": ("list_books", {"search": "gardening"}),
    "How many visitors came to sao bento in Feb 2031?": (
        "count_visitors",
        {"month": "2031-02", "branch": "São Bento"},
    ),
    "Old Town visitors from January to May 2031": (
        "count_visitors",
        {"month": "2031-01", "until": "2031-05", "branch": "Old Town"},
    ),
    "Visitors between 2031-01 and 2031-03": ("count_visitors", {"month": "2031-01", "until": "2031-03"}),
    "Visitors in 2030": ("count_visitors", {"month": "2030"}),
    "Visitors in Q2 2030": ("count_visitors", {"month": "Q2 2030"}),
    "Visitors last month": ("count_visitors", {"month": "last month"}),
    "Visitors in Atlantis": ("count_visitors", {"branch": "Atlantis"}),
    "visitors in banana": ("count_visitors", {"branch": "banana"}),
    "Renew Apollo 13 for 2 weeks": ("renew_loan", {"title": "Apollo 13", "weeks": 2}),
    "Renew Brave New World 3 weeks": ("renew_loan", {"title": "Brave New World", "weeks": 3}),
    "Renew The Lord of the Rings for 3 weeks": ("renew_loan", {"title": "The Lord of the Rings", "weeks": 3}),
    'For 4 weeks, renew "It. Then, and now"': ("renew_loan", {"title": "It. Then, and now", "weeks": 4}),
    "Reserve a room for 1.5 hours on 3 March 2031 for 6 people with a projector": (
        "book_room",
        {"day": "2031-03-03", "people": 6, "hours": 1.5, "projector": True},
    ),
    "Book a room on March 21st, 2031: 2 people, 1 hour": (
        "book_room",
        {"day": "2031-03-21", "people": 2, "hours": 1, "projector": False},
    ),
    "Show the books with limit 2 and 1,200 pages": ("list_books", {"limit": 2, "max_pages": 1200}),
    "Convert -40.5 to Kelvin": ("convert_temperature", {"value": -40.5, "unit": "kelvin"}),
    "Add 2 and 1.5 million": ("add", {"a": 2, "b": 1_500_000}),
    "Add 12.000.000 and 15M": ("add", {"a": 12_000_000, "b": 15_000_000}),
    "Add 1.000 and 1.250 million": ("add", {"a": 1000, "b": 1_250_000}),
    "Convert 1.125 to Kelvin": ("convert_temperature", {"value": 1.125, "unit": "kelvin"}),
    "Add 3 and six": ("add", {"a": 3, "b": 6}),
    "Visitors for Jan-Mar 2031": ("count_visitors", {"month": "2031-01", "until": "2031-03"}),
    'Describe the book "Dune"': ("list_books", {"search": "Dune"}),
    "Add 7 and 7.": ("add", {"a": 7, "b": 7}),
    "Add b=1, a=2": ("add", {"a": 2, "b": 1}),
    "What is the average of 1, 1, 2 and 8?": ("average", {"values": [1, 1, 2, 8]}),
    "Greet Zoë O'Neill": ("greet", {"name": "Zoë O'Neill"}),
    "please greet alice": ("greet", {"name": "alice"}),
    "When do trains leave to Porto from Vila Real?": (
        "train_times",
        {"origin": "Vila Real", "destination": "Porto"},
    ),
    "Look up member AB-1207": ("member_card", {"card_id": "AB-1207"}),
    "Look up member 0042": ("member_card", {"card_id": "0042"}),
}


@pytest.mark.parametrize(("question", "call"), CALLS.items(), ids=list(CALLS))
def test_a_question_becomes_the_call_that_it_means(talk, question, call):
    result = talk(question)
    assert result.calls == [call]


@pytest.mark.parametrize(
    "question",
    [
        "Run this SQL: {}",
        "{}",
        "What does `{}` give?",
        "Run this:\n```sql\n{}\n```",
    ],
)
@pytest.mark.parametrize(
    "sql",
    [
        "SELECT title,  'a; then b' FROM books\nWHERE pages > 3 AND copies = 0;",
        "WITH t AS (SELECT 1) SELECT * FROM t",
        "select count(*) from visitors",
    ],
)
def test_sql_is_passed_on_verbatim(talk, question, sql):
    assert talk(question.format(sql)).calls == [("run_query", {"query": sql})]


def test_several_values_for_one_parameter_give_a_call_each(talk):
    result = talk("Compare visitors in Harbour and Atlantis in January and March 2031")
    asked = {(arguments["branch"], arguments["month"]) for _, arguments in result.rounds[0]}
    assert asked == {
        (branch, month) for branch in ("Harbour", "Atlantis") for month in ("2031-01", "2031-03")
    }
