"""The recipes of the tuned fits: those that ship, and those that they are compared with."""

from evaluation import public_data as data
from evaluation.speed.timing import has_bfloat16
from hf_cosdisc import CosDisc, DiscountTrainer, Tuning
from hf_cosdisc.fits.catalog import RETIRED

# Passes over WiC train, MCL-WiC train and SemCor.
PASSES = {data.ROBERTA: (3, 1, 0.6), data.XLMR: (1.5, 1.2, 0.35)}
SEMCOR_PASSES = 0.3
# What `on_all_data` made of XLM-R, as release 0.2.0 shipped it.
ENGLISH_STAGE = RETIRED / "0.2.0" / data.XLMR.replace("/", "--")


def on_all_data(name: str) -> CosDisc:
    sets = [data.wic("train"), data.mcl_train(), data.semcor()]
    return _tuned(name, sets, PASSES[name], True)


def on_semcor(name: str) -> CosDisc:
    return _tuned(name, [data.semcor()], [SEMCOR_PASSES], True)


def on_wic(name: str, discount: bool) -> CosDisc:
    """A short run, to compare tuning with and without α."""
    return _tuned(name, [data.wic("train")], [1], discount)


def _tuned(name: str, sets: list, passes: list[float], discount: bool) -> CosDisc:
    return DiscountTrainer(
        name,
        sets,
        [data.wic("dev"), data.mcl_dev()],
        method="tuned",
        set_weights=passes,
        tuning=Tuning(epochs=1, discount=discount, bfloat16=has_bfloat16()),
    ).train()
