"""Every public feature on a pretend accelerator and on CUDA, against the same call on the CPU."""

import json
from pathlib import Path
from types import SimpleNamespace

import evaluate
import numpy as np
import pytest
import torch
import transformers
from sentence_transformers import SentenceTransformer

import hf_cosdisc as cd
from hf_cosdisc.cli.main import app
from hf_cosdisc.encoder.network import Network
from hf_cosdisc.formula import matching
from tests.support import tiny
from tests.support.pretend_device import DEVICE, DeviceError, PretendDevice, is_on_device

WORD_PAIRS, TEXT_PAIRS = tiny.word_pairs(120), tiny.text_pairs(60)
USES, TEXTS = tiny.sides(WORD_PAIRS[:20]), tiny.sides(TEXT_PAIRS[:20])
# With a character that the vocabulary lacks, and a text that is longer than the model's window.
ODD_TEXTS = [*TEXTS[0], "the ж dog", "the river bank " * 30], [*TEXTS[1], "a ж cat", "a bank"]
CORPUS = tiny.sentences(400)
TAGGED = [
    {"sentence": f"{text} {('king', 'queen')[n % 2]} <t>{tiny.TARGETS[n % 11]}</t>", "sense": n % 2}
    for n, text in enumerate(CORPUS)
]
WORD_LISTS = [tiny.TARGETS[start:end] for start, end in ((0, 3), (3, 6), (6, 8), (8, 10))]
TUNING = {"method": "tuned", "tuning": cd.Tuning(epochs=0.5)}


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda x: x + torch.ones(3), "mixed devices"),
        (lambda x: torch.cat([torch.ones(3), x[1:] * 2]), "mixed devices"),
        (lambda x: torch.ones(3)[x.long()], "mixed devices"),
        (lambda x: x.__setitem__([0, 1], torch.ones(2)), "mixed devices"),
        (lambda x: torch.nn.Linear(3, 3)(x), "mixed devices"),
        (lambda x: x.numpy(), "numpy"),
        (lambda x: np.mean(np.asarray(x.sort().values)), "numpy"),
        (lambda x: x.double(), "float64"),
        (lambda x: x.sum(dtype=torch.float64), "float64"),
        (lambda x: torch.tensor(np.ones(3)).to(x.device), "float64"),
        (lambda x: torch.nn.functional.embedding_bag(x.long()[None], x[:, None]), "no kernel"),
    ],
)
def test_the_pretend_device_refuses_what_a_real_one_would(mistake, message):
    mistake(torch.ones(3))
    with PretendDevice(), pytest.raises(DeviceError, match=message):
        mistake(torch.ones(3, device="mps"))


def test_a_mistake_in_the_package_is_caught(saved, monkeypatch):
    monkeypatch.setattr("hf_cosdisc.encoder.states.pool", lambda x, rows, _, w: x[0][rows].T * w)
    with PretendDevice(), pytest.raises(DeviceError, match="mixed devices"):
        cd.CosDisc.from_pretrained(saved, device="mps").encode(USES[0])


def load(given, level="word", **options):
    return cd.CosDisc.from_pretrained(given.saved, level=level, **options)


def encoder(given):
    return SentenceTransformer(given.base, device=given.device)


def words(given):
    model, paper = load(given), load(given, method="paper")
    vectors = model.encode(USES[0], convert_to_tensor=True)
    assert vectors.device.type == given.device
    calibrated = model.calibrate(WORD_PAIRS)
    calibrated.save_pretrained(given.folder / "fit", include_weights=True)
    forms = cd.SearchForms.for_model(model)
    return [
        cd.CosDisc.from_pretrained(given.folder / "fit").compare(*USES).probability,
        paper.compare(*USES).score,
        model.similarity(vectors, model.encode(USES[1]).astype(float)),
        model.similarity_pairwise(vectors, vectors),
        model.distance(vectors),
        cd.discounted_cos_sim(vectors, vectors, 0.9, np.linspace(1, 2, len(vectors))),
        forms.scores(forms.queries(vectors) @ forms.documents(vectors).T, vectors),
    ]


def texts(given):
    models = load(given, "sentence"), load(given, "tokens"), load(given, "sentence", method="paper")
    explanation = cd.explain(models[1], "the ж dog sat", "a ж cat")
    explanation.save(given.folder / "matches.svg")
    return [explanation.to_dict(), *(model.compare(*ODD_TEXTS).score for model in models)]


