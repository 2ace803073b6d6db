from dataclasses import replace

import pytest
from PIL import Image
from support.chat import save_chat_model

from rawdet_hf.tools.describe.calls import Request
from rawdet_hf.tools.describe.local import LocalBackend
from rawdet_hf.tools.describe.options import DescribeOptions
from rawdet_hf.tools.describe.prompts import single_prompt
from rawdet_hf.tools.describe.replies import parse_single
from rawdet_hf.utils.errors import RawDetError

RED = Image.new("RGB", (64, 64), "red")

OPTIONS = DescribeOptions(model="m", data="data", out="out", precision="fp32")


def test_a_reply_follows_its_seed_and_not_its_batch(tmp_path):
    backend = LocalBackend(str(save_chat_model(tmp_path)), True, OPTIONS)
    first = Request("Describe the <image> class.", RED, True, 6, None, seed=1)
    second, longer = first._replace(seed=2), first._replace(prompt="And now a much longer question?", reply_tokens=9)
    together = backend.answer([first, second, longer])
    assert together[0] == backend.answer([first])[0] != together[1]
    assert together[0].ending == "cut off" and len(together[0].text) <= 6 < len(together[2].text)
    assert len(set(backend.answer([request._replace(temperature=0) for request in (first, second)]))) == 1


def test_a_text_model_can_judge_but_not_describe(tmp_path):
    folder = str(save_chat_model(tmp_path, sees=False))
    assert LocalBackend(folder, False, OPTIONS).answer([Request("Rate", None, False, 4, 1.0, 0)])[0].text
    with pytest.raises(RawDetError, match="cannot describe"):
        LocalBackend(folder, True, OPTIONS)


@pytest.mark.slow
def test_smolvlm_sees_the_picture():
    backend = LocalBackend("HuggingFaceTB/SmolVLM-256M-Instruct", True, replace(OPTIONS, precision="auto"))
    colours = ("red", "blue")
    requests = [Request(single_prompt("colour"), Image.new("RGB", (224, 224), c), True, 64, 0, 0) for c in colours]
    for colour, reply in zip(colours, backend.answer(requests), strict=True):
        assert colour in parse_single(reply, "colour").text.lower()
