"""The right model, table and threshold for a language."""

import json
import math
import shlex
import shutil

import evaluate
import numpy as np
import pytest
import wordfreq
from sentence_transformers import SentenceTransformer

from hf_cosdisc import METRIC_PATH, CosDisc, DiscountTrainer, FrequencyTable, attach, audit
from hf_cosdisc.formula.calibration import Calibration
from hf_cosdisc.frequency.words import _common_words, other_language
from tests.support import tiny
from tests.support.hub_server import TOKEN

PAIRS = tiny.word_pairs(120)
SIDES = tiny.sides(PAIRS)
FRENCH = "Il est assis sur la <t>rive</t> du fleuve.", "La <t>rive</t> est très calme le soir."
GERMAN = "Sie saß auf einer <t>Bank</t> im Park.", "Die <t>Bank</t> hat den Kredit nicht bewilligt."


def stated(rows, language):
    return [row | {"language": language} for row in rows]


@pytest.mark.parametrize(
    "text, said, detected",
    [
        ("La banque est fermée le lundi.", "en", "fr"),
        ("Der Hund schläft in der Küche.", "en", "de"),
        ("Это был очень длинный день.", "en", "ru"),
        ("我今天去银行取了钱。", "en", "zh"),
        ("The bank is shut on Mondays.", "fr", "en"),
        ("The bank is shut on Mondays.", "en", None),
        ("We flew from Los Angeles to La Paz via São Paulo.", "en", None),
        ("BRCA1 mRNA phosphorylation kinase assay", "en", None),
        ("Hyvää huomenta, mitä sinulle kuuluu tänään?", "fi", None),
        ("東京都知事選挙結果", "ja", None),
    ],
)
def test_text_that_is_plainly_in_another_language(text, said, detected):
    assert other_language(text, said) == detected


@pytest.mark.parametrize("language", ["de", "ja"])
def test_the_start_of_a_word_list_is_read_as_wordfreq_reads_it(language):
    shares = wordfreq.get_frequency_dict(language, "small")
    bits = {word: math.log2(share / 1e-6) for word, share in shares.items() if share > 1.01e-5}
    assert _common_words(language) == pytest.approx(bits, rel=1e-3)


def test_it_gets_no_prediction_and_no_fit_without_allow_mismatch(
    saved, model, cosdisc, write, caplog
):
    message = "texts look like 'fr'"
    rows = [{"sentence1": FRENCH[0], "sentence2": FRENCH[1], "label": n % 2} for n in range(12)]
    for call in (
        lambda: model.compare(*FRENCH).same,
        lambda: audit(saved, rows),
        lambda: DiscountTrainer(CosDisc.plain(model), rows).train(),
    ):
        with pytest.raises(ValueError, match=message):
            call()
    caplog.clear()
    metric = evaluate.load(METRIC_PATH, model=model)
    assert metric.compute(predictions=FRENCH[0], references=FRENCH[1])["same"] == [None]
    assert message in caplog.text
    command = ["score", write("pairs.jsonl", json.dumps(rows[0])), "-m", saved, "--json"]
    assert json.loads(cosdisc(*command).stdout)[0]["same"] is None
    assert json.loads(cosdisc(*command, "--allow-mismatch").stdout)[0]["same"] is not None
    mixed = metric.compute(
        predictions=[*SIDES[0][:9], FRENCH[0]], references=[*SIDES[1][:9], FRENCH[1]]
    )
    assert [same is None for same in mixed["same"]] == [False] * 9 + [True]


def test_a_model_whose_card_says_english_is_refused_another_language(base, tmp_path):
    copy = shutil.copytree(base, tmp_path / "model")
    (copy / "README.md").write_text("---\nlanguage: en\n---\n")
    for call in (
        lambda: CosDisc.from_pretrained(copy, language="fr"),
        lambda: CosDisc.plain(copy).compare(*FRENCH, language="fr"),
        lambda: attach(SentenceTransformer(str(copy))).encode(["la rive"], language="fr"),
    ):
        with pytest.raises(ValueError, match=r"English only.*allow_mismatch"):
            call()
    assert len(CosDisc.plain(copy, language="fr", allow_mismatch=True).compare(*FRENCH)) == 1


