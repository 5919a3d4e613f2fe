import json
import random
import re
from dataclasses import replace

import numpy as np
import pytest
import torch
import transformers
from sentence_transformers import SentenceTransformer

from hf_cosdisc import (
    CosDisc,
    DiscountTrainer,
    InputError,
    Tuning,
    WordIndex,
    attach,
    load_sentence_transformer,
)
from hf_cosdisc.data.pairs import labelled_pairs
from hf_cosdisc.data.senses import tagged_uses
from hf_cosdisc.formula.statistics import auc
from hf_cosdisc.training import tuning as loop
from hf_cosdisc.training.lora import LoraModel
from hf_cosdisc.training.tuning_data import training_split
from tests.support import tiny
from tests.support.hub_server import TOKEN

QUICK = Tuning(epochs=1, learning_rate=0.01)


def use(choose, word, sense):
    """Only the word before the target tells its sense."""
    noise = choose.choices(tiny.WORDS[:10], k=5)
    return " ".join([*noise[:2], ("king", "queen")[sense], f"<t>{word}</t>", *noise[2:]])


def pairs(count, seed=0):
    choose, rows = random.Random(seed), []
    for _ in range(count):
        word, (a, b) = choose.choice(tiny.TARGETS), choose.choices((0, 1), k=2)
        rows.append(
            {
                "sentence1": use(choose, word, a),
                "sentence2": use(choose, word, b),
                "label": int(a == b),
            }
        )
    return rows


PAIRS, HELD_OUT = pairs(1500), pairs(200, seed=1)
USES = tiny.sides(HELD_OUT)[0][:6]


def quality(model):
    return auc(
        model.compare(*tiny.sides(HELD_OUT)).score, np.array([row["label"] for row in HELD_OUT])
    )


@pytest.fixture(scope="module")
def tuned(base, table):
    return DiscountTrainer(base, PAIRS, method="tuned", tuning=QUICK, frequencies=table).train()


def test_it_learns_what_frozen_vectors_do_not_show(tuned, base):
    assert quality(CosDisc.plain(base)) < 0.8 and quality(tuned) > 0.95
    same = tuned.compare(*tiny.sides(HELD_OUT)).same
    assert (same == [row["label"] for row in HELD_OUT]).mean() > 0.85
    assert "in the loss" in tuned.fit.record.steps[1].detail


def test_the_merged_adapter_is_pefts_and_the_users_model_is_unaltered(tuned, base):
    import peft

    network, tokenizer = (
        kind.from_pretrained(base) for kind in (transformers.AutoModel, transformers.AutoTokenizer)
    )
    before = {name: weight.clone() for name, weight in network.state_dict().items()}
    DiscountTrainer(network, PAIRS[:200], method="tuned", tuning=QUICK, tokenizer=tokenizer).train()
    assert before.keys() == network.state_dict().keys()
    assert all(torch.equal(weight, before[name]) for name, weight in network.state_dict().items())
    assert all(weight.requires_grad and weight.grad is None for weight in network.parameters())

    adapter = tuned.fit.adapter
    peft.inject_adapter_in_model(
        peft.LoraConfig(r=8, lora_alpha=8, target_modules=adapter.layers), network
    )
    peft.set_peft_model_state_dict(network, dict(adapter.tensors))
    with torch.no_grad():
        states = network(
            **tokenizer("king bank", return_tensors="pt"), output_hidden_states=True
        ).hidden_states
    expected = tuned.fit.transform(states[tuned.fit.parameters.layers[0]][:, 2:3])
    actual = torch.from_numpy(tuned.encode("king <t>bank</t>"))
    assert torch.cosine_similarity(actual, expected).item() == pytest.approx(1, abs=1e-5)


def test_it_saves_pushes_attaches_and_indexes(tuned, base, hub, tmp_path):
    expected = tuned.encode(USES)
    folder = tuned.save_pretrained(tmp_path / "fit")
    tuned.push_to_hub("me/tuned", token=TOKEN, private=False, include_weights=True)
    original = SentenceTransformer(base)
    before, attached = original.encode(["a dog"]), attach(original, tuned)
    attached.save(str(tmp_path / "attached"))
    loaded = [
        CosDisc.from_pretrained(name)
        for name in (tmp_path / "fit", "me/tuned", tmp_path / "attached")
    ]
    for model in (
        *loaded,
        attached,
        attach(attached),
        load_sentence_transformer(tmp_path / "attached"),
    ):
        np.testing.assert_allclose(model.encode(USES), expected, atol=1e-4)
    np.testing.assert_array_equal(original.encode(["a dog"]), before)
    assert loaded[0].signature == tuned.signature
    index = WordIndex.build(tuned, tiny.TARGETS, space="fit")
    np.testing.assert_allclose(index.encode(USES), expected, atol=1e-5)
    index.save(tmp_path / "words")
    assert WordIndex.load(tmp_path / "words", loaded[0]).most_similar(
        USES[0]
    ) == index.most_similar(USES[0])
    next(folder.glob("adapter-*.safetensors")).write_bytes(b"cut")
    with pytest.raises(InputError, match="damaged"):
        CosDisc.from_pretrained(tmp_path / "fit")


