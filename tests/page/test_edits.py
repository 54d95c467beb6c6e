"""The edits by which the host keeps a page's transcript current."""

import copy

from hypothesis import given, settings
from hypothesis import strategies as st

from outlast.protocols.transcript.edits import edits

words = st.text("ab", max_size=3)
documents = st.recursive(
    st.none() | st.integers(2, 4) | words,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(words, inner, max_size=3),
    max_leaves=8,
)


def applied(document, changes):
    root = [copy.deepcopy(document)]
    for op, path, value in changes:
        *way, last = (0, *path)
        holder = root
        for key in way:
            holder = holder[key]
        if op == "remove":
            del holder[last]
        elif op == "append":
            holder[last] += value
        elif isinstance(holder, list) and last == len(holder):
            holder.append(value)
        else:
            holder[last] = value
    return root[0]


@settings(derandomize=True, deadline=None, max_examples=200)
@given(documents, documents)
def test_edits_lead_from_any_document_to_any_other(old, new):
    assert applied(old, edits(old, new)) == new


def test_growing_text_is_sent_once():
    old = {"parts": [{"text": "Long ago"}, {"text": "Hel"}]}
    new = {"parts": [{"text": "Long ago"}, {"text": "Hello"}]}
    assert list(edits(old, new)) == [("append", ("parts", 1, "text"), "lo")]