def test_the_default_for_another_language_is_multilingual(bert, pretrained, cosdisc, write):
    name = pretrained("FacebookAI/xlm-roberta-base")
    model = CosDisc.from_pretrained(language="de")
    assert f"model:{name}|" in model.signature
    pairs = write("a.jsonl", json.dumps({"text1": GERMAN[0], "text2": GERMAN[1], "language": "de"}))
    signature = cosdisc("score", pairs).stderr
    assert f"model:{name}|" in signature and "|method:tuned|" in signature
    with pytest.raises(ValueError, match=f"English only.*{name}"):
        bert.compare(*GERMAN, language="de")


def test_the_tuned_fit_is_the_default_outside_english_only(pretrained, cosdisc, write):
    name = pretrained("FacebookAI/xlm-roberta-base")
    english = CosDisc.from_pretrained(name)
    assert english.method == "calibrated"
    for options, method in [
        ({"language": ("en", "de")}, "tuned"),
        ({"language": "de", "method": "calibrated"}, "calibrated"),
        ({"language": "de", "level": "tokens"}, "calibrated"),
    ]:
        assert CosDisc.from_pretrained(name, base_model=english, **options).method == method
    assert CosDisc.from_pretrained(english.backbone, language="de").method == "tuned"


@pytest.fixture(scope="module")
def german(pretrained):
    pretrained("FacebookAI/xlm-roberta-base")
    return CosDisc.from_pretrained(language="de")


def still_wrong(*case):
    return pytest.param(*case, marks=pytest.mark.xfail(strict=True, reason="docs/languages.md"))


CASTLE = "Der König wohnt in einem <t>Schloss</t>."
BICYCLE_LOCK = "Das <t>Schloss</t> an meinem Fahrrad ist kaputt."


@pytest.mark.parametrize(
    "first, second, is_same",
    [
        (*GERMAN, False),
        (GERMAN[0], "Die <t>Bank</t> verleiht Geld.", False),
        (GERMAN[0], "Die <t>Bank</t> im Garten ist frisch gestrichen.", True),
        ("Ich habe ein Konto bei der <t>Bank</t>.", GERMAN[1], True),
        (CASTLE, BICYCLE_LOCK, False),
        ("Der Schlüssel steckt im <t>Schloss</t>.", BICYCLE_LOCK, True),
        still_wrong(
            "Das <t>Schloss</t> steht auf dem Berg.",
            "Das <t>Schloss</t> am Fahrrad klemmt.",
            False,
        ),
        (CASTLE, "Wir besichtigten das <t>Schloss</t> und seinen Park.", True),
    ],
)
def test_by_default_a_bench_is_no_bank_and_a_castle_no_lock(german, first, second, is_same):
    assert german.compare(first, second).same.tolist() == [is_same]


@pytest.mark.parametrize(
    "first, second, is_same",
    [
        ("Der <t>Hund</t> bellt.", "The <t>dog</t> barks.", True),
        ("Das <t>Kupfer</t> glänzt.", "The <t>copper</t> shines.", True),
        ("Er <t>kauft</t> ein Auto.", "He <t>buys</t> a car.", True),
        ("Die <t>Bank</t> verleiht Geld.", "The <t>bank</t> lends money.", True),
        (GERMAN[0], "The <t>bank</t> lends money.", False),
        ("Der <t>Hund</t> bellt.", "The <t>water</t> is boiling.", False),
        still_wrong("Das <t>Eisen</t> rostet.", "The <t>iron</t> rusts.", True),
    ],
)
def test_by_default_a_word_is_the_same_as_its_translation(german, first, second, is_same):
    assert german.compare(first, second, language=("de", "en")).same.tolist() == [is_same]


def test_a_language_for_each_row_and_each_call(base, model):
    dog, chien = "a <t>dog</t>", "un <t>chien</t>"
    apart = np.concatenate([model.encode(dog), model.encode(chien, language="fr")])
    np.testing.assert_allclose(model.encode([dog, chien], language=["en", "fr"]), apart, atol=1e-6)
    np.testing.assert_allclose(
        attach(SentenceTransformer(base), model).encode([chien], language="fr"),
        apart[1:],
        atol=1e-5,
    )
    for language in ["en", ("fr", "en")], (["en", "fr"], "en"):
        comparison = model.compare([dog, chien], [dog, dog], language=language)
        np.testing.assert_allclose(comparison.score, apart @ apart[0], atol=1e-5)
    with pytest.raises(ValueError, match="each of the 2 rows, not 3"):
        model.encode([dog, dog], language=["en"] * 3)