def test_a_killed_run_resumes_and_ends_as_a_whole_one(base, monkeypatch, tmp_path):
    def train():
        return DiscountTrainer(
            base, PAIRS[:400], method="tuned", tuning=QUICK, cache=tmp_path
        ).train()

    def counted(model, batch):
        steps.append(batch)
        if len(steps) == last:
            raise KeyboardInterrupt
        return loss(model, batch)

    steps, last, loss = [], 0, LoraModel.loss
    monkeypatch.setattr(LoraModel, "loss", counted)
    monkeypatch.setattr(loop, "SECONDS_BETWEEN_CHECKPOINTS", 0)
    whole, count = train(), len(steps)
    last = count + 8
    next(tmp_path.glob("tuning/*")).unlink()
    with pytest.raises(KeyboardInterrupt):
        train()
    assert train().signature == whole.signature and len(steps) == 2 * count + 1
    assert train().signature == whole.signature and len(steps) == 2 * count + 1


@pytest.mark.parametrize("place", [0, 0.01, 0.3, 0.6, 0.999])
def test_a_damaged_checkpoint_is_remade(base, tmp_path, caplog, place):
    trainer = DiscountTrainer(base, PAIRS[:100], method="tuned", tuning=QUICK, cache=tmp_path)
    signature, (checkpoint,) = trainer.train().signature, tmp_path.glob("tuning/*")
    content = bytearray(checkpoint.read_bytes())
    content[int(place * len(content))] ^= 0x40
    checkpoint.write_bytes(content)
    assert trainer.train().signature == signature
    assert "damaged" in caplog.text and "resumes" not in caplog.text
    assert trainer.train().signature == signature and "resumes" in caplog.text


def test_other_held_out_pairs_do_not_resume_a_run(base, tmp_path, caplog):
    word = training_split([labelled_pairs(PAIRS[:100], True)], [1], 24, 0).held_out[0].groups[0]
    for extra in "", " dog":
        rows = [
            row | {"sentence1": row["sentence1"] + extra * (f"<t>{word}<" in row["sentence1"])}
            for row in PAIRS[:100]
        ]
        DiscountTrainer(base, rows, method="tuned", tuning=QUICK, cache=tmp_path).train()
    assert "resumes" not in caplog.text


def test_it_stops_early_and_keeps_its_best_state():
    model, measures = torch.nn.Linear(1, 1), iter([0.5, 0.7, 0.6, 0.6, 0.6])
    model.loss, weights = lambda _: model(torch.ones(1)).sum(), []
    history = loop.train(
        model,
        [None] * 12,
        0.1,
        lambda: weights.append(model.weight.item()) or next(measures),
        None,
    )
    assert (history.best_step, history.step, model.weight.item()) == (2, 8, weights[1])


def test_held_out_words_are_in_no_batch():
    split = training_split([labelled_pairs(PAIRS, True)], [2], 24, 0)
    trained = {use.target for batch in split.batches for use in batch.uses}
    assert len(trained) + len(set(split.held_out[0].groups)) == len(tiny.TARGETS)
    assert trained.isdisjoint(split.held_out[0].groups)


def test_a_words_forms_are_held_out_together():
    rows = [
        {
            key: re.sub("</t>", "s</t>", cell) if n % 2 and key != "label" else cell
            for key, cell in row.items()
        }
        for n, row in enumerate(PAIRS)
    ]
    split = training_split([labelled_pairs(rows, True)], [1], 24, 0)
    trained = {use.target.removesuffix("s") for batch in split.batches for use in batch.uses}
    assert trained.isdisjoint(use.target.removesuffix("s") for use in split.held_out[0].uses)


def test_many_tags_of_few_words_are_enough_and_a_pair_about_sense_is_a_pair(write):
    choose = random.Random(0)
    rows = [
        {"text": use(choose, word, n % 2), "sense": n % 2}
        for word in tiny.TARGETS[:10]
        for n in range(100)
    ]
    assert len(training_split([tagged_uses(rows, "en")], [1], 24, 0).held_out[0]) == 200
    assert (
        tagged_uses(write("a.csv", "word,sentence1,sentence2\nsense,A sense.,No sense.\n"), "en")
        is None
    )


