import math

import pytest
import torch
from hypothesis import example, given, settings, strategies as st
from support.formulas import levels_of

from rawdet_hf import Quantizer, QuantizerSettings, read_raw
from rawdet_hf.data.collate import batch_frames
from rawdet_hf.frontends.batch import RawBatch, group_id

CURVES = ["linear", "log", "gamma", "log-gamma"]
SIDE = 48
SENSORS = [
    (torch.uint8, [0] * 4, 255),
    (torch.uint16, [0] * 4, 4095),  # log₂ 4096 and 4095 share factors with many tops, so counts lie on thresholds
    (torch.uint16, [0] * 4, 65535),
    (torch.uint16, [511.7, 512, 512.25, 509.3], 15520),
    (torch.uint32, [0] * 4, 2**24 - 1),
    (torch.uint32, [240, 250.5, 250.5, 260], 2**24 - 1),
    (torch.float32, [0] * 4, 1),
    (torch.float32, [511.7, 512, 512.25, 509.3], 16383),
]


def two_gammas(curve, bits, gammas, log_range="sensor"):
    quantizer = Quantizer(QuantizerSettings(curve, bits, gamma_mode="time", log_range=log_range))
    if "gamma" in curve:
        quantizer.load_state_dict({"log_gamma": torch.tensor(gammas).log()})
    return quantizer


def day_and_night(counts, black, white, level_dtype=torch.float32):
    levels = torch.tensor([black] * 2, dtype=level_dtype), torch.tensor([white] * 2, dtype=level_dtype)
    groups = torch.tensor([[-1, group_id("day")], [-1, group_id("night")]])
    return RawBatch(counts, *levels, torch.tensor([counts.shape[2:]] * 2), groups)


def formula(quantizer, batch):
    """B×4×H×W levels in float64. Frame i has the i-th γ."""
    own, frames = quantizer.settings, []
    for index, (height, width) in enumerate(batch.image_sizes.tolist()):
        planes, levels = batch.counts[index], (batch.black_level[index], batch.white_level[index])
        whole = planes[:, :height, :width] if batch.overview is None else batch.overview[index]
        gamma = quantizer.log_gamma[index].double().exp() if own.has_gamma else 1
        frames.append(
            levels_of(planes, own.curve, own.bits, *levels, gamma, whole if own.log_range == "frame" else None)
        )
    return torch.stack(frames)


def around_thresholds(quantizer, batch, generator):
    """Pairs of neighbouring counts with a threshold between them, found by bisection over the formula."""
    is_float, white = batch.counts.is_floating_point(), batch.white_level[0].item()
    wanted = torch.randint(1, 2**quantizer.settings.bits, (2, 4, 8, SIDE), generator=generator)
    wanted[..., 0], wanted[..., 1] = 1, 2**quantizer.settings.bits - 1
    # Positive floats are ordered as their bits are.
    ends = torch.tensor([1e-25, white]).view(torch.int32) if is_float else torch.tensor([0, int(white)]).int()
    low, high = (end.expand_as(wanted) for end in ends)

    def as_counts(numbers):
        return numbers.view(torch.float32) if is_float else numbers.to(batch.counts.dtype)

    for _ in range(30):
        middle = low + (high - low) // 2
        reaches = formula(quantizer, batch._replace(counts=as_counts(middle))) >= wanted
        low, high = low.where(reaches, middle), middle.where(reaches, high)
    return as_counts(torch.cat([low, high], 2))


@settings(max_examples=150)
@example("log-gamma", 4, SENSORS[2], [1, 1 / 16], "frame", (0.01, 0.3), torch.float32, 0)  # a tile at the darkest count
@given(
    st.sampled_from(CURVES),
    st.integers(1, 16) | st.just(16),
    st.sampled_from(SENSORS),
    st.lists(st.floats(0.05, 10) | st.just(1.0), min_size=2, max_size=2),
    st.sampled_from(["sensor", "frame"]),
    st.sampled_from([(1e-8, 1.2), (0.01, 0.3), (0.5, 0.5005), (0.25, 0.25), (1.0, 1.0)]),
    st.sampled_from([torch.float32, torch.float64]),
    st.integers(0, 99),
)
def test_every_code_is_that_of_float64(curve, bits, sensor, gammas, log_range, shares, level_dtype, seed):
    (dtype, black, white), generator = sensor, torch.Generator().manual_seed(seed)
    logs = torch.empty(2, 4, SIDE, SIDE).double().uniform_(*map(math.log, shares), generator=generator)
    counts = (logs.exp() * white).clamp(max=255 if dtype == torch.uint8 else 65535 if dtype == torch.uint16 else 2**24)
    quantizer = two_gammas(curve, bits, gammas, log_range)
    frames = day_and_night(counts.to(dtype), black, white, level_dtype)
    tiles = frames._replace(overview=frames.counts)
    tiles = tiles._replace(counts=around_thresholds(quantizer, tiles, generator))
    for batch in (frames._replace(image_sizes=torch.tensor([[SIDE, 5], [7, SIDE]])), tiles):
        expected = formula(quantizer, batch).floor().float()
        assert torch.equal(quantizer.photosite_codes(batch), expected)
        with torch.no_grad():
            assert torch.equal(quantizer.photosite_codes(batch), expected)


