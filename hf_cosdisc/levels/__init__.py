"""A level turns texts into a Batch. It holds no model."""

from typing import Literal

from hf_cosdisc.levels.base import Level
from hf_cosdisc.levels.sentence import SentenceLevel
from hf_cosdisc.levels.tokens import TokenLevel
from hf_cosdisc.levels.word import WordLevel

LevelName = Literal["word", "sentence", "tokens"]
LEVELS: dict[LevelName, type[Level]] = {
    "word": WordLevel,
    "sentence": SentenceLevel,
    "tokens": TokenLevel,
}
