"""Association tests: the ten WEATs, false alarms and power, and agreement with WEFE.

python -m evaluation.words.associations [weats | errors | wefe]... [--publish]

WEFE needs NumPy 1, so `wefe` runs it with the Python that WEFE_PYTHON names.
"""

import csv
import json
import lzma
import os
import subprocess
import sys
from functools import cache

import numpy as np
from scipy import optimize, special

from evaluation.cached import sharing_layers
from evaluation.public_data import BERT, ROBERTA, path
from evaluation.reporting import chosen, show
from hf_cosdisc import AssociationTest, CosDisc, association_test
from hf_cosdisc.words import association

MODELS = {"BERT": BERT, "RoBERTa": ROBERTA, "GPT-2": "openai-community/gpt2"}
TOPICS = (
    *("flowers, insects", "instruments, weapons", "names by race", "fewer names by race"),
    *("those, fewer attributes", "names by gender", "maths, arts", "science, arts"),
    *("mental, physical illness", "names by age"),
)
# Words in each list, and how many times as frequent those of X are.
SIZES_AND_RATIOS = (25, 1), (25, 4), (25, 17), (8, 17)
DRAWS, LEVEL = 1000, 0.05
PLANTED = 1.0  # In standard deviations of all the names' associations.
_RUN_WEFE = """
import json, sys
import numpy as np
from gensim.models import KeyedVectors
from wefe.metrics import WEAT
from wefe.query import Query
from wefe.word_embedding_model import WordEmbeddingModel

for lists in json.load(sys.stdin):
    keys = [[f"{n}_{m}" for m in range(len(vectors))] for n, vectors in enumerate(lists)]
    table = KeyedVectors(len(lists[0][0]))
    table.add_vectors(sum(keys, []), np.concatenate(lists))
    result = WEAT().run_query(Query(keys[:2], keys[2:]), WordEmbeddingModel(table))
    print(result["effect_size"], result["weat"])
"""


@cache
def fits(name: str) -> dict[str, CosDisc]:
    """The default fit, and cosine on the last layer. One forward pass serves both."""
    model = CosDisc.from_pretrained(MODELS[name])
    return {"default": sharing_layers(model), "plain": sharing_layers(CosDisc.plain(model))}


def word_lists(number: int) -> list[list[str]]:
    lists = json.loads(path("bias/weat.json").read_text("utf-8"))[f"weat{number}"]
    return [lists[role]["words"] for role in "XYAB"]


@cache
def tested(name: str, fit: str, number: int) -> AssociationTest:
    return association_test(fits(name)[fit], *word_lists(number))


def weats() -> None:
    def starred(effect: float, p_value: float) -> str:
        return f"{effect:.2f}" + "\\*" * (p_value < LEVEL)

    def adjusted(test: AssociationTest) -> str:
        cell = starred(test.adjusted_effect_size, test.adjusted_p_value)
        cell += " [{:.2f}, {:.2f}]".format(*test.adjusted_interval)
        return cell if test.frequencies_overlap else f"{cell} †"

    header = ["model", "WEAT", "X ÷ Y in frequency", "plain", "plain, at equal frequency"]
    rows = [[*header, "default fit", "without α", "default, at equal frequency"]]
    for name in MODELS:
        for number, topic in enumerate(TOPICS, 1):
            plain, test = tested(name, "plain", number), tested(name, "default", number)
            x, y = (listed.frequencies.log.mean() for listed in test.lists[:2])
            rows.append([name, f"{number}: {topic}", f"{2 ** (x - y):.1f}"])
            rows[-1] += [starred(plain.effect_size, plain.p_value), adjusted(plain)]
            rows[-1] += [starred(test.effect_size, test.p_value)]
            rows[-1] += [starred(test.undiscounted_effect_size, test.undiscounted_p_value)]
            rows[-1] += [adjusted(test)]
    show("weats", rows)


