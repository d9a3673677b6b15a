"""Comparing text as people type it: in any case, with or without accents."""

import re
import unicodedata


def words(text: str) -> list[str]:
    """'Đà Nẵng' gives ['da', 'nang'], and 'Q1/2026' gives ['q', '1', '2026']."""
    letters = unicodedata.normalize("NFKD", text).casefold()
    plain = "".join(letter for letter in letters if not unicodedata.combining(letter))
    # Đ is a letter of its own, not a D with an accent. Ð is its look-alike on some keyboards.
    plain = plain.replace("đ", "d").replace("ð", "d")
    # Other punctuation means nothing, but '>2025' must not pass for '2025'.
    return re.findall(r"\d+|[^\W\d_]+|[<>≤≥]|!=", plain)


def stems(text: str) -> frozenset[str]:
    """The words without plural endings, so that 'laptops' finds 'Laptop'."""
    return frozenset(re.sub(r"ies$", "y", word).removesuffix("s") for word in words(text))
