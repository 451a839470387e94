"""A model whose branches are trained but not yet scaled."""

from dataclasses import dataclass

import numpy as np

from kerasnames.bundle.model import Model
from kerasnames.models.branch import Branch, NameBatch, NetworkBranch
from kerasnames.models.logits import LogitScaling
from kerasnames.models.settings import Settings
from kerasnames.text.pipeline import TextPipeline
from kerasnames.training.calibration import CalibrationParameters
from kerasnames.training.linear_branches import LinearBranches


@dataclass(frozen=True)
class UncalibratedModel:
    settings: Settings
    labels: tuple[str, ...]
    text: TextPipeline
    network: NetworkBranch
    linear_branches: LinearBranches
    log_prior: np.ndarray  # of its training names

    def compute_logit_terms(
        self, batch: NameBatch, member_logits: np.ndarray | None = None
    ) -> np.ndarray:
        """Return the [terms, names, outputs] that `fit_calibration` takes.

        Pass `member_logits` if `network.compute_member_logits(batch)` is already known.
        """
        if member_logits is None:
            member_logits = self.network.compute_member_logits(batch)
        return self.linear_branches.stack_logit_terms(batch, member_logits.mean(0), self.log_prior)

    def calibrate(self, parameters: CalibrationParameters) -> Model:
        """Return the model with `parameters` applied, and its n-gram tables merged into one."""
        network_scale, encoder_scale, *table_scales, prior_scale = parameters.scales
        branches: list[Branch] = [self.network]
        scales = [network_scale]
        encoder_classifier, ngram_tables = self.linear_branches
        if encoder_classifier:
            branches.append(encoder_classifier.to_branch())
            scales.append(encoder_scale)
        if ngram_tables:
            ngram_branch, ngram_scale = ngram_tables.merge(table_scales)
            branches.append(ngram_branch)
            scales.append(ngram_scale)
        offset = prior_scale * self.log_prior + parameters.biases
        scaling = LogitScaling(np.array(scales, np.float32), offset.astype(np.float32))
        return Model(self.settings, self.labels, self.text.normaliser, tuple(branches), scaling)