def metric(given):
    loaded = evaluate.load(cd.METRIC_PATH, model=given.saved, cache_dir=given.folder)
    tokenizer = transformers.AutoTokenizer.from_pretrained(given.base)
    ids = [np.array(tokenizer(side, padding=True)["input_ids"]) for side in TEXTS]
    options = {"model": given.base, "rescale_with_baseline": True}
    return [
        loaded.compute(predictions=TEXTS[0], references=TEXTS[1], idf=True)["f1"],
        cd.make_compute_metrics(tokenizer, **options)(transformers.EvalPrediction(*ids)),
        cd.compare_systems({"a": TEXTS[0], "b": CORPUS[:20]}, TEXTS[1], **options)["b"].mean,
        cd.make_reward(**options)(completions=TEXTS[0], reference=TEXTS[1]),
    ]


def attached(given):
    original = encoder(given)
    model, of_words = cd.attach(original, given.saved), cd.attach(original, load(given))
    model.save(str(given.folder / "attached"))
    loaded = cd.load_sentence_transformer(given.folder / "attached")
    assert loaded.device.type == given.device
    vectors = loaded.encode(ODD_TEXTS[0], convert_to_tensor=True)
    return [
        loaded.similarity(vectors, vectors),
        of_words.encode(USES[0]),
        cd.attach(original, given.saved, method="paper").encode(TEXTS[0]),
        cd.carry_threshold(original, model, CORPUS[:30] * 2, 0.9999),
    ]


def search(given):
    cd.Reranker(encoder(given)).save_pretrained(given.folder / "reranker", include_weights=True)
    reranker, corpus = cd.Reranker(given.folder / "reranker"), dict(enumerate(CORPUS[:40]))
    queries = {n: " ".join(corpus[n].split()[:4]) for n in range(30)}
    report = cd.audit_retrieval(given.base, queries, corpus, {n: {n} for n in queries})
    report.save(given.folder / "search.html")
    return [
        reranker.predict(list(zip(*ODD_TEXTS, strict=True))),
        reranker.predict([("a dog", "the dog")], convert_to_tensor=True),
        [row["score"] for row in reranker.rank("the ж dog", ODD_TEXTS[0])],
        report.to_dict()["systems"],
    ]


def audits(given):
    reports = [
        cd.audit(given.saved, WORD_PAIRS, cache=False),
        cd.audit(given.saved, TEXT_PAIRS, level="sentence", cache=False),
        cd.audit(given.saved, TEXT_PAIRS, level="tokens", cache=given.folder),
    ]
    cd.audit(given.saved, corpus=CORPUS, cache=False).save(given.folder / "corpus.html")
    return [report.to_dict()["verdict"] for report in reports]


def meanings(given):
    model = load(given)
    before, after = ([f"{t} <t>bank</t>" for t in side] for side in (CORPUS[:20], CORPUS[20:40]))
    senses = cd.find_senses(model, before)
    senses.save(given.folder / "senses.svg")
    return [
        senses.labels,
        cd.cluster_uses(model, before),
        cd.rank_change(model, {"bank": before}, {"bank": after}).changes[0].change,
        cd.association_test(model, *WORD_LISTS).effect_size,
    ]


def word_index(given):
    model = load(given)
    cd.WordIndex.build(model, tiny.TARGETS).save(given.folder / "index")
    index = cd.WordIndex.load(given.folder / "index", model)
    in_context = cd.WordIndex.build(model, tiny.TARGETS, corpus=CORPUS, space="fit")
    return [
        index.most_similar("bank"),
        index.analogy("dog", "cat", "river"),
        in_context.most_similar(USES[0][0]),
        in_context.search(model.encode(USES[0], convert_to_tensor=True)),
    ]


def trainer(level, data, **options):
    def trained(given):
        settings = {"level": level, "frequencies": given.table, "cache": given.folder, **options}
        model = cd.DiscountTrainer(given.base, data, data and data[:40], **settings).train()
        return model.compare(*(USES if level == "word" else TEXTS)).score

    return trained


def tuned_on_senses(given):
    def trained():
        return cd.DiscountTrainer(given.base, TAGGED, cache=given.folder, **TUNING).train()

    first, resumed = trained(), trained()
    return [first.encode(USES[0]), cd.attach(encoder(given), resumed).encode(USES[0])]


