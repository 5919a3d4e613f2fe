import json
import pickle

import numpy as np
import pytest
import torch
from scipy import stats
from sentence_transformers import SentenceTransformer, util
from sentence_transformers.sentence_transformer import evaluation, modules

from hf_cosdisc import CosDisc, DiscountTrainer, attach, load_sentence_transformer
from tests.support import tiny
from tests.support.hub_server import TOKEN
from tests.support.versions import before

TEXTS = [*tiny.sentences(12), "", "Well-known, don’t  you think?"]
MARKED = [*tiny.sides(tiny.word_pairs(12))[0], "dog " * 200 + "[SEP] <t>bank</t>"]
KINDS = ["word", "word-paper", "sentence", "sentence-paper"]
SCALED = ["word", "word-paper", "sentence-paper"]


def inputs(kind):
    return MARKED if kind.startswith("word") else [*TEXTS, "a [SEP] dog [MASK]"]


def built(base, *pooling, **options):
    layers = [
        modules.Transformer(base),
        modules.Pooling(32, *pooling, **options),
        modules.Normalize(),
    ]
    return SentenceTransformer(modules=layers, device="cpu")


@pytest.fixture(scope="module")
def original(base):
    return built(base)


@pytest.mark.parametrize("kind", KINDS)
def test_vectors_and_scores_equal_cosdiscs(original, models, kind):
    before = original.encode(TEXTS)
    model, expected = attach(original, models[kind]), models[kind].encode(inputs(kind))
    model.encode(inputs(kind))  # A model that has run must still pickle.
    for variant in (
        model,
        attach(model),
        attach(model, models[kind]),
        pickle.loads(pickle.dumps(model)),
    ):
        vectors = variant.encode(inputs(kind), batch_size=5)
        np.testing.assert_allclose(vectors, expected, atol=1e-5)
        np.testing.assert_allclose(
            variant.similarity(vectors, vectors), expected @ expected.T, atol=1e-5
        )
    assert next(model.parameters()).data_ptr() == next(original.parameters()).data_ptr()
    model.half()
    np.testing.assert_array_equal(original.encode(TEXTS), before)
    assert (original.similarity_fn_name, len(original)) == ("cosine", 3)


def test_the_sentence_level_needs_no_change_of_code(original, models, caplog):
    model = attach(original, models["sentence"])
    assert "encode any stored texts again" in caplog.text
    vectors = model.encode(TEXTS, convert_to_tensor=True)
    assert model.get_embedding_dimension() == 32
    torch.testing.assert_close(
        model.encode(TEXTS, convert_to_tensor=True, normalize_embeddings=True), vectors
    )
    torch.testing.assert_close(
        model.encode(TEXTS, convert_to_tensor=True, truncate_dim=8), vectors[:, :8]
    )
    hit = util.semantic_search(vectors[:1], vectors[1:], top_k=1)[0][0]
    assert hit["score"] == pytest.approx(float((vectors[1:] @ vectors[0]).max()), abs=1e-5)
    assert util.paraphrase_mining(model, [*TEXTS, TEXTS[3]])[0][1:] == [3, 14]
    assert util.community_detection(vectors[[0, 0, 1]], 0.999, 2) in ([[0, 1]], [[1, 0]])
    assert model.encode(TEXTS[0]).shape == (32,) and len(model.encode([])) == 0


@pytest.mark.parametrize("kind", KINDS)
def test_a_prompt_equals_typing_it(original, models, kind):
    model, texts = attach(original, models[kind]), inputs(kind)[:4]
    model.prompts.update(query="query: ", document="the paper: ")
    for encode, prompt in (model.encode_query, "query: "), (model.encode_document, "the paper: "):
        np.testing.assert_allclose(
            encode(texts), models[kind].encode([prompt + t for t in texts]), atol=1e-5
        )
    assert "query" not in (original.prompts.get("query") or "")


