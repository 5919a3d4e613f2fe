"""Real tokenizers and architectures, against a plain forward pass."""

import numpy as np
import pytest
import torch
import transformers

from hf_cosdisc import CosDisc
from tests.support.tiny import hidden_states

MODELS = [
    "google-bert/bert-base-uncased",
    "google-bert/bert-base-cased",
    "distilbert/distilbert-base-uncased",
    "FacebookAI/roberta-base",
    "FacebookAI/xlm-roberta-base",
    "sentence-transformers/all-MiniLM-L6-v2",
    "openai-community/gpt2",
    "google-t5/t5-small",
]


@pytest.fixture(scope="module", params=MODELS)
def family(request, pretrained):
    return CosDisc.plain(pretrained(request.param))


def pooled_text(model, item):
    """What the pooled tokens spell."""
    batch = model.preprocessor.batch(model.preprocessor.parse([item])).checked()
    tokens = batch.ids[batch.weights > 0].tolist()
    assert "▁" not in model.backbone.tokenizer.pretrained.convert_ids_to_tokens(tokens)
    return model.backbone.tokenizer.pretrained.decode(tokens).strip().lower()


def test_vectors_equal_a_plain_forward_pass_alone_and_in_a_batch(family):
    name, before, word = family.fit.base_model.name, "They saw the", "hippopotamus"
    text = f"{before} {word}, and ran."
    loader = transformers.T5EncoderModel if "t5" in name else transformers.AutoModel
    states, tokens = hidden_states(name, text, loader)
    first = next(n for n, token in enumerate(tokens) if token.endswith("the")) + 1
    target = [n for n in range(first, tokens.index(",")) if tokens[n] != "▁"]
    others = ["<t>I</t> agree", "It was a long way to the <t>bank</t> of the river, for all of us."]
    for layer in (2, len(states) - 1):
        model = CosDisc.plain(family, layer=layer)
        expected = torch.nn.functional.normalize(states[layer, target].mean(0), dim=0)
        np.testing.assert_allclose(model.encode([(text, word)])[0], expected, atol=1e-5)
        np.testing.assert_allclose(model.encode([*others, (text, word)])[2], expected, atol=1e-5)


@pytest.mark.parametrize(
    "item, spelled",
    [
        (("I agree", (0, 1)), "i"),
        (("a hot dog stand", "hot dog"), "hot dog"),
        ("By the <t>bank</t>, at noon", "bank"),
        ("An <t>ubiquitous</t>, odd thing", "ubiquitous"),
        ("Well… café 😀 \x07\u200b ﬁne <t>bank</t>.", "bank"),
        ("\x00\x07 <t>bank</t> x", "bank"),
        ("  two  spaces  <t>bank</t>  ", "bank"),
        ("word " * 900 + "the <t>bank</t> " + "word " * 900, "bank"),
    ],
    ids=range(8),
)
def test_exactly_the_targets_tokens_are_pooled(family, item, spelled):
    assert pooled_text(family, item) == spelled


def test_a_late_target_is_encoded(family):
    assert np.isfinite(family.encode("word " * 900 + "<t>bank</t>")).all()


def test_special_tokens_in_a_text_are_text(family):
    tokenizer = family.backbone.tokenizer.pretrained
    ids = family.backbone.tokenizer.split(["a [SEP] [MASK] </s> x<mask> <|endoftext|> b"]).ids
    unknown = {tokenizer.unk_token_id} - {tokenizer.eos_token_id}
    assert not set(ids) & set(tokenizer.all_special_ids) - unknown


def test_chinese_offsets_and_markers(pretrained):
    model = CosDisc.plain(pretrained("FacebookAI/xlm-roberta-base"), language="zh")
    assert (
        pooled_text(model, "我去<t>银行</t>取钱")
        == pooled_text(model, ("我去银行取钱", (2, 4)))
        == "银行"
    )
    assert model.compare("我去<t>银行</t>取钱", "<t>銀行</t>關門了").seen_b.all()


@pytest.mark.parametrize(
    "typed",
    [
        " Her <t>résumé</t> is at the bank.\n",
        "Her\n<t>résumé</t> is at the bank.",
        "Her\xa0<t>résumé</t> is\tat the  bank.",
        "Her  <t>re\u0301sume\u0301</t> is at the bank.",
        ("\ufeffHer ré\xadsumé is at the ba\u200bnk.", (5, 12)),
        ("Her\r\nre\u0301sume\u0301 is at the bank.", "résumé"),
    ],
    ids=range(6),
)
def test_how_a_text_was_typed_does_not_move_its_score(family, typed):
    result = family.compare([typed], ["Her <t>résumé</t> is at the bank."])
    assert (result.score[0], result.frequency_a[0]) == pytest.approx((1, result.frequency_b[0]))