def commands(given):
    def run(*arguments):
        done = given.cosdisc(*arguments)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def lines(name, rows):
        (given.folder / name).write_text("\n".join(rows), "utf-8")
        return given.folder / name

    model, index = ["-m", given.saved], given.folder / "index"
    pairs, corpus = lines("pairs.jsonl", map(json.dumps, WORD_PAIRS)), lines("corpus.txt", CORPUS)
    run("compare", *model, "--word", "bank", "A bank.", "The river bank.")
    run("evaluate", *model, "-r", lines("gold.txt", TEXTS[0]), lines("system.txt", TEXTS[1]))
    run("fit", "-m", given.base, "--train", pairs, "--no-cache", "-o", given.folder / "fit")
    run("audit", pairs, *model)
    (given.folder / "wic").mkdir()
    for split, rows in ("train", WORD_PAIRS), ("dev", tiny.word_pairs(40, 1)):
        lines(f"wic/{split}.jsonl", map(json.dumps, rows))
    run("paper", "--wic", given.folder / "wic", "-o", given.folder / "paper")
    run("senses", *model, "bank", corpus)
    run("change", *model, "--word", "bank", corpus, lines("later.txt", tiny.sentences(400, 1)))
    run("bias", *model, *(lines(f"list{n}.txt", words) for n, words in enumerate(WORD_LISTS)))
    run("index", *model, "--words", lines("words.txt", tiny.TARGETS), "-o", index)
    run("similar", index, "bank")
    run("analogy", index, "dog", "cat", "river")
    return [row["score"] for row in json.loads(run("score", pairs, *model, "--json"))]


FEATURES = {
    **{f.__name__: f for f in (words, texts, metric, attached, search, audits, meanings)},
    **{f.__name__: f for f in (word_index, tuned_on_senses, commands)},
    "word-calibrated": trainer("word", WORD_PAIRS),
    "word-paper": trainer("word", WORD_PAIRS, method="paper", runs=1, steps=1),
    "word-tuned": trainer("word", WORD_PAIRS, **TUNING),
    "sentence-calibrated": trainer("sentence", TEXT_PAIRS),
    "tokens-calibrated": trainer("tokens", TEXT_PAIRS),
    **{
        f"{level}-unlabelled": trainer(level, None, corpus=CORPUS)
        for level in ("word", "sentence", "tokens")
    },
}


def flat(result):
    """All the numbers and texts in a result."""
    if hasattr(result, "tolist"):
        return flat(result.tolist())
    if isinstance(result, dict | list | tuple):
        items = result.values() if isinstance(result, dict) else result
        return [leaf for item in items for leaf in flat(item)]
    return [result]


@pytest.fixture
def run_on(feature, base, saved, table, cosdisc, tmp_path, monkeypatch):
    monkeypatch.setattr("hf_cosdisc.auditing.paper.MODEL", str(saved))

    def run(device):
        (folder := tmp_path / device).mkdir()
        monkeypatch.setenv("COSDISC_DEVICE", device)
        monkeypatch.setenv("COSDISC_CACHE", str(folder))
        fixtures = {"base": base, "saved": saved, "table": table, "cosdisc": cosdisc}
        return flat(FEATURES[feature](SimpleNamespace(device=device, folder=folder, **fixtures)))

    return run


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")
@pytest.mark.parametrize("feature", FEATURES)
def test_a_feature_gives_the_cpus_results_on_cuda(run_on):
    assert run_on("cuda") == pytest.approx(run_on("cpu"), abs=2e-3)


@pytest.mark.parametrize("feature", FEATURES)
def test_a_feature_gives_the_cpus_results(run_on):
    with PretendDevice() as device:
        results = run_on("mps")
    assert device.calls > 100
    assert results == pytest.approx(run_on("cpu"), abs=2e-3)


def test_no_public_function_or_command_is_left_out():
    source = Path(__file__).read_text("utf-8")
    results = {"ChangeRanking", "Comparison", "Explanation", "Report", "Senses", "SystemComparison"}
    results.add("AssociationTest")
    without_a_model = {"FrequencyTable", "InputError", "load_pairs", "count", "push"}
    names = {*cd.__all__, *(command.callback.__name__ for command in app.registered_commands)}
    untried = {
        name for name in names if f"cd.{name}" not in source and f'run("{name}"' not in source
    }
    assert untried <= results | without_a_model


