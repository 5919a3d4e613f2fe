"""What a level makes of texts, and all that the model and the Head need of them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from hf_cosdisc.errors import RowErrors
from hf_cosdisc.frequency.lexicon import Frequencies

RowNames = Callable[[int], str]


@dataclass(frozen=True, eq=False)
class Batch:
    """Uses as model inputs, called windows, whose pieces lie end to end. All is on the CPU.

    Each piece has an id, a pooling weight, its word's log2 frequency (NaN outside words), and in
    `unknown` 0, or a number for characters that the vocabulary lacks. Each window has a length
    and an owner, the number of its use. Padding and masks are made for each forward pass, so that
    one long text costs the others nothing. `problems` says why some uses cannot be scored.
    """

    ids: Tensor
    weights: Tensor
    log_frequency: Tensor
    unknown: Tensor
    lengths: Tensor
    owners: Tensor
    frequencies: Frequencies
    problems: Mapping[int, str]
    token_type: int = 0

    def __len__(self) -> int:
        return len(self.frequencies.log)

    @property
    def firsts(self) -> Tensor:
        """The number of each window's first piece."""
        return self.lengths.cumsum(0) - self.lengths

    @property
    def sizes(self) -> Tensor:
        """How many pieces each use has."""
        return torch.zeros(len(self), dtype=torch.long).index_add_(0, self.owners, self.lengths)

    def checked(self, name: RowNames = "row {}".format) -> "Batch":
        """This batch, unless a use cannot be scored. Then all such are raised together."""
        if self.problems:
            raise RowErrors([(name(use), what) for use, what in sorted(self.problems.items())])
        return self


def for_alpha(frequencies: Frequencies) -> tuple[Tensor, Tensor, np.ndarray]:
    """What the Head needs of uses' frequencies."""
    log_frequency = torch.tensor(frequencies.log, dtype=torch.float32)
    return log_frequency, torch.tensor(frequencies.is_stop), frequencies.languages


def runs(firsts: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """first, first + 1, … for each run of `counts` numbers, end to end."""
    numbers: np.ndarray = np.repeat(firsts - (counts.cumsum() - counts), counts)
    numbers += np.arange(len(numbers))
    return numbers