def test_a_language_with_no_calibration_gets_scores_and_no_prediction(model, saved, cosdisc):
    for comparison in (
        model.compare(*FRENCH, language="fr"),
        model.compare("<t>txakur</t>", "<t>katu</t>", language="eu"),
    ):
        assert np.isfinite(comparison.score).all()
        with pytest.raises(ValueError, match=r"no threshold for '(fr|eu)'.*calibrate"):
            _ = comparison.probability
    assert "calibrate" in cosdisc("compare", *FRENCH, "-m", saved, "--language", "fr").stdout


@pytest.mark.parametrize("kind", ["word", "sentence", "tokens"])
def test_calibrating_keeps_the_vectors_and_the_other_languages(models, saved, tmp_path, kind):
    rows = (
        PAIRS[:30]
        if kind == "word"
        else [r | {"label": r["label"] > 2} for r in tiny.text_pairs(30)]
    )
    before, sides = (
        CosDisc.from_pretrained(saved, level=kind, allow_mismatch=True),
        tiny.sides(rows),
    )
    after = before.calibrate(rows, language="sw")
    comparison, labels = after.compare(*sides, language="sw"), [row["label"] for row in rows]
    np.testing.assert_array_equal(comparison.score, before.compare(*sides, language="sw").score)
    assert (
        comparison.same.mean() == pytest.approx(np.mean(labels))
        and after.signature != before.signature
    )
    np.testing.assert_array_equal(after.compare(*sides).score, before.compare(*sides).score)
    assert after.fit.calibration_for("en", "en") == before.fit.calibration_for("en", "en")
    loaded = CosDisc.from_pretrained(after.save_pretrained(tmp_path))
    np.testing.assert_allclose(
        loaded.compare(*sides, language="sw").probability, comparison.probability, atol=1e-6
    )
    with pytest.raises(ValueError, match="needs 30 pairs"):
        before.calibrate(rows[:29])


def test_calibrating_another_language_leaves_english_alone(model, saved, cosdisc, write, tmp_path):
    pairs = write("pairs.jsonl", "\n".join(map(json.dumps, PAIRS[:40])))
    done = cosdisc("fit", "--from", saved, "--train", pairs, "--language", "sw", "-o", tmp_path)
    threshold = model.calibrate(PAIRS[:40], language="sw").fit.calibration_for("sw", "sw").threshold
    for calibrated in (
        CosDisc.from_pretrained(tmp_path),
        DiscountTrainer(model, PAIRS[:40], language="sw").train(),
    ):
        np.testing.assert_allclose(calibrated.encode(SIDES[0]), model.encode(SIDES[0]), atol=1e-6)
        assert calibrated.threshold == model.threshold
        assert calibrated.fit.calibration_for("sw", "sw").threshold == pytest.approx(
            threshold, abs=1e-5
        )
    assert done.stdout.rstrip().endswith("--language sw")


def test_the_command_that_fit_prints_loads_that_fit(base, saved, cosdisc, write, tmp_path):
    folder = shutil.copytree(saved, tmp_path / "my fits")
    corpus = write("texts.txt", "\n".join(tiny.sentences(400)))
    done = cosdisc("fit", "-m", base, "--corpus", corpus, "--level", "sentence", "-o", folder)
    arguments = shlex.split(done.stdout.partition("Use it with ")[2])
    assert "level:sentence|method:unlabelled" in cosdisc("compare", "a", "b", *arguments).stdout


@pytest.mark.parametrize(
    "first, second, is_calibrated",
    [
        ("Order <t>chili</t> con carne, por favor.", "The <t>chili</t> is too hot.", True),
        ("The <t>bank</t> of the river is calm.", FRENCH[0], False),
        (*FRENCH, False),
    ],
)
def test_a_prediction_never_depends_on_the_other_rows(model, first, second, is_calibrated):
    for others in [], list(zip(*SIDES, strict=True))[:6], [FRENCH] * 6:
        result = model.compare(*map(list, zip((first, second), *others, strict=True)))
        assert (0 not in result.calibrations.withheld) == is_calibrated
    assert ("same=array([None]" not in str(model.compare(first, second))) == is_calibrated


def test_each_pairs_threshold_moves_with_its_own_length_and_form(model, tmp_path):
    calibration = Calibration(0.5, 4, 0.9, 0.5, length_slope=-0.05, form_gap=0.1)
    moving = CosDisc(model.backbone, model.fit.with_parameters(calibration=calibration))
    loaded = CosDisc.from_pretrained(moving.save_pretrained(tmp_path))
    first = ["the <t>dog</t> is in a house", "a <t>Dog</t>" + " is a" * 31]  # 21 and 160 long.
    second = ["a <t>cat</t>" + " is a" * 3, "a <t>dog</t>" + " is a" * 50]  # 20 and 255.
    thresholds = np.array([0.5 + 0.1 - 0.05, 0.5 - 0.05 + 0.05])
    for rows in slice(2), slice(1), slice(1, 2):
        result = loaded.compare(first[rows], second[rows])
        expected = 1 / (1 + np.exp(-4 * (result.score - thresholds[rows])))
        np.testing.assert_allclose(result.probability, expected, atol=1e-6)


