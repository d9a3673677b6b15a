"""A request cut into its words and the values that it mentions."""

import re
import unicodedata
from dataclasses import dataclass, replace
from functools import cached_property

from lib.models.stand_in.dates import DATE
from lib.models.stand_in.words import FILLER, fold, stem

SQL_VERBS = "SELECT|WITH|INSERT|UPDATE|DELETE|DROP|CREATE|ALTER|PRAGMA|ATTACH"
SCALES = {"k": 1e3, "thousand": 1e3, "M": 1e6, "million": 1e6, "billion": 1e9}
# "One" is left out: it is far more often a pronoun.
_COUNTING = "two three four five six seven eight nine ten eleven twelve"
NUMERALS = {word: number for number, word in enumerate(_COUNTING.split(), 2)} | {"twenty": 20, "fifty": 50}
SIGNS = {"%": "percent", "-": "to", "–": "to"}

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
    | (?P<word> (?:(?<=\w\s)[A-Z][a-z]+\sof\s(?:the\s)?(?=[A-Z])(?!{DATE}))?\w+(?:[-.@+/'’]\w+|:\d\d)* )
    | (?P<mark> [,;:.?!%\n] | [-–](?=\s?{DATE}) )
    """,
    re.VERBOSE,
)


@dataclass(frozen=True)
class Token:
    """Its kind is sql, quoted, date, number, name, word or mark. `space` is what stood before it."""

    kind: str
    text: str
    space: str = " "

    @cached_property
    def word(self) -> str:
        return SIGNS.get(self.text) or fold(self.text).replace("’", "'").removesuffix("'s")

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
