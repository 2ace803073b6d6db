import csv

import pytest
import torch
from support.detectors import make_batch, small_detector
from support.training import arguments

from rawdet_hf.cli.main import main
from rawdet_hf.models.runtime import compile_dense_parts


@pytest.mark.slow
@pytest.mark.parametrize("name", ["paa", "faster-rcnn"])
def test_the_sizes_and_box_counts_of_a_recipe_share_their_graphs(name):
    torch.compiler.reset()
    graphs, counts = [], []
    model = small_detector(name).train()
    compile_dense_parts(model, fullgraph=True, backend=lambda graph, _: graphs.append(graph) or graph.forward)
    for frame in [(480, 736, 16), (544, 832, 32), (768, 512, 16)]:
        with torch.no_grad():
            model(**make_batch([frame]))
        counts.append(len(graphs))
    assert counts == [{"paa": 3, "faster-rcnn": 2}[name]] * 3


@pytest.mark.slow
def test_a_compiled_run_follows_the_plain_one(scenes, tmp_path):
    def losses(flag):
        main(arguments(scenes.data, tmp_path / flag, flag, "--no-score", steps=8))
        with (tmp_path / flag / "history.csv").open() as file:
            return [float(row["loss"]) for row in csv.DictReader(file)]

    assert losses("--compile") == pytest.approx(losses("--no-compile"), rel=0.01)


def test_a_stock_detector_is_refused(scenes, stock_detr, tmp_path):
    words = ["train", "frozen", "--model", stock_detr, "--data", scenes.data, "--out", tmp_path / "run", "--compile"]
    with pytest.raises(SystemExit, match="leave out --compile"):
        main([str(word) for word in words])
    assert not (tmp_path / "run").exists()
