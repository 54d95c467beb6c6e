import itertools
import random

import pytest

from outlast.core.parts import ModelError
from outlast.models.sse import EventParser


def parse(stream, rng):
    parser, events = EventParser(), []
    while stream:
        size = rng.choice([1, 1, 2, 3, 7, 100])
        events += parser.feed(stream[:size])
        stream = stream[size:]
    return events + parser.flush()


def test_any_framing_and_any_split_give_the_events_that_were_sent():
    for seed in range(500):
        rng = random.Random(seed)
        end = rng.choice(["\n", "\r\n", "\r"])
        stream, sent = rng.choice(["", "\ufeff"]), []
        for _ in range(rng.randrange(6)):
            lines = [
                "x" + "".join(rng.choices("a: é😀\u2028\x85\x0b\x0c\x1c\0", k=rng.randrange(9)))
                for _ in range(rng.randint(1, 3))
            ]
            for line in lines:
                stream += rng.choice(["", f": data: no{end}", f"event: e{end}", f"id: 1{end}"])
                stream += rng.choice(["data:", "data: "]) + line + end
            stream += end * rng.randint(1, 2)
            sent.append("\n".join(lines).encode())
        assert parse(stream.encode(), rng) == sent, seed


def test_noise_reads_the_same_however_it_is_split():
    for seed in range(500):
        rng = random.Random(seed)
        stream = b"".join(rng.choices([b"data:", b"\r", b"\n", b" ", b":", b"x", b"\xff"], k=60))
        parser = EventParser()
        assert parse(stream, rng) == parser.feed(stream) + parser.flush(), seed


def test_the_limit_holds_for_one_event_and_not_for_the_stream():
    parser = EventParser(max_event_bytes=100)
    assert len(parser.feed(b"data: x\n\n" * 100)) == 100
    with pytest.raises(ModelError, match="100 bytes"):
        parser.feed(b"data: x\n" * 100)


def test_a_read_that_looks_like_a_whole_event_is_read_in_the_light_of_what_came_before():
    pieces = [
        *(b"data: a\n\n", b"event: ping\ndata: b\n\n", b"event: error\ndata: c\n\n", b"data: \n\n"),
        *(b"data: d\n", b"data: e", b"event: error\n", b": note\r", b"\n"),
    ]
    for chunks in itertools.product(pieces, repeat=3):
        by_read, by_byte = EventParser(), EventParser()
        got = [event for chunk in chunks for event in by_read.feed(chunk)]
        wanted = [event for byte in b"".join(chunks) for event in by_byte.feed(bytes([byte]))]
        assert [(type(each), each) for each in got] == [(type(each), each) for each in wanted]
