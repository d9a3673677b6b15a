"""Reading a user's answer to a question that needs a yes or a no."""

import re
import unicodedata

YES = {
    *("yes", "y", "yeah", "yep", "yup", "sure", "ok", "okay", "of course", "that's fine", "sounds good"),
    *("approve", "approved", "confirm", "confirmed", "proceed", "go ahead", "do it", "please do"),
    *("có", "vâng", "đồng ý"),
}
NO = {"no", "n", "nope", "reject", "rejected", "decline", "deny", "cancel", "stop", "don't do it", "không"}
COURTESY = {"please", "thanks", "thank you", "i", "it"}
# Told only that a task failed after their yes, a user would ask for the same change a second time.
CHECK_FIRST = "The agent had your go-ahead by then: check what it did before you ask again."

_PHRASE = re.compile(rf"(?:{'|'.join(sorted(YES | NO | COURTESY, key=len, reverse=True))})(?!\S)|\S+")


def decision_in(text: str) -> bool | None:
    """None unless that is all it says: "yes, but only 5" and "yes?" approve nothing."""
    plain = unicodedata.normalize("NFC", text).lower().replace("\N{RIGHT SINGLE QUOTATION MARK}", "'")
    said = set(_PHRASE.findall(re.sub(r"[\s,.!\N{EM DASH}-]+", " ", plain))) - COURTESY
    if said and (said <= YES or said <= NO):
        return said <= YES
    return None
