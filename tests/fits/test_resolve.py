"""The resolver finds a fit, or says that there is none. Only `load` makes one."""

import pytest

from hf_cosdisc.encoder.loading import LoadOptions
from hf_cosdisc.fits.resolve import FitSelector, Overrides, load, resolve


def test_a_model_with_no_fit_resolves_to_none_and_loads_an_automatic_one(base):
    arguments = base, FitSelector("tokens"), LoadOptions(), Overrides(prompt="a letter: ")
    assert resolve(*arguments)[1] is None
    _, fit = load(*arguments)
    assert (fit.name, fit.parameters.prompt) == ("tokens-unlabelled", "a letter: ")


@pytest.mark.parametrize("method", ["calibrated", "tuned", "semcor", "paper"])
def test_a_missing_fit_that_needs_labels_is_an_error(base, method):
    with pytest.raises(ValueError, match=f"no word-level {method} fit.*--train"):
        resolve(base, FitSelector(method=method), LoadOptions(), Overrides())
