"""Small random models and made-up text, so that most tests need no download."""

import random
import string

import torch
import transformers
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors

WORDS = [
    "the",
    "a",
    "of",
    "and",
    "to",
    "in",
    "is",
    "was",
    "on",
    "by",
    "it",
    "he",
    "she",
    "they",
    "river",
    "bank",
    "money",
    "dog",
    "cat",
    "house",
    "water",
    "time",
    "people",
    "year",
    "day",
    "world",
    "school",
    "light",
    "table",
    "paper",
    "music",
    "garden",
    "window",
    "letter",
    "doctor",
    "market",
    "mountain",
    "silver",
    "engine",
    "harbour",
    "lantern",
    "meadow",
    "pebble",
    "quarry",
    "saddle",
    "thimble",
    "walnut",
    "zephyr",
    "go",
    "went",
    "carry",
    "carries",
    "hot",
    "stand",
    "home",
    "king",
    "queen",
    "man",
    "woman",
    "sat",
    "failed",
    "raised",
    "rates",
]
TARGETS = WORDS[14:47]
SIZE = {
    "hidden_size": 32,
    "num_hidden_layers": 4,
    "num_attention_heads": 4,
    "intermediate_size": 64,
}
WIDE = SIZE | {"hidden_size": 128}  # Narrower models take no shortcut within a layer.
OWN_OPTIONS = {
    "bart": {"encoder_layers": 4, "decoder_layers": 1, "encoder_ffn_dim": 64},
    # As DeBERTa-v3, whose 64 rows of positions have the shape of one full window's tokens.
    "deberta-v2": {
        "relative_attention": True,
        "position_buckets": 32,
        "share_att_key": True,
        "pos_att_type": ["p2c", "c2p"],
    },
    **{kind: {"num_key_value_heads": 2} for kind in ("mistral", "qwen2", "qwen3")},
}


def wide_model(kind, vocabulary_size, **options):
    """A random model of any architecture."""
    options |= WIDE | dict.fromkeys(["pad_token_id", "bos_token_id", "eos_token_id"], 0)
    options |= {"vocab_size": vocabulary_size, **OWN_OPTIONS.get(kind, {})}
    torch.manual_seed(0)
    return transformers.AutoModel.from_config(transformers.AutoConfig.for_model(kind, **options))


def build(folder, seed=0):
    """Save a four-layer BERT that takes 64 pieces."""
    letters = string.ascii_lowercase + string.digits
    specials = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
    pieces = [*specials, *WORDS, *letters, *(f"##{c}" for c in letters), *string.punctuation]
    vocabulary = {piece: number for number, piece in enumerate(dict.fromkeys(pieces))}
    backend = Tokenizer(models.WordPiece(vocabulary, unk_token="[UNK]"))
    backend.normalizer = normalizers.BertNormalizer()
    backend.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    backend.post_processor = processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    names = ("pad_token", "unk_token", "cls_token", "sep_token", "mask_token")
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend, model_max_length=64, **dict(zip(names, specials, strict=True))
    )
    torch.manual_seed(seed)
    config = transformers.BertConfig(
        vocab_size=len(vocabulary), max_position_embeddings=64, initializer_range=0.15, **SIZE
    )
    transformers.BertModel(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


def sentences(count, seed=0):
    choose = random.Random(seed)
    return [" ".join(choose.choices(WORDS, k=choose.randint(6, 12))) + "." for _ in range(count)]


def word_pairs(count, seed=0):
    """Pairs whose meaning is "the same" when they share most of their context."""
    choose, rows = random.Random(seed), []
    for number in range(count):
        word, same = choose.choice(TARGETS), number % 2
        first = choose.choices(WORDS, k=6)
        second = [w if same and choose.random() < 0.7 else choose.choice(WORDS) for w in first]
        marked = [" ".join([*side[:3], f"<t>{word}</t>", *side[3:]]) for side in (first, second)]
        rows.append({"sentence1": marked[0], "sentence2": marked[1], "label": same})
    return rows


def text_pairs(count, seed=0):
    """Pairs rated by how many of their four rare words they share. The rest is noise."""
    choose, rows = random.Random(seed), []
    for number in range(count):
        shared, rare = number % 5, choose.sample(WORDS[33:47], 8)
        sides = [rare[:4], rare[:shared] + rare[4 + shared :]]
        texts = [" ".join(side + choose.choices(WORDS[:6], k=6)) + "." for side in sides]
        rows.append({"sentence1": texts[0], "sentence2": texts[1], "label": float(shared)})
    return rows


def sides(rows):
    return [row["sentence1"] for row in rows], [row["sentence2"] for row in rows]


@torch.no_grad()
def hidden_states(name, text, loader=transformers.AutoModel):
    """A plain forward pass over one text: (layers, pieces, width), and the pieces."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    ids = tokenizer(text, return_tensors="pt")["input_ids"]
    states = loader.from_pretrained(name)(input_ids=ids, output_hidden_states=True).hidden_states
    return torch.cat(states), tokenizer.convert_ids_to_tokens(ids[0])
