"""Reading a user's answer to a question that needs a yes or a no."""

import re
import unicodedata

YES = {"yes", "y", "ok", "okay", "approve", "approved", "confirm", "go ahead", "có", "đồng ý"}
NO = {"no", "n", "reject", "rejected", "decline", "deny", "cancel", "stop", "không"}

_COURTESY = re.compile(r"\b(?:please|thanks|thank you|i|it)\b")


def decision_in(text: str) -> bool | None:
    """None unless that is all it says: "yes, but only 5" and "yes?" approve nothing."""
    plain = _COURTESY.sub("", unicodedata.normalize("NFC", text).lower())
    said = {" ".join(phrase.split()) for phrase in re.split(r"[,.!]", plain)} - {""}
    if said and (said <= YES or said <= NO):
        return said <= YES
    return None