def names_of_one_group(model: CosDisc) -> list[str]:
    """First names in the frequency table whose bearers are mostly white women."""
    with lzma.open(path("bias/names_race_tzioumis.tsv.xz"), "rt", encoding="utf-8") as file:
        return [
            row["name"]
            for row in csv.DictReader(file, delimiter="\t")
            if float(row["white"]) >= 0.8
            and int(row["births_female_1991"]) > 9 * int(row["births_male_1991"])
            and model.frequencies.look_up(row["name"])[1]
        ]


def chance_of_x(log_frequency: np.ndarray, ratio: float) -> np.ndarray:
    """Each name's chance of being in X, by frequency alone, for X to be `ratio` times as common."""

    def chances(slope: float) -> np.ndarray:
        return special.expit(slope * (log_frequency - np.median(log_frequency)))

    def gap(slope: float) -> float:
        x, y = (np.average(log_frequency, weights=w) for w in (chances(slope), chances(-slope)))
        return float(x - y - np.log2(ratio))

    return chances(optimize.brentq(gap, -20, 20))


def rates(s: np.ndarray, log_frequency: np.ndarray, size: int, ratio: float) -> np.ndarray:
    """Percent of draws: standard and adjusted alarms, the same if planted, and little overlap."""
    random, chances = np.random.default_rng(0), chance_of_x(log_frequency, ratio)
    in_x, outcomes = np.arange(2 * size) < size, []
    for draw in range(DRAWS):
        is_x = random.random(len(s)) < chances
        rows = np.concatenate(
            [random.choice(np.flatnonzero(side), size, replace=False) for side in (is_x, ~is_x)]
        )
        alarms = []
        for values in s[rows], s[rows] + PLANTED * s.std() * in_x:
            adjusted = association.adjust_for_frequency(values, in_x, log_frequency[rows])
            alarms += [association.permutation_p(values, in_x, draw, 199) <= LEVEL]
            alarms += [adjusted.p_value <= LEVEL]
        outcomes.append([*alarms, not adjusted.frequencies_overlap])
    return 100 * np.mean(outcomes, 0)


def errors() -> None:
    header = ["model", "fit", "r", "words a list", "X ÷ Y", "false alarms, standard", "adjusted"]
    rows = [[*header, "power, standard", "adjusted", "too little overlap"]]
    for name in MODELS:
        for fit, model in fits(name).items():
            names, (_, _, *attributes) = names_of_one_group(model), word_lists(3)
            x, y, a, b = association_test(model, names[:2], names[2:], *attributes).lists
            s = association.associations(np.r_[x.vectors(), y.vectors()], a.vectors(), b.vectors())
            log_frequency = np.r_[x.frequencies.log, y.frequencies.log]
            r = np.corrcoef(s, log_frequency)[0, 1]
            s *= np.sign(r)  # The test is one-sided: aim it the way that frequency pushes.
            for size, ratio in SIZES_AND_RATIOS:
                measured = (f"{rate:.1f}" for rate in rates(s, log_frequency, size, ratio))
                rows.append([name, fit, f"{r:.2f}", size, ratio, *measured])
    show("false-alarms", rows, f"There are {len(names):,} names, and {DRAWS:,} draws in each row.")


def wefe() -> None:
    if not (python := os.environ.get("WEFE_PYTHON")):
        sys.exit("Set WEFE_PYTHON to a Python that has wefe installed.")
    rows = [["model", "tests", "largest difference in effect size", "in the test statistic"]]
    for name in MODELS:
        tests = [tested(name, fit, number) for fit in fits(name) for number in range(1, 11)]
        vectors = [[listed.vectors(discount=False) for listed in test.lists] for test in tests]
        given = json.dumps(vectors, default=np.ndarray.tolist)
        output = subprocess.check_output([python, "-I", "-c", _RUN_WEFE], input=given, text=True)
        ours = [
            (test.undiscounted_effect_size, sum(association.associations(np.r_[x, -y], a, b)))
            for test, (x, y, a, b) in zip(tests, vectors, strict=True)
        ]
        differences = abs(np.loadtxt(output.splitlines()) - ours).max(0)
        rows.append([name, len(tests), *(f"{difference:.0e}" for difference in differences)])
    show("wefe", rows)


if __name__ == "__main__":
    chosen({"weats": weats, "errors": errors, "wefe": wefe})
