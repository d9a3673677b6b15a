"""The little English that the stand-in knows, and a request cut into its words and values."""

import re
import unicodedata
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache


def word_set(text: str) -> frozenset[str]:
    return frozenset(text.split())


# Words that say how to present something. They can pick an agent, but no tool has to account for them.
PRESENTATION = word_set(
    "write draft summarise summarize compare report summary overview breakdown data figures details "
    "information info number numbers amount count run execute describe level levels unit units"
)
ASKING = word_set("what which who how please also tell show give get list find check look fetch make prepare")
OPENERS = ASKING | word_set("why when where write draft summarise summarize compare run execute describe")
SUPERLATIVES = {
    **dict.fromkeys(word_set("highest largest biggest longest most priciest"), max),
    **dict.fromkeys(word_set("lowest smallest shortest least fewest cheapest"), min),
}
SYNONYMS = {
    **dict.fromkeys(word_set("cost costs cheapest priciest expensive"), "price"),
    **dict.fromkeys(word_set("earn earned earnings income turnover"), "sales"),
    **dict.fromkeys(word_set("percent percentage percentages proportion proportions"), "share"),
    **dict.fromkeys(word_set("summarise summarize"), "summary"),
    "draft": "write",
    "monthly": "month",
}
# Turns of phrase that name a topic without its word.
IDIOMS = {r"^(?:tell .*about|describe) ": "search", r"^how much (?:is|are) ": "price"}
NEGATIONS = word_set("not no never non without except excluding outside besides isn't aren't don't doesn't")
BACK_REFERENCES = word_set("it its they them those these same instead")
FILLER = word_set(
    "a an the this that their there here i me my we us our you your is are was were be been being am "
    "do does did has have had can could would and or but so then as of in on at for from to by with about "
    "between during into per until through vs versus against s t all any each every some both one only "
    "just many much total overall now right currently current latest again too want like know see let "
    "use using call called named name names tool thanks thank hello hi short brief quick came come left"
).union(ASKING, BACK_REFERENCES)

MONTHS = "January February March April May June July August September October November December"
_NAMES = MONTHS.split()
_MONTH = "|".join(f"{name}|{name[:3]}" for name in _NAMES) + "|Sept"
_YEAR = r"(?:19|20)\d\d"
_DAY = r"\d\d?(?:st|nd|rd|th)?"

DATE = rf"""(?:(?i:
      {_YEAR}[-/]\d\d?(?:[-/]\d\d?)? | (?:\d\d?/){{1,2}}{_YEAR}
    | (?:{_DAY}\s)?(?:{_MONTH})\.?(?:\s{_DAY})?,?\s(?:of\s)?{_YEAR}
    | Q[1-4](?:[\s/-](?:of\s)?{_YEAR})? | {_YEAR}[\s-]?Q[1-4]
    | (?:first|second|third|fourth|last)\s(?:quarter|half)\s(?:of\s)?{_YEAR}
    | (?:last|this|next|previous|past)\s(?:\w+\s(?:week|month|quarter|year)s|week|month|quarter|year)
    | (?<=\bin\s){_YEAR} | today | yesterday | tomorrow | {"|".join(name for name in _NAMES if name != "May")}
    ) | (?<=\w\s)(?:{_MONTH})
)(?!\w)"""


SQL_VERBS = "SELECT|WITH|INSERT|UPDATE|DELETE|DROP|CREATE|ALTER|PRAGMA|ATTACH"
SCALES = {"k": 1e3, "thousand": 1e3, "M": 1e6, "million": 1e6, "billion": 1e9}
# "One" is left out: it is far more often a pronoun.
_COUNTING = "two three four five six seven eight nine ten eleven twelve"
NUMERALS = {word: number for number, word in enumerate(_COUNTING.split(), 2)} | {"twenty": 20, "fifty": 50}
SIGNS = {"%": "percent", "-": "to", "–": "to", "running out": "low", "running low": "low", "look up": "find"}

