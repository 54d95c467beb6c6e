"""No text twice: holds a log's text against what the model said, by the design's table."""

import re
from collections import Counter
from itertools import accumulate

RULE = "no text twice"


def words(text):
    return re.findall(r"<\d+>", text)


def repeated_words(text):
    return [word for word, count in Counter(words(text)).items() if count > 1]


class Texts:
    """The text of one turn, as a client that reads its log would have it."""

    def __init__(self, world, turn_id):
        self._world, self._turn_id = world, turn_id
        self._items = {}  # those not superseded
        self._gone = set()
        self._whole = set()
        self._joined = set()  # they carry on the item before
        self._settled = set()  # they belong to a whole step
        self._before = {}  # P: what was shown of this step when the latest model call began
        self._before_whole = set()

    def standing(self):
        return "".join(self._items.values())

    def add(self, event):
        match event["type"]:
            case "text":
                item = event["item"]
                closed = item in self._gone or item in self._settled
                self._require(not closed, "a closed item grew:", item)
                self._items[item] = self._items.get(item, "") + event["text"]
                self._whole.discard(item)
                if event.get("continues"):
                    self._joined.add(item)
            case "superseded":
                self._require(self._settled.isdisjoint(event["items"]), "a whole step was undone")
                for item in event["items"]:
                    self._gone.add(item)
                    self._items.pop(item, None)
            case "call_began":
                self._whole.update(event["whole"])
            case "model_called":
                self._before, self._before_whole = self._draft(), set(self._whole)
            case "model_finished" if "cut" not in event:
                self._settled.update(self._items)

    def check_finished(self, answer):
        before, after = self._before, self._draft()
        seen, final = "".join(before.values()), "".join(after.values())
        stretches = [answer.prefill + answer.stretches[0], *answer.stretches[1:]]
        said = "".join(stretches)
        kept = all(item in after for item in before)
        details = (f"P={seen!r}", f"N={stretches!r}", f"final={final!r}")
        offsets = [0, *accumulate(map(len, before.values()))]
        seams = {at for at, item in zip(offsets, before, strict=False) if item not in self._joined}
        breaks = {at for at in accumulate(map(len, stretches[:-1])) if 0 < at < len(seen)}

        if said.startswith(seen) and breaks <= seams:
            row = "equals" if said == seen else "extends"
            self._require(final == said and kept, *details)
        elif seams - {0} or len(stretches) > 1:
            # In several segments, whole ones may stand beside N, but all of N must be there.
            row = "in segments"
            in_order = re.search(".*".join(map(re.escape, stretches)), final)
            some_whole = not self._before_whole.isdisjoint(before)
            self._require(final == said or (some_whole and in_order), *details)
        elif seen.startswith(said) and max(before) in self._before_whole:
            row = "shortens whole text"
            self._require(final == seen and kept, *details)
        else:
            row = "shortens cut text" if seen.startswith(said) else "departs"
            self._require(final == said and before.keys().isdisjoint(after), *details)
        self._require(not repeated_words(final), *details)
        if seen:
            self._world.reach(f"replay {row}")

    def _draft(self):
        return {item: text for item, text in self._items.items() if item not in self._settled}

    def _require(self, holds, *details):
        self._world.require(holds, RULE, self._turn_id, *details)
