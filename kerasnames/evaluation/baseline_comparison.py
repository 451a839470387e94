"""The rule by which `tune` and `compare` decide that a candidate is better than the baseline."""

from typing import Any, NamedTuple

import numpy as np

from kerasnames.datasets.examples import Examples
from kerasnames.evaluation.metrics import paired_difference


class BaselineComparison(NamedTuple):
    """Paired differences, candidate − baseline, each as `paired_difference` returns it."""

    log_loss: dict[str, Any]
    score: dict[str, Any]  # accuracy, or balanced accuracy with `balance`

    @property
    def is_better(self) -> bool:
        """Whether `log_loss` is significantly lower and `score` is not significantly lower (95%).

        Log loss decides because it separates two models on far fewer names than accuracy does.
        """
        return self.log_loss["difference_interval"][1] < 0 <= self.score["difference_interval"][1]


def compare_with_baseline(
    candidate: np.ndarray,
    baseline: np.ndarray,
    examples: Examples,
    balance: bool,
    reject_count: int = 0,
) -> BaselineComparison:
    """Compare two models' probabilities [names, labels] for the held-out `examples`."""

    def compute_difference(metric: str, weights: np.ndarray) -> dict[str, Any]:
        return paired_difference(
            candidate, baseline, examples.targets, weights, examples.group_ids, metric, reject_count
        )

    return BaselineComparison(
        log_loss=compute_difference("log_loss", examples.apply_evaluation_weights(balance).weights),
        score=compute_difference("balanced_accuracy" if balance else "accuracy", examples.weights),
    )