@pytest.mark.parametrize("pooling", ["cls", "lasttoken", "weightedmean", "mean"])
@pytest.mark.parametrize("include_prompt", [True, False])
def test_the_models_own_pooling_is_kept(base, models, pooling, include_prompt):
    if pooling == "cls" and not include_prompt and before("sentence-transformers", "5.5"):
        pytest.skip("Its CLS pooling ignores include_prompt; ours follows the later releases.")
    stock = built(base, pooling, include_prompt=include_prompt)
    stock.tokenizer.padding_side = "left" if pooling == "lasttoken" else "right"
    model = attach(stock, models["sentence-paper"])
    vectors, expected = (m.encode(TEXTS[:5], prompt="a dog: ") for m in (model, stock))
    lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
    np.testing.assert_allclose(vectors / lengths, expected, atol=1e-5)
    assert (lengths > 1.01).all()


def test_a_cls_model_is_fitted_with_its_pooling(base, table, tmp_path):
    stock = built(base, "cls")
    stock.save(str(tmp_path))
    np.testing.assert_allclose(
        CosDisc.plain(tmp_path, level="sentence").encode(TEXTS), stock.encode(TEXTS), atol=1e-5
    )
    fit = DiscountTrainer(
        stock, tiny.text_pairs(50), level="sentence", frequencies=table, steps=1
    ).train()
    assert (fit.fit.parameters.pooling, fit.fit.parameters.weighting) == ("cls", None)
    np.testing.assert_allclose(attach(stock, fit).encode(TEXTS), fit.encode(TEXTS), atol=1e-5)


@pytest.mark.parametrize("kind", SCALED)
def test_nothing_erases_the_discount_silently(original, models, kind, tmp_path):
    model = attach(original, models[kind])
    model.save(str(tmp_path))
    stock = SentenceTransformer(str(tmp_path), trust_remote_code=True)
    guarded = [model, pickle.loads(pickle.dumps(model)), load_sentence_transformer(tmp_path)]
    if before("sentence-transformers", "6"):
        with pytest.raises(ValueError, match="load_sentence_transformer"):
            stock.encode(inputs(kind))
    else:
        guarded.append(stock)
    for variant in guarded:
        np.testing.assert_allclose(
            variant.encode(inputs(kind)), model.encode(inputs(kind)), atol=1e-6
        )
        for option in {"normalize_embeddings": True}, {"truncate_dim": 8}, {"precision": "int8"}:
            for encode in variant.encode, variant.encode_query:
                with pytest.raises(ValueError, match="would erase the discount"):
                    encode(inputs(kind), **option)
        with pytest.raises(ValueError, match="would erase"):
            variant.similarity_fn_name = "cosine"
        with variant.truncate_embeddings(8), pytest.raises(ValueError, match="would erase"):
            variant.encode(inputs(kind))
    with pytest.raises(ValueError, match="must be the last"):
        model.append(modules.Normalize()).encode(inputs(kind))
    with pytest.raises(ValueError, match=r"trust_remote_code|load_sentence_transformer"):
        SentenceTransformer(str(tmp_path)).encode(inputs(kind))
    assert CosDisc.from_pretrained(tmp_path).fit.digest == models[kind].fit.digest


def test_evaluators_and_utilities_use_the_discount(original, model):
    rows, attached = tiny.word_pairs(30), attach(original, model)
    (first, second), labels = tiny.sides(rows), [row["label"] for row in rows]
    scores = model.compare(first, second).score
    result = evaluation.EmbeddingSimilarityEvaluator(first, second, labels)(attached)
    assert result["pearson_dot"] == pytest.approx(stats.pearsonr(scores, labels)[0], abs=1e-4)
    vectors = attached.encode([first[0], second[0]])
    hit = util.semantic_search(vectors[:1], vectors[1:], score_function=attached.similarity)[0][0]
    assert hit["score"] == pytest.approx(scores[0], abs=1e-5)


def test_the_multi_process_pool(original, models):
    model = attach(original, models["sentence"])
    pool = model.start_multi_process_pool(["cpu", "cpu"])
    try:
        np.testing.assert_allclose(
            model.encode(TEXTS, pool=pool, chunk_size=4), model.encode(TEXTS), atol=1e-5
        )
    finally:
        model.stop_multi_process_pool(pool)


def test_push_and_load_in_a_new_process(original, models, hub, python, base, tmp_path):
    model = attach(original, models["sentence"])
    model.prompts, model.default_prompt_name, model.max_seq_length = {"own": "a cat: "}, "own", 12
    model.push_to_hub("me/attached", token=TOKEN, private=False)
    assert not any(
        base.encode() in data for data in hub.repositories["models/me/attached"].files().values()
    )
    code = f"import hf_cosdisc as c, numpy; numpy.save('v', c.load_sentence_transformer('me/attached').encode({TEXTS}))"
    python("-c", code, HF_ENDPOINT=hub.url, HF_HOME=str(tmp_path / "home"), HF_HUB_OFFLINE="0")
    np.testing.assert_allclose(np.load(tmp_path / "v.npy"), model.encode(TEXTS), atol=1e-6)