_TOKEN = re.compile(
    rf"""
      (?P<sql> ```(?s:.+?)``` | `(?i:{SQL_VERBS})\s[^`]+` | "(?:{SQL_VERBS})\s[^"]+"
             | (?:(?:{SQL_VERBS})\s | (?:^|(?<=:\s)|(?<=(?i:sql)\s))(?i:select\s(?=(?s:.*?)\bfrom\b)))(?s:.+)
             | (?<=:\s)(?i:{SQL_VERBS})\s(?s:.+) )
    | (?P<quoted> "[^"\n]*" | “[^“”\n]*” | `[^`\n]*` | ['‘][^'‘’\n]+['’](?!\w) )
    | (?P<date> {DATE} )
    | (?P<number> (?: -?\d{{1,3}}(?:\.\d{{3}}){{2,9}} | {"|".join(NUMERALS)}
                   | -?(?:\d{{1,3}}(?:,\d{{3}}){{1,9}}|\d{{1,30}})(?:\.\d+)? )
                 (?:\s?(?:{"|".join(SCALES)})\b)? (?:(?=(?:k?g|[kcm]m)\b)|(?![\w@]|[-.:/]\w)) )
    | (?P<word> running\ (?:out|low)\b | [Ll]ook\ up\b
             | (?:(?<=\w\s)[A-Z][a-z]+\sof\s(?:the\s)?(?=[A-Z])(?!{DATE}))?\w+(?:[-.@+/'’]\w+|:\d\d)* )
    | (?P<mark> [,;:.?!%\n] | [-–](?=\s?{DATE}) )
    """,
    re.VERBOSE,
)


def fold(text: str) -> str:
    """Lower case, without accents."""
    if text.isascii():
        return text.lower()
    letters = unicodedata.normalize("NFKD", text.casefold().replace("đ", "d"))
    return "".join(letter for letter in letters if not unicodedata.combining(letter))


def words_in(text: str) -> list[str]:
    """The words of prose, and of names in snake_case or camelCase."""
    return re.findall(r"[^\W_]+", fold(re.sub(r"(?<=[a-z]{2})(?=[A-Z])", " ", text)))


@lru_cache(4096)
def stem(word: str) -> str:
    """Rough, but the same for "price", "prices" and "priced"."""
    word = re.sub(r"(?<=\w\w)(?:ies|ied)$", "y", SYNONYMS.get(word, word))
    word = re.sub(r"(?<=\w\w[^s])s$", "", word)
    word = re.sub(r"(?<=\w\w\w)(?:ing|ed|e|(?<=\w{5})al)$", "", word)
    return re.sub(r"(?<=\w\w)([a-z])\1$", r"\1", word)


def stems(text: str) -> frozenset[str]:
    """What a text is about."""
    return frozenset(stem(word) for word in words_in(text) if word not in FILLER and not word.isdigit())


def spelling(text: str) -> str:
    """The same for "São Paulo" and "saopaulo", and for "Novel" and "novels"."""
    return re.sub(r"(?<=\w\w\w)(?:ies|es|s|e|y)$", "", "".join(words_in(text)))


def is_year(text: str) -> bool:
    return bool(re.fullmatch(_YEAR, text))


def year_in(text: str) -> str | None:
    found = re.search(rf"\b{_YEAR}\b", text)
    return found[0] if found else None


def iso(text: str, usual_year: str | None) -> str:
    """A date with a month's name in ISO form. Any other stays as written, for the tool to judge."""
    year = year_in(text) or usual_year
    if year and re.fullmatch(r"Q[1-4]", text, re.IGNORECASE):
        return f"{text} {year}"
    month = re.search(rf"\b(?:{_MONTH})\b", text, re.IGNORECASE)
    if not (month and year):
        return text
    number = [name[:3] for name in _NAMES].index(month[0][:3].title()) + 1
    day = re.search(r"\b\d\d?(?!\d)", text)
    return f"{year}-{number:02}" + (f"-{int(day[0]):02}" if day else "")