@pytest.mark.parametrize("log_range", ["sensor", "frame"])
@pytest.mark.parametrize("curve", ["gamma", "log-gamma"])
def test_each_gamma_has_the_gradient_of_its_unfloored_curve(curve, log_range):
    torch.manual_seed(0)
    quantizer = two_gammas(curve, 6, [0.3, 2.0], log_range)
    batch, weights = day_and_night(torch.randint(400, 17000, (2, 4, 9, 9)), *SENSORS[3][1:]), torch.rand(2, 4, 9, 9)
    found, expected = (
        torch.autograd.grad((levels * weights).sum(), quantizer.log_gamma)
        for levels in (quantizer.photosite_codes(batch), formula(quantizer, batch))
    )
    torch.testing.assert_close(found, expected, rtol=1e-5, atol=0)


def test_a_gamma_that_has_diverged_gives_nan_for_the_loop_to_report():
    batch = day_and_night(torch.full((2, 4, 2, 2), 100), [0] * 4, 4095)
    assert two_gammas("gamma", 4, [math.nan] * 2)(batch).isnan().all()


def sixteen_bits():
    torch.manual_seed(0)
    counts = torch.rand(2, 4, SIDE, SIDE).mul(6).exp().add(2000)
    return two_gammas("log-gamma", 16, [0.3, 2.0], "frame").eval(), day_and_night(counts, *SENSORS[-1][1:])


@pytest.mark.parametrize("backend", ["eager", pytest.param("inductor", marks=pytest.mark.slow)])
def test_one_compiled_graph_gives_the_same_codes(backend):
    quantizer, batch = sixteen_bits()
    tiles = batch._replace(overview=batch.counts)
    tiles = tiles._replace(counts=around_thresholds(quantizer, tiles, torch.default_generator))
    codes = torch.compile(quantizer.photosite_codes, fullgraph=True, backend=backend)
    assert torch.equal(codes(tiles), formula(quantizer, tiles).floor().float())


@pytest.mark.slow
def test_onnx_gives_the_same_codes():
    import onnxruntime

    quantizer, batch = sixteen_bits()
    quantizer.forward = lambda *inputs: quantizer.photosite_codes(RawBatch(*inputs))
    with torch.no_grad():
        program = torch.onnx.export(quantizer, batch[:5], opset_version=18, verbose=False)
    session = onnxruntime.InferenceSession(program.model_proto.SerializeToString())
    (codes,) = session.run(None, {one.name: t.numpy() for one, t in zip(session.get_inputs(), batch, strict=False)})
    assert torch.equal(torch.from_numpy(codes), formula(quantizer, batch).floor().float())


@pytest.mark.parametrize("name", ["sony_a7r3_18mp.ARW", "canon_30d_8mp.CR2", "blackmagic_pocket.dng"])
def test_camera_files_get_the_codes_of_float64(outside_data, name):
    counts, black, white, sizes, *_ = batch_frames([read_raw(outside_data / "raw" / name)], 1).values()
    batch = RawBatch(counts[..., ::2, ::2], black, white, (sizes + 1) // 2)
    for curve, bits, log_range in (("linear", 12, "sensor"), ("log", 4, "sensor"), ("log-gamma", 16, "frame")):
        quantizer = Quantizer(QuantizerSettings(curve, bits, 0.45, learn_gamma=False, log_range=log_range))
        assert torch.equal(quantizer.photosite_codes(batch), formula(quantizer, batch).floor().float())
