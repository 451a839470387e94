"""Normalise, augment and tokenize labelled names for training."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from kerasnames.datasets.examples import Examples
from kerasnames.models.branch import NameBatch
from kerasnames.models.logits import compute_log_prior
from kerasnames.text.folding import UNKNOWN, transliterate_to_ascii
from kerasnames.text.pipeline import TextPipeline
from kerasnames.text.ragged import Ragged, split_words
from kerasnames.text.tokenizer import Tokenizer

_ASCII_WEIGHT_FRACTION = 0.3  # of an accented name's weight, which moves to its ASCII spelling
_RESEGMENT_MERGE_FRACTIONS = (0.125, 0.01)  # of the BPE merges, in the two extra segmentations


def add_ascii_spellings(examples: Examples) -> Examples:
    """Append the ASCII spelling of each accented name, so that a model learns both."""
    ascii_names = list(map(transliterate_to_ascii, examples.names))
    pairs = zip(ascii_names, examples.names, strict=True)
    accented_indices = np.flatnonzero([ascii_name != name for ascii_name, name in pairs])
    augmented = examples.take(np.concatenate([np.arange(len(examples)), accented_indices]))
    augmented.weights[accented_indices] *= 1 - _ASCII_WEIGHT_FRACTION
    augmented.weights[len(examples) :] *= _ASCII_WEIGHT_FRACTION
    added_names = [ascii_names[index] for index in accented_indices]
    return replace(augmented, names=examples.names + added_names)


@dataclass(frozen=True)
class EncodedExamples:
    """Examples whose names `text` has normalised."""

    text: TextPipeline
    examples: Examples
    # If set, `examples` holds one copy of the names for each of these tokenizers.
    segmentations: tuple[Tokenizer, ...] = ()

    @classmethod
    def from_examples(cls, text: TextPipeline, examples: Examples) -> Self:
        names = [name or UNKNOWN for name in text.normaliser.normalise_batch(examples.names)]
        return cls(text, replace(examples, names=names))

    @classmethod
    def from_training_examples(cls, text: TextPipeline, examples: Examples) -> Self:
        """Also add ASCII spellings, clip extreme weights, and scale the weights to a mean of 1."""
        examples = add_ascii_spellings(examples.clip_weights())
        weights = examples.weights / examples.weights.mean()
        return cls.from_examples(text, replace(examples, weights=weights))

    def add_segmentations(self) -> Self:
        """Repeat the examples in smaller BPE tokens, like BPE-dropout (Provilkov et al., 2020).

        Unseen names are split into small tokens, and this teaches the network to read those.
        """
        tokenizer = self.text.tokenizer
        segmentations = (tokenizer, *map(tokenizer.with_first_merges, _RESEGMENT_MERGE_FRACTIONS))
        indices = np.tile(np.arange(len(self.examples)), len(segmentations))
        return replace(self, examples=self.examples.take(indices), segmentations=segmentations)

    @cached_property
    def tokens(self) -> Ragged:
        tokenizers = self.segmentations or (self.text.tokenizer,)
        names = self.examples.names[: len(self.examples) // len(tokenizers)]
        words = split_words(names) if self.segmentations else None
        encodings = [
            replace(self.text, tokenizer=tokenizer).encode(names, words) for tokenizer in tokenizers
        ]
        return Ragged(*map(np.concatenate, zip(*encodings, strict=True)))

    @cached_property
    def batch(self) -> NameBatch:
        return NameBatch(self.examples.names)

    @cached_property
    def log_prior(self) -> np.ndarray:
        """Training adds this to the logits, so the weights do not learn the label frequencies."""
        return compute_log_prior(self.examples.sum_weights_by_label())
