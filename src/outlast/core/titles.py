"""A conversation's title quotes its first message, so it may not outlast that message."""

from collections.abc import Collection

from msgspec.structs import replace

from outlast.core.events import Created
from outlast.core.messages import Prompt, Text
from outlast.core.records import Conversation
from outlast.core.state import Turn

TITLE_CHARS = 80


def titled(conversation: Conversation, created: Created) -> Conversation:
    if conversation.title or not created.options.store:
        return conversation
    return replace(conversation, title=_title(created))


def without_inputs(conversation: Conversation, turn: Turn, places: Collection[int]) -> Conversation:
    """A title that another turn or a person gave stays."""
    if conversation.title != _title(turn.created, turn.forgotten_inputs):
        return conversation
    return replace(conversation, title=_title(turn.created, {*turn.forgotten_inputs, *places}))


def _title(created: Created, left_out: Collection[int] = ()) -> str:
    given = (each for place, each in enumerate(created.input) if place not in left_out)
    prompts = (each for each in given if isinstance(each, Prompt) and each.role == "user")
    texts = (part.text for each in prompts for part in each.content if isinstance(part, Text))
    return " ".join(next(texts, "")[: TITLE_CHARS * 2].split())[:TITLE_CHARS]
