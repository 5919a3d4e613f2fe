"""How a corpus's words behave in a model, against their frequency. No labels are needed."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from hf_cosdisc.artifact.fit import Fit
from hf_cosdisc.encoding.backbone import Backbone
from hf_cosdisc.formula.statistics import Array, bootstrap, trend
from hf_cosdisc.unlabelled.word_states import WordStates, repeated_words


@dataclass(frozen=True, eq=False)
class Profile:
    """For each word of a corpus: its frequency, its two kinds of norm and its self-similarity."""

    MIN_WORDS: ClassVar[int] = 20

    texts: int
    log_frequency: Array
    is_stop: Array
    seen: Array
    mean_of_norms: Array
    norm_of_mean: Array
    self_similarity: Array

    @classmethod
    def of(cls, backbone: Backbone, fit: Fit, texts: Sequence[str], seed: int) -> "Profile | None":
        """`fit` is plain, at level `word`. None if too few words are repeated."""
        uses = repeated_words(fit.level_on(backbone), texts, seed)
        if len(uses) < cls.MIN_WORDS:
            return None
        words = WordStates.read(backbone, fit, uses)
        frequencies, vectors = words.frequencies, words.states[:, 0]
        frequencies.check_coverage()
        return cls(
            len(texts),
            frequencies.log,
            frequencies.is_stop,
            frequencies.seen,
            words.mean_of_norms(vectors),
            words.norm_of_mean(vectors),
            words.self_similarity(vectors),
        )

    def to_dict(self, seed: int) -> dict[str, Any]:
        x = self.log_frequency
        trends = {
            "self_similarity": (self.self_similarity, np.ones(len(x), dtype=bool)),
            "norm_of_stop_words": (self.norm_of_mean, self.is_stop),
            "norm_of_other_words": (self.norm_of_mean, ~self.is_stop),
            "mean_of_norms_of_stop_words": (self.mean_of_norms, self.is_stop),
            "mean_of_norms_of_other_words": (self.mean_of_norms, ~self.is_stop),
        }
        intervals = bootstrap(
            lambda weights: {
                name: trend(x, y, weights * rows)[0] for name, (y, rows) in trends.items()
            },
            list(map(str, range(len(x)))),
            seed,
        )
        found: dict[str, Any] = {
            "texts": self.texts,
            "words": len(x),
            "coverage": float(self.seen.mean()),
        }
        for name, (y, rows) in trends.items():
            slope, r = trend(x[rows], y[rows])
            found[name] = {
                "words": int(rows.sum()),
                "slope": slope,
                "r": r,
                "slope_interval": list(intervals[name]),
            }
        return found