def test_the_environment_chooses_the_device_unless_the_call_does(saved, monkeypatch):
    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda **_: DEVICE)
    monkeypatch.delenv("COSDISC_DEVICE", raising=False)
    with PretendDevice():
        assert cd.CosDisc.from_pretrained(saved).backbone.device == DEVICE
        monkeypatch.setenv("COSDISC_DEVICE", "cpu")
        assert cd.CosDisc.from_pretrained(saved).backbone.device.type == "cpu"
        assert cd.CosDisc.from_pretrained(saved, device="mps").backbone.device == DEVICE
    monkeypatch.setenv("COSDISC_DEVICE", "gpu")
    with pytest.raises(cd.InputError, match="Cannot use the device 'gpu'"):
        cd.CosDisc.from_pretrained(saved)


def test_a_tuned_fit_uploads_the_base_weights_once(base, tmp_path):
    tuned = cd.DiscountTrainer(base, WORD_PAIRS, **TUNING).train()
    tuned.save_pretrained(tmp_path)
    with PretendDevice():
        model = cd.CosDisc.from_pretrained(tmp_path, device="mps")
    plain, merged = (
        reader.network.module.state_dict() for reader in (model.backbone.encoder, model.encoder)
    )
    assert all(map(is_on_device, merged.values()))
    copied = {name for name in plain if plain[name].data_ptr() != merged[name].data_ptr()}
    assert copied == {f"{layer}.weight" for layer in tuned.fit.adapter.layers}


@pytest.fixture
def little_memory(monkeypatch):
    """From the call on, a pass of more tokens raises `error`. Returns the list of such passes."""

    def limit(tokens, error):
        def limited(network, ids, *args):
            if ids.numel() > tokens:
                refused.append(ids.numel())
                raise type(error)(*error.args)  # A kept error would keep the pass's frames alive.
            return forward(network, ids, *args)

        forward, refused = Network.__call__, []
        monkeypatch.setattr(Network, "__call__", lambda *a, rows=None: limited(*a))
        return refused

    return limit


@pytest.mark.parametrize(
    "error",
    [
        torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB."),
        RuntimeError("MPS backend out of memory (MPS allocated: 8.50 GB)"),
    ],
)
@pytest.mark.parametrize("level", ["word", "sentence", "tokens"])
def test_a_pass_that_runs_out_of_memory_shrinks(models, level, error, little_memory, tmp_path):
    model, sides = models[level], tiny.sides(WORD_PAIRS if level == "word" else TEXT_PAIRS)
    expected, refused = model.compare(*sides).score, little_memory(100, error)
    np.testing.assert_allclose(model.compare(*sides).score, expected, atol=1e-5)
    assert 0 < len(refused) <= 6  # It learns the limit, and does not find it out for every part.
    shared = cd.CosDisc(model.backbone.distributed(tmp_path), model.fit)
    np.testing.assert_allclose(shared.compare(*sides).score, expected, atol=1e-5)


def test_tuning_in_smaller_passes_learns_the_same(base, little_memory):
    def vectors():
        return cd.DiscountTrainer(base, WORD_PAIRS, cache=False, **TUNING).train().encode(USES[0])

    expected, refused = vectors(), little_memory(100, torch.OutOfMemoryError())
    np.testing.assert_allclose(vectors(), expected, atol=2e-3)
    assert refused


def test_matching_that_runs_out_of_memory_shrinks(models, monkeypatch):
    def limited(a, *others):
        if len(a) > 3:
            raise torch.OutOfMemoryError
        return both_ways(a, *others)

    expected, both_ways = models["tokens"].compare(*ODD_TEXTS).score, matching._both_ways
    monkeypatch.setattr(matching, "_both_ways", limited)
    np.testing.assert_allclose(models["tokens"].compare(*ODD_TEXTS).score, expected, atol=1e-6)


def test_one_text_that_does_not_fit_is_an_error(saved, cosdisc, little_memory):
    little_memory(30, torch.OutOfMemoryError())
    done = cosdisc("compare", "-m", saved, "--level", "sentence", "dog " * 40, "a cat")
    assert done.returncode == 2 and "Out of memory" in done.stderr


def test_another_error_is_not_retried(model, little_memory):
    refused = little_memory(30, RuntimeError("device-side assert triggered"))
    with pytest.raises(RuntimeError, match="assert"):
        model.encode(USES[0])
    assert len(refused) == 1
