"""What a message says, as text."""

import json
from typing import Any

from a2a.helpers import get_data_parts, get_text_parts
from a2a.types import Message

HALF_A_CHARACTER = "The request holds half of a character, such as a cut emoji. Remove it and send again."


def text_in(message: Message) -> str:
    """Its texts, and then its data as JSON."""
    data = [
        json.dumps(with_whole_numbers(each), ensure_ascii=False) for each in get_data_parts(message.parts)
    ]
    return "\n".join([*get_text_parts(message.parts), *data])


def with_whole_numbers(value: Any) -> Any:
    """Protobuf carries every JSON number as a float."""
    if isinstance(value, dict):
        return {key: with_whole_numbers(each) for key, each in value.items()}
    if isinstance(value, list):
        return [with_whole_numbers(each) for each in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value
