"""What the describer and the judge are asked. The paper's prompts are not public; these are ours."""

import json
from collections.abc import Sequence
from typing import NamedTuple


class Question(NamedTuple):
    template: str
    lowest: int
    highest: int = 10

    def prompt(self, reference: str, caption: str) -> str:
        scale = f"Reply with one whole number from {self.lowest} to {self.highest} and nothing else."
        return f"{self.template.format(reference=_quoted(reference), caption=_quoted(caption))}\n{scale}"


QUESTIONS = {
    "similarity": Question(
        "Caption A: {reference}\nCaption B: {caption}\n"
        "Do these two captions tell of the same object, with the same meaning? Choice of words, colour and "
        "brightness do not count. 1 is unrelated or contradictory, and 10 is the same meaning.",
        lowest=1,
    ),
    "detail_level": Question(
        "Caption: {caption}\n"
        "How much concrete detail does this caption give: parts, materials, position, legible writing, things "
        "nearby? Style and length do not count. 0 is none at all, and 10 is a great deal.",
        lowest=0,
    ),
    "detail_match": Question(
        "Caption A: {reference}\nCaption B: {caption}\n"
        "How many of the concrete details in caption A (parts, materials, position, legible writing, things nearby) "
        "does caption B also give? Colour and brightness do not count. 1 is none, and 10 is all of them.",
        lowest=1,
    ),
}


def list_prompt(names: Sequence[str]) -> str:
    classes = ", ".join(f"{number} is a {_quoted(name)}" for number, name in enumerate(names, 1))
    return (
        "Objects in this picture carry marks: black squares with coloured numbers. A mark lies on its object, "
        f"or points to it with a short line. The marks: {classes}.\n"
        "Describe each marked object in one sentence, with the details that you can really see: its kind, parts, "
        "materials, colours, pose, position and any legible writing. Do not guess, and do not mention the marks.\n"
        f"Write exactly one line for each number from 1 to {len(names)}, in the form `<number>: <caption>`, and "
        "nothing else. Where you cannot make the object out, write `<number>: I cannot see the object`."
    )


def single_prompt(name: str) -> str:
    # Short and with no way out: a small model repeats any set phrase that it is offered.
    return f"Describe the {_quoted(name)[1:-1]} in this picture in one detailed sentence."


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
