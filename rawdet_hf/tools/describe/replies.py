"""Captions and ratings, read from replies as models really write them."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Literal, NamedTuple


class Reply(NamedTuple):
    text: str
    ending: Literal["complete", "cut off", "refused", "failed"] = "complete"


class Caption(NamedTuple):
    status: Literal["described", "unseen", "missing"]
    text: str  # of a missing caption, why it is missing


_THOUGHTS = re.compile(r"<think>.*?(?:</think>|\Z)", re.DOTALL)
_EMPHASIS = re.compile(r"[*`]|__")
_NUMBERED = re.compile(
    r"""[-+•>\#|{\s]* (?:\d{1,3}\.\s(?=\d{1,4}:))?  # bullets, headings, tables, and a list's own count
    (?:(?:object|mark|number|no\.)\s?)? [\#<\[("]?
    (?P<numbers>\d{1,4} (?:\s?(?:[-–,&]|and)\s?\d{1,4}(?=\s?(?:[:,&]|and)))*)
    (?: [>\])"]? (?:\s?\([^()]{1,40}\))? \s?(?:[:\uff1a|]|\.(?!\d)|[-–—](?=\s)) | [>\])] | $ ) (?P<rest>.*)""",
    re.IGNORECASE | re.VERBOSE,
)
_APOLOGY = r"(?:(?:i'?m |i am )?sorry|unfortunately)?[,. ]*(?:but )?"
_CANNOT = r"(?:i(?:'m| am)? )?(?:can ?not|can't|could not|do not|don't|won't|unable to|not able to) "
_REFUSAL = re.compile(rf"{_APOLOGY}{_CANNOT}(?:help|assist|comply|provide|describe|do that|fulfil)")
_RATING_LABEL = r"(?:score|rating|answer|similarity|detail level|detail match)"
_RATING = r"(-?\d{1,3}(?:\.\d+)?)(?: ?(?:/|out of) ?10)?"
_RATING_FORMS = [
    re.compile(form, re.IGNORECASE | re.MULTILINE)
    for form in (
        rf"^[\[(\"# ]*{_RATING}[\])\". ]*$",
        rf"{_RATING_LABEL}\"?(?: is| of| ?[:=]) ?{_RATING}(?![\d/]| ?(?:[-–]|to|or|out of) ?\d|\.\d)",
        r"(?<![\d.-])(\d{1,3}(?:\.\d+)?) ?(?:/|out of) ?10\b",
        rf"\A{_RATING}(?: [-–—(]|[:,.] )(?! ?\d)(?!(?s:.*)^\d)",  # not a numbered list
    )
]


def parse_list(reply: Reply, names: Sequence[str]) -> list[Caption]:
    """One caption for each mark, from `<number>: <caption>` lines. `names` are the marks' classes."""
    lines = _lines(reply)
    if reply.ending == "cut off":
        lines = lines[:-1]
    entries = _numbered_entries(lines, names)
    if not entries:
        whole = parse_single(reply, "object")
        whole = Caption("missing", _why(reply, "no numbered lines")) if whole.status == "described" else whole
        return [whole] * len(names)
    answers: dict[int, dict[Caption, None]] = defaultdict(dict)
    for number, text in entries:
        if (caption := _caption(text, names[number - 1])) is not None:
            answers[number][caption] = None
    captions = []
    for number in range(1, len(names) + 1):
        first, *others = answers[number] or [Caption("missing", _why(reply, "left out"))]
        captions.append(Caption("missing", "several captions under one number") if others else first)
    return captions


def parse_single(reply: Reply, name: str) -> Caption:
    """Of a reply that was cut off, only whole sentences count."""
    text = " ".join(_lines(reply))
    if reply.ending == "cut off":
        text = text[: f"{text} ".rfind(". ") + 1]
    return _caption(text, name) or Caption("missing", _why(reply, "no caption"))


def parse_rating(reply: Reply, lowest: int, highest: int) -> int | None:
    """None unless the reply gives exactly one whole number in the range."""
    lines = _lines(reply)
    text = "\n".join(lines[:-1] if reply.ending == "cut off" else lines).strip()  # a cut 10 would read as 1
    for form in _RATING_FORMS:
        if values := {float(value) for value in form.findall(text)}:
            value = values.pop()
            return int(value) if not values and value.is_integer() and lowest <= value <= highest else None
    return None


def _lines(reply: Reply) -> list[str]:
    if reply.ending in ("refused", "failed"):
        return []
    text = _EMPHASIS.sub("", _THOUGHTS.sub("", reply.text)).replace("\u2019", "'")
    return [" ".join(line.split()) for line in text.split("\n")]


def _why(reply: Reply, otherwise: str) -> str:
    return otherwise if reply.ending == "complete" else reply.ending


def _numbered_entries(lines: list[str], names: Sequence[str]) -> list[tuple[int, str]]:
    if len(names) > 1 and sum(map(bool, lines)) == 1:  # the whole list on one line
        lines = re.split(r"(?<=\D[.;,!\"]) (?=\"?\d{1,4}\"?[:.)] ?[^\d\s])", "".join(lines))
    blocks: list[tuple[list[int], list[str]]] = []
    is_open = False
    for line in lines:
        if match := _NUMBERED.match(line):
            numbers = [number for number in _numbers(match["numbers"]) if 1 <= number <= len(names)]
            blocks.append((numbers, [match["rest"]]))
            is_open = bool(numbers)
        elif is_open:
            numbers, parts = blocks[-1]
            is_heading = len(parts) == 1 and _caption(parts[0], names[numbers[0] - 1]) is None
            # A caption may follow its heading, or be wrapped. What follows a finished sentence is chatter.
            is_open = is_heading or (bool(line) and not parts[-1].endswith((".", "!", '"', "|")))
            if is_open and line:
                parts[:] = [line.lstrip("-•+ ")] if is_heading else [*parts, line]
    return [(number, " ".join(parts)) for numbers, parts in blocks for number in numbers]


def _numbers(text: str) -> list[int]:
    spans = re.findall(r"(\d+)(?: ?[-–] ?(\d+))?", text)
    return [number for first, last in spans for number in range(int(first), int(last or first) + 1)]


def _caption(text: str, name: str) -> Caption | None:
    """None for no text, or for a mere echo of the class or of the format."""
    subject = re.escape(" ".join(name.split()))
    text = re.sub(rf"^\(?{subject}\)?(?: ?[:|]| [-–—]) ", "", text.strip(' |",{}'), flags=re.IGNORECASE).strip(' "')
    plain = text.casefold()
    if plain.strip("<>().:- ") in ("", name.casefold(), "caption", "n/a", "none"):
        return None
    if _REFUSAL.match(plain):
        return Caption("missing", "refused")
    thing = rf"(?:marked )?(?:object|{subject.casefold()})s?(?: (?:at |with )?(?:mark |number )?\d+)?"
    unseen = re.match(
        rf"[(\[]?{_APOLOGY}(?:{_CANNOT}(?:clearly )?(?:see|make out|find|discern)"
        rf"|(?:(?:the |this )?{thing} |it )?(?:(?:is |are )?not visible|isn't visible|can ?not be seen|can't be seen)"
        rf"|(?:there is )?no (?:visible )?{thing}\b|nothing (?:is visible|can be seen))",
        plain,
    )
    goes_on = unseen and re.search(r"\b(?:but|however|only)\b", plain[unseen.end() :])
    return Caption("unseen" if unseen and not goes_on else "described", text)
