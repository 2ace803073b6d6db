from contextlib import nullcontext
from types import SimpleNamespace

import pytest
import torch

from rawdet_hf.training.devices import on_device
from rawdet_hf.training.task import Batch


class Link:
    """CUDA's rule for streams: a copy is known to have arrived only once an event after it has been waited for."""

    def __init__(self):
        self.copies = []

    def send(self, value):
        return SimpleNamespace(to=lambda *_, **__: self._start(value))

    def _start(self, value):
        self.copies.append(SimpleNamespace(value=None, coming=value, record_stream=lambda _: None))
        return self.copies[-1]

    def record_event(self):
        return len(self.copies)

    def wait_event(self, event):
        for copy in self.copies[:event]:
            copy.value = copy.coming


def test_a_step_reads_its_whole_batch_while_the_next_one_crosses(monkeypatch):
    link = Link()
    streams = {"Stream": lambda _: link, "current_stream": lambda _: link, "stream": nullcontext}
    monkeypatch.setattr(torch, "cuda", SimpleNamespace(**streams))
    batches = (Batch({"counts": link.send(index)}, []) for index in range(3))
    seen = [
        (batch.inputs["counts"].value, [copy.coming for copy in link.copies if copy.value is None])
        for batch in on_device(batches, torch.device("cuda"))
    ]
    assert seen == [(0, [1]), (1, [2]), (2, [])]


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_every_batch_arrives_in_order(device):
    batches = (Batch({"counts": torch.full((1024, 1024), index)}, [str(index)]) for index in range(5))
    arrived = [(batch.inputs["counts"].unique(), batch.names) for batch in on_device(batches, torch.device(device))]
    assert [(values.device.type, values.item(), names) for values, names in arrived] == [
        (device, index, [str(index)]) for index in range(5)
    ]