@dataclass(frozen=True)
class Token:
    """Its kind is sql, quoted, date, number, name, word or mark. `space` is what stood before it."""

    kind: str
    text: str
    space: str = " "

    @cached_property
    def word(self) -> str:
        return SIGNS.get(self.text.lower()) or fold(self.text).replace("’", "'").removesuffix("'s")

    @property
    def value(self) -> str:
        if self.text.startswith("```"):
            return re.sub(r"^(?i:sql(?:ite)?\s)", "", self.text.strip("`")).strip()
        if self.kind == "quoted" or (self.kind == "sql" and self.text[0] in '`"'):
            return self.text[1:-1]
        return re.sub(r"['’]s$", "", self.text) if self.kind == "name" else self.text.strip()

    @property
    def is_filler(self) -> bool:
        return self.kind == "mark" or (self.kind == "word" and self.word in FILLER)


def tokenize(text: str) -> list[Token]:
    text = unicodedata.normalize("NFC", text.strip())
    tokens: list[Token] = []
    end = 0
    for found in _TOKEN.finditer(text):
        token = Token(str(found.lastgroup), found[0], text[end : found.start()])
        opens_sentence = not tokens or tokens[-1].text in ".?!\n"
        tokens.append(replace(token, kind="name") if _is_name(token, opens_sentence) else token)
        end = found.end()
    return _with_whole_names(tokens)


def is_only_values(tokens: list[Token]) -> bool:
    """As "In Oslo." is: no request by itself."""
    return all(token.is_filler or token.kind in ("name", "date", "quoted") for token in tokens)


def topics_of(tokens: list[Token]) -> frozenset[str]:
    """What a request is about, by its ordinary words. Its names are values."""
    words = [token.word for token in tokens if token.kind == "word"]
    words += ["sql" for token in tokens if token.kind == "sql"]
    said = " ".join(token.word for token in tokens)
    words += [topic for idiom, topic in IDIOMS.items() if re.search(idiom, said)]
    return stems(" ".join(words))


def text_of(tokens: list[Token]) -> str:
    return "".join(token.space + token.text for token in tokens).strip()


def number_in(text: str, is_whole: bool) -> float:
    """Where only a whole number will do, "1.000" is a thousand."""
    if is_whole and re.fullmatch(r"-?[1-9]\d{0,2}\.\d{3}", text):
        return int(text.replace(".", ""))
    scale = next((each for each in SCALES if text.endswith(each)), "")
    digits = text.removesuffix(scale).strip().replace("." if text.count(".") > 1 else ",", "")
    digits = str(NUMERALS.get(digits, digits))
    if not scale and "." not in digits:
        return int(digits)
    number = round(float(digits) * SCALES.get(scale, 1), 9)
    return int(number) if number.is_integer() else number


def _is_name(token: Token, opens_sentence: bool) -> bool:
    if token.kind != "word" or token.word == "i":
        return False
    is_code = bool(re.search(r"[\d@]", token.text))
    return is_code or (token.text != token.text.lower() and not opens_sentence)


def _with_whole_names(tokens: list[Token]) -> list[Token]:
    """Join "Rio Grande" and "Apollo 13", but not the number in "Oslo 3 nights"."""
    joined: list[Token] = []
    for token, following in zip(tokens, [*tokens[1:], Token("mark", ".")], strict=False):
        counts = (
            not following.is_filler
            and following.word.endswith("s")
            and stem(following.word) != following.word
        )
        continues = token.kind == "name" or (token.kind == "number" and not counts)
        if joined and joined[-1].kind == "name" and continues and token.space == " ":
            joined[-1] = replace(joined[-1], text=f"{joined[-1].text} {token.text}")
        else:
            joined.append(token)
    return joined