def test_few_pairs_never_cost_a_fit_its_transform(model, saved, cosdisc, write, tmp_path):
    pairs = write("pairs.jsonl", "\n".join(map(json.dumps, PAIRS[:40])))
    done = cosdisc(
        "fit", "--from", saved, "--train", pairs, "--eval", pairs, "-o", tmp_path / "fit"
    )
    assert "discounted" in done.stdout
    for variant in (
        DiscountTrainer(model, PAIRS[:40]).train(),
        CosDisc.from_pretrained(tmp_path / "fit"),
    ):
        np.testing.assert_allclose(variant.encode(SIDES[0]), model.encode(SIDES[0]), atol=1e-6)
        assert variant.threshold == pytest.approx(model.calibrate(PAIRS[:40]).threshold, abs=1e-5)
        assert variant.threshold != model.threshold


def test_each_language_of_the_training_pairs_gets_its_own_threshold(base, table):
    strict = [
        row for n, row in enumerate(tiny.word_pairs(400, 1)) if not row["label"] or n % 8 == 1
    ]
    tables = [table, FrequencyTable.from_counts(table.counts, "sw")]
    model = DiscountTrainer(base, [PAIRS, stated(strict, "sw")], frequencies=tables).train()
    for rows, language in (PAIRS, "en"), (strict, "sw"):
        same = model.compare(*tiny.sides(rows), language=language).same
        assert same.mean() == pytest.approx(np.mean([row["label"] for row in rows]), abs=0.05)
    with pytest.raises(ValueError, match="no threshold for 'en,sw'"):
        _ = model.compare(*SIDES, language=("en", "sw")).same


def test_frequencies_take_a_published_fit_or_table(hub, model, saved, table, tmp_path):
    model.push_to_hub("me/fit", token=TOKEN, include_weights=True, private=False)
    table.save(tmp_path / "table.parquet")
    hub.add("datasets/me/table", {"frequencies.parquet": (tmp_path / "table.parquet").read_bytes()})
    for source in "me/fit", "me/table", saved:
        assert CosDisc.plain(model, frequencies=source).frequencies.counts == table.counts
    with pytest.raises(FileNotFoundError, match="me/typo"):
        CosDisc.plain(model, frequencies="me/typo")


def test_prompts_work_as_in_sentence_transformers(base, table):
    original, rows = SentenceTransformer(base, prompts={"query": "a letter: "}), tiny.text_pairs(60)
    plain, texts = CosDisc.plain(original, level="sentence"), tiny.sides(rows)[0]
    for option in {"prompt_name": "query"}, {"prompt": "the king: "}:
        expected = original.encode(texts, normalize_embeddings=True, **option)
        np.testing.assert_allclose(plain.encode(texts, **option), expected, atol=1e-5)
        assert plain.compare(texts[:1], texts[1:2], **option).score == pytest.approx(
            expected[0] @ expected[1], abs=1e-5
        )
    with pytest.raises(ValueError, match="Unknown prompt_name 'passage'"):
        plain.encode(texts, prompt_name="passage")
    typed = [{k: f"a letter: {v}" if k != "label" else v for k, v in row.items()} for row in rows]
    options = {"level": "sentence", "frequencies": table, "steps": 1}
    fit = DiscountTrainer(original, rows, prompt_name="query", **options).train()
    expected = DiscountTrainer(original, typed, **options).train().encode(tiny.sides(typed)[0])
    for variant in fit, attach(original, fit):
        np.testing.assert_allclose(variant.encode(texts), expected, atol=1e-4)
    np.testing.assert_allclose(attach(original, fit).encode_document(texts), expected, atol=1e-4)
    with pytest.raises(ValueError, match="under the same prompt"):
        _ = fit.calibrate(rows).compare(texts, texts, prompt="the king: ").same
    reports = audit(plain, rows, prompt_name="query"), audit(plain, typed)
    first, second = (report.to_dict()["systems"]["plain"]["spearman"] for report in reports)
    assert first == pytest.approx(second)
