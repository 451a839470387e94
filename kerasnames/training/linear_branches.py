"""The branches beside the network: the pretrained encoder and the n-gram model.

Each is fitted with a loss of its own and takes seconds, so one fit serves every trial of a search.
"""

from typing import NamedTuple, Self

import numpy as np

from kerasnames.datasets.examples import Examples
from kerasnames.deadline import Deadline
from kerasnames.models.branch import NameBatch
from kerasnames.models.encoder.fit import LinearClassifier, fit_linear_classifier
from kerasnames.models.ngrams.fit import NgramOptions, NgramTables, fit_ngrams
from kerasnames.models.settings import Settings
from kerasnames.training.calibration import stack_logit_terms


class LinearBranchOptions(NamedTuple):
    use_encoder: bool = False
    ngram_options: NgramOptions | None = None

    @classmethod
    def from_settings(cls, settings: Settings) -> Self:
        return cls(
            settings.pretrained, NgramOptions.from_settings(settings) if settings.ngrams else None
        )

    @property
    def has_branches(self) -> bool:
        return self.use_encoder or self.ngram_options is not None


class LinearBranches(NamedTuple):
    """The fitted, uncalibrated branches. None is a branch that the model does not have."""

    encoder_classifier: LinearClassifier | None = None
    ngram_tables: NgramTables | None = None

    def stack_logit_terms(
        self, batch: NameBatch, network_logits: np.ndarray | None, log_prior: np.ndarray
    ) -> np.ndarray:
        """Return the [terms, names, outputs] that `fit_calibration` takes."""
        classifier, tables = self
        encoder_logits = classifier.to_branch().compute_logits(batch) if classifier else None
        ngram_logits = tables.compute_logits(batch) if tables else None
        return stack_logit_terms(network_logits, ngram_logits, log_prior, encoder_logits)


def fit_linear_branches(
    examples: Examples, seed: int, options: LinearBranchOptions, deadline: Deadline
) -> LinearBranches:
    """Fit the branches of `options` on the normalised `examples`."""
    use_encoder, ngram_options = options
    return LinearBranches(
        fit_linear_classifier(examples, seed) if use_encoder else None,
        fit_ngrams(examples, seed, ngram_options, deadline) if ngram_options else None,
    )
