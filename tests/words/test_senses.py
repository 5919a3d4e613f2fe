import json
from itertools import product
from xml.etree import ElementTree

import numpy as np
import pytest
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import squareform
from sklearn.cluster import DBSCAN
from sklearn.metrics import adjusted_rand_score

from hf_cosdisc import CosDisc, InputError, cluster_uses, find_senses
from hf_cosdisc.fits.catalog import shipped_by_name
from hf_cosdisc.fits.format import fits_in
from hf_cosdisc.fits.languages import default_model
from hf_cosdisc.formula.calibration import Calibration
from tests.support import tiny

USES = [f"{text} <t>bank</t>" for text in tiny.sentences(30)]


def test_it_is_average_linkage_cut_at_the_threshold(model):
    scores = model.similarity(*[model.encode(USES)] * 2).astype(float)
    threshold = float(np.median(scores))
    tree = linkage(squareform(9 - scores, checks=False), "average")
    labels = cluster_uses(model, USES, threshold=threshold)
    assert adjusted_rand_score(labels, fcluster(tree, 9 - threshold, "distance")) == 1
    assert 1 < len(sizes := np.bincount(labels).tolist()) < 30 and sizes == sorted(
        sizes, reverse=True
    )
    assert (
        cluster_uses(model, USES).tolist()
        == cluster_uses(model, USES, threshold=model.threshold).tolist()
    )
    assert cluster_uses(model, []).tolist() == [] and cluster_uses(model, USES[0]).tolist() == [0]


def test_two_uses_share_a_sense_when_compare_says_so(model):
    short, long = ([f"{'9 ' * n}{x} <t>bank</t>" for x in ("a", "the")] for n in (0, 40))
    for pair, slope in product((short, long), (-1, 1)):
        score = float(model.compare(*pair).score[0])
        calibration = Calibration(score - 0.01, 8, 0, 0, length_slope=slope, form_gap=0.04)
        moved = CosDisc(model.backbone, model.fit.with_parameters(calibration=calibration))
        assert (cluster_uses(moved, pair)[1] == 0) == moved.compare(*pair).same[0]


def test_the_distance_suits_clustering_libraries_where_scores_pass_one(model):
    vectors = model.encode(["a <t>the</t> dog", "a <t>the</t> dog .", *USES])
    scores, distances = model.similarity(vectors, vectors), model.distance(vectors)
    apart = ~np.eye(len(vectors), dtype=bool)
    assert scores[0, 1] > 1 and distances.min() == 0 and squareform(distances).min() > 0
    assert ((distances < model.distance_threshold) == (scores > model.threshold))[apart].all()
    labels = DBSCAN(model.distance_threshold, min_samples=1, metric="precomputed").fit_predict(
        distances
    )
    assert labels[0] == labels[1]


def test_shares_examples_and_a_picture_that_keeps_text_as_text(model, tmp_path):
    uses = ["$a_$ <b> <t>bank</t>"] * 3 + ["9 9 9 9 9 9 9 <t>bank</t>"]
    result = find_senses(
        model,
        uses,
        ["$x^$", "$x^$", 2000, 2000],
        threshold=0.99 * model.compare(uses[0], uses[0]).score[0],
    )
    assert [(sense.share, sense.shares) for sense in result.senses] == [
        (0.75, {"$x^$": 1, "2000": 0.5}),
        (0.25, {"$x^$": 0, "2000": 0.5}),
    ]
    result.save(tmp_path / "senses.svg")
    assert "0: $a_$ <b> [bank] (n = 3)" in [
        element.text for element in ElementTree.parse(tmp_path / "senses.svg").iter()
    ]


def test_the_command_finds_forms_in_each_corpus(cosdisc, saved, write, tmp_path):
    corpora = (
        write("old.txt", "two banks failed\na dog\n"),
        write("new.txt", "the bank sat\nby a bank\n"),
    )
    done = cosdisc(
        "senses", "bank", *corpora, "-m", saved, "--json", "--figure", tmp_path / "a.png"
    )
    printed = json.loads(done.stdout)
    assert printed["uses"][0] == "two <t>banks</t> failed" and len(printed["labels"]) == 3
    assert (tmp_path / "a.png").exists()
    assert "not in the corpus" in cosdisc("senses", "cat", *corpora, "-m", saved).stderr


def test_refusals(base, model):
    with pytest.raises(InputError, match="calibrate"):
        cluster_uses(CosDisc.plain(base), USES)
    with pytest.raises(InputError, match="limit is 5,000"):
        cluster_uses(model, USES * 200)
    with pytest.raises(InputError, match="30 uses and 1 periods"):
        find_senses(model, USES, [1])


def test_a_period_without_the_word_is_named(cosdisc, saved, write):
    corpora = write("early.txt", "A walnut fell.\nThe walnut grew."), write("late.txt", "No nut.")
    result = cosdisc("senses", "walnut", *corpora, "-m", saved)
    assert result.returncode == 0 and f"without the word): '{corpora[1]}'" in result.stdout


def test_the_default_model_of_a_tuned_fit_ships_one():
    for language in "en", "de":
        root = shipped_by_name(default_model("word", [language], "tuned"))
        assert "word-tuned" in fits_in(root)
