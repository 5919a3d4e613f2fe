"""Every shipped fit on its own model, against scores recorded when the fit was shipped."""

import json
from pathlib import Path

import pytest

from hf_cosdisc import CosDisc
from hf_cosdisc.fits.catalog import SHIPPED

GOLDEN = json.loads(Path(__file__).with_name("golden.json").read_text("utf-8"))


def test_every_shipped_fit_has_golden_scores():
    shipped = {
        f"{folder.parents[1].name.replace('--', '/')} {folder.name.replace('-', ' ')}"
        for folder in SHIPPED.glob("*/cosdisc/*")
    }
    assert shipped == set(GOLDEN["fits"])


@pytest.mark.parametrize("fit", GOLDEN["fits"])
def test_clean_inputs_keep_their_scores(pretrained, fit):
    name, level, method = fit.split()
    model = CosDisc.from_pretrained(pretrained(name), level=level, method=method)
    first, second = zip(*GOLDEN["pairs"]["word" if level == "word" else "text"], strict=True)
    comparison, expected = model.compare(list(first), list(second)), dict(GOLDEN["fits"][fit])
    assert f"|fit:{expected.pop('digest')}|" in model.signature
    for measure, values in expected.items():
        assert getattr(comparison, measure) == pytest.approx(values, abs=1e-4)
