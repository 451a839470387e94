"""A model's text preprocessing: its normaliser, its tokenizer and its maximum sequence length."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from kerasnames.text.normaliser import Normaliser
from kerasnames.text.ragged import Ragged
from kerasnames.text.tokenizer import Tokenizer
from kerasnames.text.vocabulary import train_tokenizer

_LENGTH_SAMPLE_SIZE = 100_000  # names from which `max_length` is estimated
_LENGTH_QUANTILE = 0.999
_MIN_RATIO_TO_MEAN_LENGTH = 2.5
_LENGTH_MULTIPLE = 4  # `max_length` is rounded up to a multiple of this


@dataclass(frozen=True)
class TextPipeline:
    normaliser: Normaliser
    tokenizer: Tokenizer
    max_length: int  # the recurrent layers read this many tokens; n-grams cover the whole name

    @classmethod
    def fit(
        cls, folded: Sequence[str], tokenizer: str, vocab_size: int, ascii: bool = False
    ) -> "TextPipeline":
        """Fit on `folded`, the training names after `fold_case`. `tokenizer` names its kind."""
        normaliser = Normaliser.fit(folded, ascii)
        names = list(dict.fromkeys(normaliser.normalise_batch(folded)))
        trained_tokenizer = train_tokenizer(tokenizer, names, normaliser.alphabet, vocab_size)
        # Every training batch takes `max_length` steps, so a rare outlier must not set it.
        lengths = trained_tokenizer.encode(names[:: 1 + len(names) // _LENGTH_SAMPLE_SIZE]).lengths
        quantile = np.quantile(lengths, _LENGTH_QUANTILE)
        max_length = max(quantile, _MIN_RATIO_TO_MEAN_LENGTH * lengths.mean())
        rounded_length = int(np.ceil(max_length / _LENGTH_MULTIPLE)) * _LENGTH_MULTIPLE
        return cls(normaliser, trained_tokenizer, rounded_length)

    def encode(self, names: Sequence[str], words: tuple[list[str], Ragged] | None = None) -> Ragged:
        """Return the first `max_length` token ids of normalised `names`. See `Tokenizer.encode`."""
        return self.tokenizer.encode(names, words).truncate(self.max_length)
