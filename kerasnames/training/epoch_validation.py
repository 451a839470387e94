"""Score networks on the validation names after each epoch, together with the other branches."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from kerasnames.models.logits import to_log_probabilities
from kerasnames.training.calibration import fit_calibration, stack_logit_terms
from kerasnames.training.encoding import EncodedExamples
from kerasnames.training.linear_branches import LinearBranches

# The scales of the network and of the other branches, because calibrating every epoch is too slow.
_FIXED_SCALES, _FIXED_SCALES_WITH_ENCODER = (0.55, 0.55), (0.15, 0.9)


@dataclass(frozen=True)
class EpochValidator:
    encoded: EncodedExamples  # the validation names
    weights: np.ndarray  # [names], summing to 1
    # [1, names, outputs]: the sum of the other branches, as calibrated without a network.
    other_logits: np.ndarray | None
    fixed_scales: tuple[float, float]
    log_prior: np.ndarray  # of the training names
    balance: bool

    @classmethod
    def from_examples(
        cls,
        encoded: EncodedExamples,
        log_prior: np.ndarray,
        branches: LinearBranches | None,
        balance: bool,
    ) -> Self:
        """Without `branches`, networks are scored by themselves."""
        weights = encoded.examples.apply_evaluation_weights(balance).weights
        other_logits, fixed_scales = None, _FIXED_SCALES
        if branches:
            logit_terms = branches.stack_logit_terms(encoded.batch, None, log_prior)
            parameters = fit_calibration(logit_terms, encoded.examples.targets, weights, balance)
            scales = parameters.scales[:-1].astype(np.float32)
            other_logits = np.tensordot(scales, logit_terms[:-1], 1)[None]
            if branches.encoder_classifier:
                fixed_scales = _FIXED_SCALES_WITH_ENCODER
        return cls(encoded, weights / weights.sum(), other_logits, fixed_scales, log_prior, balance)

    def compute_calibrated_loss(self, logits: np.ndarray) -> float:
        """Return the log loss of one network's `logits` [names, outputs] after calibration.

        This ranks trials. The loss of `score` penalises overconfidence that calibration removes.
        """
        targets = self.encoded.examples.targets
        logit_terms = stack_logit_terms(logits, self.other_logits, self.log_prior)
        parameters = fit_calibration(logit_terms, targets, self.weights, self.balance)
        log_probabilities = parameters.compute_log_probabilities(logit_terms)
        return float(-log_probabilities[np.arange(len(targets)), targets] @ self.weights)

    def score(self, logits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each network's log loss and accuracy, from `logits` [networks, names, outputs]."""
        targets = self.encoded.examples.targets
        name_indices = np.arange(len(targets))
        network_scale, other_scale = self.fixed_scales
        losses, accuracies = np.empty((2, len(logits)))
        for index, combined in enumerate(logits):  # one network at a time fits in the CPU cache
            with np.errstate(invalid="ignore", over="ignore"):  # a diverged network scores NaN
                if self.other_logits is not None:
                    combined = network_scale * combined + other_scale * self.other_logits[0]
                combined = combined + self.log_prior * (not self.balance)
                name_losses = -to_log_probabilities(combined)[name_indices, targets]
            predictions = combined[:, 0] > 0 if combined.shape[1] == 1 else combined.argmax(1)
            losses[index] = name_losses @ self.weights
            accuracies[index] = (predictions == targets) @ self.weights
        return losses, accuracies
