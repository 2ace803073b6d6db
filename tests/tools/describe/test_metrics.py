import math

import pytest
from scipy.stats import sem

from rawdet_hf.tools.describe.metrics import DescribedObject, bleu, mean_and_error, regex_overlap, summarize
from rawdet_hf.tools.describe.replies import Caption


def test_bleu_and_regex_by_hand():
    assert bleu("A red car turns left", "a RED car turns left") == pytest.approx(1)
    assert bleu("a red car turns left", "a red car turns") == pytest.approx(math.exp(1 - 5 / 4))
    assert bleu("a red car", "two dogs") == 0
    assert regex_overlap("A red car, a CAR.", "a blue car") == 2 / 4


def test_the_error_counts_frames_and_not_objects():
    values = [1, 4, 2, 9]
    assert mean_and_error(values, range(4)) == pytest.approx((4, sem(values)))
    assert mean_and_error(values * 5, [0, 1, 2, 3] * 5) == pytest.approx((4, sem(values)))
    assert mean_and_error([1, 3], [0, 0]) == (2, None)


def test_a_missing_score_is_not_a_zero():
    seen = Caption("described", "A car.")
    objects = [
        DescribedObject(0, 1, "car", seen, {"v": seen}, {"v": {"bleu": 1, "similarity": 9}}),
        DescribedObject(1, 1, "car", seen, {"v": Caption("unseen", "Not visible")}, {"v": {"bleu": 0}}),
        DescribedObject(2, 1, "car", seen, {"v": Caption("missing", "refused")}),
    ]
    assert [entry.is_comparable("v") for entry in objects] == [True, True, False]
    summary = summarize(objects, "v")
    assert [summary[name] for name in ("described", "unseen", "missing", "bleu", "bleu_n")] == [1, 1, 1, 0.5, 2]
    assert (summary["similarity"], summary["similarity_n"], summary["detail_match"]) == (9, 1, None)
