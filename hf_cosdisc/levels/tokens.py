"""Level `tokens`: a prediction and a reference, by greedy matching of their pieces."""

import numpy as np

from hf_cosdisc.encoding.pieces import Pieces
from hf_cosdisc.encoding.targets import Use
from hf_cosdisc.errors import InputError
from hf_cosdisc.levels.sentence import SentenceLevel

# Every piece meets every piece of the other text, so the work grows as the two lengths' product.
MAX_PAIR_CHARACTERS = 50_000


class TokenLevel(SentenceLevel):
    is_pooled = False
    most_alpha = 1.0

    @staticmethod
    def check_length(first: Use, second: Use) -> None:
        a, b = len(first.text), len(second.text)
        if a * b > MAX_PAIR_CHARACTERS**2:
            raise InputError(
                f"the texts have {a:,} and {b:,} characters; the limit for their product is that "
                f"of two texts of {MAX_PAIR_CHARACTERS:,}. Split them into passages."
            )

    def _fewest_windows(self) -> int:
        return 0

    def _shares(self, windows: Pieces, text_starts: np.ndarray) -> np.ndarray:
        """Special tokens and the prompt can be matched, but do not count themselves."""
        is_prompt = bool(self.prompt) & (windows.ends <= text_starts + len(self.prompt))
        shares: np.ndarray = ~(windows.special | is_prompt)
        return shares