def test_a_cache_that_cannot_be_written_costs_no_run(base, write):
    assert (
        DiscountTrainer(base, PAIRS[:200], method="tuned", tuning=QUICK, cache=write("file", ""))
        .train()
        .fit.adapter
    )


def test_ratings_and_no_discount(base):
    rated = [row | {"label": 1 + 2 * row["label"] + n % 2} for n, row in enumerate(PAIRS)]
    tuning = Tuning(epochs=1, learning_rate=0.01, discount=False)
    model = DiscountTrainer(base, rated, method="tuned", tuning=tuning).train()
    assert quality(model) > 0.9 and not model.fit.parameters.has_discount


def test_sense_tagged_text_from_the_command_line(cosdisc, base, write, tmp_path):
    choose = random.Random(0)
    rows = [
        {"sentence": use(choose, word, n % 2), "word": word, "sense": n % 2}
        for word in tiny.TARGETS
        for n in range(40)
    ]
    tags = write("tags.jsonl", "\n".join(map(json.dumps, rows)))
    command = ["fit", "-m", base, "--train", tags, "-o", tmp_path / "fit"]
    assert 'needs method="tuned"' in cosdisc(*command).stderr
    assert cosdisc(*command, "--method", "tuned", "--epochs", 3).returncode == 0
    assert quality(CosDisc.from_pretrained(tmp_path / "fit")) > 0.9


def test_semcors_format(write):
    tokens = [
        "<wf cmd=ignore pos=DT>The</wf>",
        "<wf cmd=done pos=NN lemma=hot_dog wnsn=1 lexsn=1:13:01::>hot_dogs</wf>",
        "<wf cmd=done pos=NNP lemma=person pn=person wnsn=1 lexsn=1:03:00::>Cook</wf>",
        "<wf cmd=done pos=VB lemma=sell wnsn=1 lexsn=2:40:00::>sold</wf>",
        "<punc>.</punc>",
    ]
    tagged = tagged_uses(
        write("br-a01", "\n".join(["<contextfile>", "<s snum=1>", *tokens, "</s>"])), "en"
    )
    assert [use.marked for use in tagged.uses] == [
        "The <t>hot dogs</t> Cook sold.",
        "The hot dogs Cook <t>sold</t>.",
    ]
    assert (tagged.groups, tagged.senses) == (["hot dog", "sell"], ["1:13:01::", "2:40:00::"])


def test_refusals(base):
    with pytest.raises(InputError, match="Tuning needs 60 pairs"):
        DiscountTrainer(base, PAIRS[:40], method="tuned")
    with pytest.raises(InputError, match="sentence-level method"):
        DiscountTrainer(base, tiny.text_pairs(80), level="sentence", method="tuned")
    with pytest.raises(InputError, match="epochs must be above 0"):
        Tuning(epochs=0)


def test_two_processes_learn_one_adapter(base, torchrun, write):
    rows = write("pairs.jsonl", "\n".join(map(json.dumps, PAIRS)))
    script = f"""
from hf_cosdisc import DiscountTrainer, Tuning
import torch
model = DiscountTrainer({base!r}, {str(rows)!r}, method="tuned", tuning=Tuning(2, learning_rate=0.01)).train()
model.save_pretrained(f"fit{{torch.distributed.get_rank()}}")
"""
    torchrun(write("run.py", script))
    first, second = (CosDisc.from_pretrained(rows.with_name(f"fit{n}")) for n in (0, 1))
    assert first.signature == second.signature and quality(first) > 0.95


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
def test_on_a_gpu(base):
    tuning = Tuning(epochs=1, learning_rate=0.01, bfloat16=True)
    assert (
        quality(DiscountTrainer(base, PAIRS, method="tuned", tuning=tuning, device="cuda").train())
        > 0.9
    )


def test_tuning_can_go_on_from_a_tuned_fit(base, table):
    tuned = DiscountTrainer(base, PAIRS, method="tuned", tuning=QUICK, frequencies=table).train()
    uses = tuned.preprocessor.parse(USES)
    model = LoraModel(tuned.backbone, tuned.fit, replace(QUICK, discount=False), uses, [])
    model.continue_from(tuned.fit)
    expected = tuned.encode(USES, discount=False)
    np.testing.assert_allclose(model.vectors(uses).detach().cpu(), expected, atol=1e-4)