def test_a_damaged_or_plain_folder_never_loads_undiscounted(original, models, tmp_path):
    attach(original, models["sentence"]).save(str(tmp_path / "attached"))
    for file in (tmp_path / "attached").rglob("*.*"):
        # transformers 4 also writes a copy of some tokenizer settings, which it never reads.
        if file.name not in ("README.md", "special_tokens_map.json"):
            content = file.read_bytes()
            file.write_bytes(content[: len(content) // 2])
            with pytest.raises(ValueError, match=r"damaged|Cannot load"):
                load_sentence_transformer(tmp_path / "attached")
            file.write_bytes(content)
    original.save(str(tmp_path / "plain"), create_model_card=False)
    with pytest.raises(ValueError, match="not a model saved after attach"):
        load_sentence_transformer(tmp_path / "plain")


@pytest.mark.parametrize(
    "option", [{"model_kwargs": {"weights_only": False}}, {"tokenizer_name_or_path": ".."}]
)
def test_a_saved_model_cannot_choose_how_it_is_loaded(original, models, tmp_path, option):
    attach(original, models["sentence"]).save(str(tmp_path))
    config = tmp_path / "sentence_bert_config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | option))
    with pytest.raises(ValueError, match=f"sets {min(option)}"):
        load_sentence_transformer(tmp_path)


@pytest.mark.parametrize("kind", ["word", "sentence-paper"])
def test_a_pushed_model_with_a_counted_table_is_private(original, models, hub, kind):
    model = attach(original, models[kind])
    model.push_to_hub("me/attached", token=TOKEN)
    assert hub.repositories["models/me/attached"].private
    assert "README.md" in hub.repositories["models/me/attached"].files()
    loaded = load_sentence_transformer("me/attached", token=TOKEN)
    np.testing.assert_allclose(loaded.encode(inputs(kind)), model.encode(inputs(kind)), atol=1e-6)


def test_whatever_the_original_accepts(original, models, table):
    odd = [{"text": "a dog"}, "the <t>bank</t> shut", " a\n dog "]
    if before("sentence-transformers", "5.5"):  # It takes no list of mixed kinds.
        odd = odd[1:]
    for texts in odd, [("a dog", "the king"), ("the", "zephyr sat")]:
        vectors = attach(original, models["sentence-paper"]).encode(texts)
        units = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
        np.testing.assert_allclose(units, original.encode(texts), atol=1e-5)
    # The tiny tokenizer has no token types, so a pair is its two texts around a [SEP].
    (states,) = original.encode([("the", "zephyr")], output_value="token_embeddings")
    the, zephyr = (0.01 / (0.01 + table.frequency(word)) for word in ("the", "zephyr"))
    weights = torch.tensor([0.1, the, 0.1, zephyr, 0.1])
    expected = models["sentence"].fit.transform((weights @ states / weights.sum())[None])
    encoded = attach(original, models["sentence"]).encode([("the", "zephyr")])[0]
    np.testing.assert_allclose(encoded, expected / expected.norm(), atol=1e-5)


@pytest.mark.parametrize("include_prompt", [True, False])
@pytest.mark.parametrize("level", ["word", "sentence"])
def test_a_default_prompt_and_length_hold_on_every_route(
    base, table, tmp_path, level, include_prompt
):
    stock = built(base, include_prompt=include_prompt)
    stock.prompts, stock.default_prompt_name, stock.max_seq_length = {"q": "a letter: "}, "q", 24
    stock.save(str(tmp_path / "model"), create_model_card=False)
    plain = CosDisc.plain(tmp_path / "model", level="sentence")
    np.testing.assert_allclose(plain.encode(TEXTS[:12]), stock.encode(TEXTS[:12]), atol=1e-5)
    assert "|length:24|prompt:" in plain.signature
    rows, texts = (
        (tiny.word_pairs(60), MARKED) if level == "word" else (tiny.text_pairs(60), TEXTS[:12])
    )
    fit = DiscountTrainer(stock, rows, level=level, frequencies=table, steps=1).train()
    saved = fit.save_pretrained(tmp_path / "fit", include_weights=True)
    for other in attach(stock, fit), CosDisc.from_pretrained(saved):
        np.testing.assert_allclose(other.encode(texts), fit.encode(texts), atol=1e-5)


def test_a_typed_special_token_is_text_under_a_unigram_vocabulary(pretrained):
    original = SentenceTransformer(pretrained("google-t5/t5-small"))
    plain, texts = CosDisc.plain(original, level="sentence"), ["Close it with </s> or<pad>."]
    np.testing.assert_allclose(
        attach(original, plain).encode(texts), plain.encode(texts), atol=1e-5
    )


def test_each_attached_model_has_the_name_and_revision_that_mteb_reads(original, models, tmp_path):
    attached = [attach(original, models[kind]) for kind in KINDS]
    attached.append(attach(original, models["sentence"], frequencies={"dog": 1}))
    attached[0].save(str(tmp_path))
    cards = [model.model_card_data for model in (*attached, load_sentence_transformer(tmp_path))]
    assert len({c.model_name for c in cards}) == len({c.base_model_revision for c in cards}) == 5
    assert all(card.model_name.count("/") == 1 for card in cards)


def test_refusals(original, base, other_base, models, saved):
    static = modules.StaticEmbedding(original.tokenizer, embedding_dim=8)
    dense = SentenceTransformer(modules=[*built(base), modules.Dense(32, 8)])
    for model, fit, message in [
        (built(other_base), saved, "for another model"),
        (original, other_base, "has no sentence-level fit"),
        (original, models["tokens"], "no single vector"),
        (SentenceTransformer(modules=[static]), saved, "Static embeddings"),
        (dense, saved, "does not suit a model with a Dense"),
        (built(base, "max"), saved, "'max' is not supported"),
    ]:
        with pytest.raises(ValueError, match=message):
            attach(model, fit)
    with pytest.raises(ValueError, match="Unknown language"):
        attach(original, saved, language="en,fr")
    with pytest.raises(ValueError, match="row 1: no target"):
        attach(original, saved, level="word").encode(["a <t>dog</t>", "a much longer text"])


def test_e5_with_a_typed_prompt(pretrained, models):
    e5 = SentenceTransformer(pretrained("intfloat/e5-small-v2"))
    plain = CosDisc.plain(e5, level="sentence")
    fit = CosDisc(
        plain.backbone,
        plain.fit.with_parameters(weighting=models["sentence"].fit.parameters.weighting),
    )
    model, typed = attach(e5, fit), ["query: " + text for text in TEXTS]
    np.testing.assert_allclose(
        model.encode(TEXTS, prompt="query: "), model.encode(typed), atol=1e-6
    )
    np.testing.assert_allclose(model.encode(typed), fit.encode(typed), atol=1e-5)
    np.testing.assert_allclose(plain.encode(typed), e5.encode(typed), atol=1e-5)


@pytest.mark.parametrize("similarity", ["dot", "euclidean"])
def test_a_similarity_that_uses_lengths_is_refused(base, models, similarity):
    original = SentenceTransformer(base, similarity_fn_name=similarity)
    with pytest.raises(ValueError, match="uses its vectors' lengths"):
        attach(original, models["sentence"])
    original.append(modules.Normalize())
    assert attach(original, models["sentence"]).similarity_fn_name == similarity


def test_saving_replaces_an_attached_model_but_not_another_models_fit(
    base, other_base, models, tmp_path
):
    first = attach(SentenceTransformer(base), models["sentence"])
    other_fit = DiscountTrainer(other_base, tiny.text_pairs(60), level="sentence").train()
    second = attach(SentenceTransformer(other_base), other_fit)
    for model in first, second:
        model.save(str(tmp_path / "model"))
    loaded = load_sentence_transformer(tmp_path / "model")
    np.testing.assert_allclose(loaded.encode("a dog"), second.encode("a dog"), atol=1e-6)
    models["sentence"].save_pretrained(tmp_path / "fit")
    with pytest.raises(ValueError, match="holds a fit for another model"):
        second.save(str(tmp_path / "fit"))
    assert not (tmp_path / "fit" / "modules.json").exists()
