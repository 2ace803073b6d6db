from unittest import mock

import pytest
import torch

from rawdet_hf.training.devices import on_device
from rawdet_hf.training.task import Batch


def test_on_cuda_a_copy_starts_one_step_early_and_is_awaited(monkeypatch):
    cuda = mock.MagicMock()
    cuda.Stream().record_event.side_effect = range(3)
    monkeypatch.setattr(torch, "cuda", cuda)
    tensors, computing = [mock.Mock() for _ in range(3)], cuda.current_stream()
    batches = on_device([Batch({"counts": tensor}, []) for tensor in tensors], torch.device("cuda"))
    for step, (batch, tensor) in enumerate(zip(batches, tensors, strict=True)):
        assert [each.to.called for each in tensors] == [index <= step + 1 for index in range(3)]
        assert batch.inputs == {"counts": tensor.to.return_value}
        computing.wait_event.assert_called_with(step)
        batch.inputs["counts"].record_stream.assert_called_once_with(computing)


@pytest.mark.parametrize("device", ["cpu", *["cuda"] * torch.cuda.is_available()])
def test_every_batch_arrives_in_order(device):
    batches = (Batch({"counts": torch.full((1024, 1024), index)}, [str(index)]) for index in range(5))
    arrived = [(batch.inputs["counts"].unique(), batch.names) for batch in on_device(batches, torch.device(device))]
    assert [(values.device.type, values.item(), names) for values, names in arrived] == [
        (device, index, [str(index)]) for index in range(5)
    ]
