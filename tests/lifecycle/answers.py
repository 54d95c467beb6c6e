"""The one question of the golden path, and what counts as its answer."""

import re

QUESTION = "what is 2+2?"

# Not part of a longer word, name or number: gpt-4, 404, 4.1, 1,4, 3/4, -4, twenty-four.
_FOUR = re.compile(r"(?<![\w-])(?<!\d[,/:])(?<!\.)(4|four)(?!\w|-\w|[.,/:]\d)", re.IGNORECASE)


def says_four(answer):
    return bool(_FOUR.search(answer))
