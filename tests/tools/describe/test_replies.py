import pytest
from hypothesis import given, strategies as st

from rawdet_hf.tools.describe.replies import Caption, Reply, parse_list, parse_rating, parse_single

NAMES = ["car", "person"]
CAR, MAN = Caption("described", "A red car."), Caption("described", "A tall man.")


@pytest.mark.parametrize(
    "text",
    [
        "1: A red car.\n2: A tall man.",
        "1: A red car.\r\n\r\n2: A tall man.\r\n",
        "2. A tall man.\n1.A red car.",
        "Sure! Here are the 2 objects:\n\n**1:** A red car.\n**2**: A tall man.\nLet me know if you need more.",
        "```\n<1>: A red car.\n<2>: A tall man.\n```",
        "- Object 1 (car): A red car.\n* Mark #2 - A tall man.",
        "1) Car: A red car.\n2) **Person** - A tall man.",
        "### 1. Car\n\nA red car.\n\n### 2. Person\n- A tall man.",
        "| No. | Class | Caption |\n|---|---|---|\n| 1 | car | A red car. |\n| 2 | person | A tall man. |",
        '```json\n{\n  "1": "A red car.",\n  "2": "A tall man."\n}\n```',
        '{"1": "A red car.", "2": "A tall man."}',
        "1. A red car. 2. A tall man.",
        "1. 1: A red car.\n2. 2: A tall man.",
        "1: A red\n   car.\n2: A tall man.\n3: A dog that has no mark.",
        "1: car\n2: person\n\n1: A red car.\n2: A tall man.\n1: A red car.",
        "<think>\n1: maybe a van?\n</think>\n1: A red car.\n2: A tall man.",
    ],
)
def test_lists_as_models_write_them(text):
    assert parse_list(Reply(text), NAMES) == [CAR, MAN]


@pytest.mark.parametrize(
    ("reply", "why"),
    [
        (Reply("1: A red car."), "left out"),
        (Reply("1: A red car.\n2.5 metres behind it is a tree."), "left out"),
        (Reply("1: A red car.\n2: <caption>"), "left out"),
        (Reply("1: A red car.\n2: A tall man.\n2: A bus stop."), "several captions under one number"),
        (Reply("1: A red car.\n2: A tall", "cut off"), "cut off"),
        (Reply("1: A red car.\n2: I'm sorry, but I can\u2019t describe people."), "refused"),
    ],
)
def test_a_mark_without_one_whole_caption_is_missing(reply, why):
    assert parse_list(reply, NAMES) == [CAR, Caption("missing", why)]


@pytest.mark.parametrize(
    ("reply", "status"),
    [
        (Reply(""), "missing"),
        (Reply("A street with a car and a man."), "missing"),
        (Reply("1: A red car.\n2: A tall man.", "refused"), "missing"),
        (Reply("1: HTTP 500", "failed"), "missing"),
        (Reply("I cannot see any objects in this black picture."), "unseen"),
        (Reply("1-2: I cannot see the object"), "unseen"),
        (Reply("1, 2: Not visible."), "unseen"),
        (Reply("1: The car is not visible.\n2: There is no person here."), "unseen"),
        (Reply("1: The car's driver is not visible.\n2: I can't see his face, but he wears a hat."), "described"),
    ],
)
def test_not_seeing_is_told_from_not_answering(reply, status):
    assert [caption.status for caption in parse_list(reply, NAMES)] == [status] * 2


def test_only_whole_sentences_of_a_cut_caption_count():
    assert parse_single(Reply(" A red car. It is parked next to", "cut off"), "car") == CAR
    assert parse_single(Reply("A red car that is", "cut off"), "car") == Caption("missing", "cut off")
    assert parse_single(Reply("Car."), "car").status == "missing"


@pytest.mark.parametrize(
    ("text", "rating"),
    [
        ("7", 7), (" **10**\n", 10), ("7.0", 7), ("Score: 7/10", 7), ('{"score": 7}', 7), ("Answer:10.", 10),
        ("Both tell of 2 cars.\n\n7", 7), ("I would say 7 out of 10.", 7), ("7 - both tell of a car", 7),
        ("0", None), ("11", None), ("-3", None), ("7.5", None), ("Score: 7.5", None), ("Score: 7-8", None),
        ("7\n8", None), ("Both tell of 2 cars.", None), ("2 cars are shown", None), ("Score: 3/5", None), ("", None),
        ("Score: 3 out of 5", None), ("1. Both tell of a car.\n2. Neither gives a colour.", None),
    ],
)  # fmt: skip
def test_a_rating_is_one_whole_number_in_range(text, rating):
    assert parse_rating(Reply(text), 1, 10) == rating


def test_a_cut_rating_is_not_read():
    assert parse_rating(Reply("Score: 1", "cut off"), 1, 10) is None
    assert parse_rating(Reply("8\nBecause both", "cut off"), 1, 10) == 8


@given(st.text('0129 \n:.-*|"{(<a,'), st.sampled_from(["complete", "cut off"]))
def test_any_reply_gives_one_caption_for_each_mark(text, ending):
    captions = parse_list(Reply(text, ending), ["c++ (toy", "person", "bus"])
    assert len(captions) == 3 and all(caption.text for caption in captions)
    assert parse_rating(Reply(text, ending), 1, 10) in (None, *range(1, 11))
