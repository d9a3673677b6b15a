"""The little English that the stand-in knows."""

import re
import unicodedata
from functools import lru_cache


def word_set(text: str) -> frozenset[str]:
    return frozenset(text.split())


# Words that say how to present something. They can pick a tool, but no tool has to account for them.
PRESENTATION = word_set(
    "write draft summarise summarize compare report summary overview breakdown data figures details "
    "information info number numbers amount count run execute describe calculate compute level levels"
)
ASKING = word_set(
    "what which who when where why how please also tell show give get list find check look fetch "
    "make create produce prepare"
)
OPENERS = ASKING | word_set("write draft summarise summarize compare run execute describe calculate")
SUPERLATIVES = {
    **dict.fromkeys(word_set("highest largest biggest longest most priciest"), max),
    **dict.fromkeys(word_set("lowest smallest shortest least fewest cheapest"), min),
}
SYNONYMS = {
    **dict.fromkeys(word_set("cost costs"), "price"),
    **dict.fromkeys(word_set("earn earned earnings income money turnover"), "sales"),
    **dict.fromkeys(word_set("reorder reordered"), "order"),
    **dict.fromkeys(word_set("percent percentage percentages proportion proportions"), "share"),
}
NEGATIONS = word_set("not no never non without except excluding outside besides isn't aren't don't doesn't")
FILLER = ASKING | word_set(
    "a an the this that these those it its they them their there here i me my we us our you your "
    "is are was were be been being am do does did done has have had can could will would shall should may "
    "and or but so then if as than of in on at for from to by with about between during into per "
    "until through under over above below up vs versus s t all any each every some both one only just very "
    "many much total overall now right currently current latest today again same too want need like know "
    "see let use using call called named name names tool thanks thank hello hi short brief quick made got"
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
