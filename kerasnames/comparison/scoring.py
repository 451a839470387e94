"""Pool a comparison's folds into a row of scores for each candidate, as `--json` prints them."""

from collections import Counter
from collections.abc import Mapping, Sequence
from statistics import NormalDist
from typing import Any

import numpy as np

from kerasnames.comparison import COMPARE_SETTINGS
from kerasnames.comparison.job import ComparisonJob
from kerasnames.comparison.plan import TOKENIZER, ComparisonCandidate
from kerasnames.comparison.recommendation import Row, compare_full_models
from kerasnames.comparison.tasks import FoldResult
from kerasnames.datasets.examples import Examples
from kerasnames.errors import InputError
from kerasnames.evaluation.intervals import Z_95, Bootstrap
from kerasnames.evaluation.metrics import paired_difference, serialize_estimates, summarise
from kerasnames.formatting import format_list
from kerasnames.models.settings import TOKENIZERS
from kerasnames.text.folding import transliterate_to_ascii

_REPORTED_METRICS = ("accuracy", "balanced_accuracy", "macro_f1", "log_loss")
# Fields of `Measurements`, which are also keys of the JSON output.
_AVERAGED_MEASUREMENTS = (
    "tokens_per_name",
    "unknown_token_rate",
    "size_bytes",
    "training_seconds",
    "names_per_second",
)
_SIGNIFICANCE_LEVEL = 0.05
_RESUME_ADVICE = "Run the command again to resume."


class Scorer:
    """Scores candidates on the held-out examples of `folds`.

    Each name is scored once per seed, and the bootstrap resamples those rows together. A score is
    therefore the mean over single networks, not the score of their ensemble. `has_unseen_words`
    has a value for each example of the concatenated `folds`.
    """

    def __init__(
        self,
        folds: Sequence[Examples],
        has_unseen_words: np.ndarray,
        seed_count: int,
        balance: bool,
        reject_count: int = 0,
    ) -> None:
        self.metric = "balanced_accuracy" if balance else "accuracy"
        self._folds, self._seed_count, self._balance = folds, seed_count, balance
        self._reject_count = reject_count
        # [seeds × examples]
        self._has_unseen_words = np.tile(has_unseen_words, seed_count)
        self._targets = np.concatenate([fold.targets for fold in folds] * seed_count)
        self._weights = np.concatenate([fold.weights for fold in folds] * seed_count)
        self._groups = np.concatenate([fold.group_ids for fold in folds] * seed_count)

    def score_candidates(
        self, results: Mapping[ComparisonCandidate, list[FoldResult]]
    ) -> list[Row]:
        """Return a row for each candidate of `results`, which has its result on every fold."""
        scored = [
            (self._score_candidate(candidate, fold_results), fold_results)
            for candidate, fold_results in results.items()
        ]
        scored_tokenizers = [pair for pair in scored if pair[0]["kind"] == TOKENIZER]
        self._add_differences_from_best(scored, "difference")
        self._add_differences_from_best(scored_tokenizers, "tokenizer_difference")
        return [row for row, _ in scored]

    def _pool_probabilities(self, fold_results: list[FoldResult]) -> np.ndarray:
        """Return [seeds × examples, labels]. A candidate with a single seed is repeated."""
        by_seed = np.concatenate([result.probabilities for result in fold_results], axis=1)
        return np.concatenate([by_seed[index % len(by_seed)] for index in range(self._seed_count)])

    def _score_candidate(
        self, candidate: ComparisonCandidate, fold_results: list[FoldResult]
    ) -> Row:
        probabilities, labels = self._pool_probabilities(fold_results), self._folds[0].labels
        scores = summarise(
            probabilities, self._targets, self._weights, labels, self._groups, self._reject_count
        )
        row: Row = {"name": candidate.name, "kind": candidate.kind}
        for metric in _REPORTED_METRICS:
            row |= {key: scores[key] for key in (metric, f"{metric}_interval")}

        is_correct = probabilities.argmax(1) == self._targets
        bootstrap = Bootstrap(self._weights, self._groups)
        unseen_word_accuracy = bootstrap.estimate_proportion(is_correct, self._has_unseen_words)[0]
        row |= serialize_estimates({"new_word_accuracy": unseen_word_accuracy})

        measurements = [result.measurements for result in fold_results]
        for name in _AVERAGED_MEASUREMENTS:
            values = [getattr(fold_measurements, name) for fold_measurements in measurements]
            row[name] = None if None in values else float(np.mean(values))
        if candidate.kind == TOKENIZER:
            settings = candidate.settings
            selection_counts = Counter(
                trial_index
                for fold_measurements in measurements
                for trial_index in fold_measurements.selected_trial_indices
            )
            most_selected_index, _ = selection_counts.most_common(1)[0]
            row |= {
                "tokenizer": settings.tokenizer,
                "vocab_size": None if settings.tokenizer == "char" else settings.vocab_size,
                "pieces": measurements[0].vocabulary_size,
                "settings": candidate.get_varied_settings(most_selected_index),
                "cuts": measurements[0].example_tokens,
            }
        return row

    def _estimate_seed_variance(self, fold_results: list[FoldResult]) -> float:
        """Return the variance that the seeds add to a candidate's mean score; 0 with one seed."""
        if len(fold_results[0].probabilities) == 1:
            return 0.0
        variances = [
            np.var(result.compute_seed_scores(fold, self._balance, self._reject_count), ddof=1)
            for fold, result in zip(self._folds, fold_results, strict=True)
        ]
        return float(np.mean(variances)) / (len(fold_results) * self._seed_count)

    def _add_differences_from_best(
        self, scored: list[tuple[Row, list[FoldResult]]], key: str
    ) -> None:
        """Store each row's paired difference from the best row under `key`, with its interval.

        The intervals include the variance between seeds. They also have a Bonferroni correction,
        because the best of many equally good candidates exceeds some of them by chance.
        """
        _, best_results = max(scored, key=lambda pair: pair[0][self.metric])
        best_probabilities = self._pool_probabilities(best_results)
        best_seed_variance = self._estimate_seed_variance(best_results)
        comparison_count = max(len(scored) - 1, 1)
        z_score = NormalDist().inv_cdf(1 - _SIGNIFICANCE_LEVEL / 2 / comparison_count)
        for row, fold_results in scored:
            paired = paired_difference(
                self._pool_probabilities(fold_results),
                best_probabilities,
                self._targets,
                self._weights,
                self._groups,
                self.metric,
                self._reject_count,
            )
            difference, (_, high) = paired["difference"], paired["difference_interval"]
            variance = ((high - difference) / Z_95) ** 2  # from resampling the names
            if fold_results is not best_results:
                variance += self._estimate_seed_variance(fold_results) + best_seed_variance
            margin = z_score * np.sqrt(variance)
            estimate = np.array([difference, difference - margin, difference + margin])
            row |= serialize_estimates({key: estimate})
            row[f"{key}_is_clear"] = bool(difference + margin < 0)


def mark_unseen_word_names(training: Examples, held_out: Examples) -> np.ndarray:
    """Return a mask of the `held_out` names that share no word with `training`, in ASCII form."""
    training_words = {
        word for name in training.names for word in transliterate_to_ascii(name).split()
    }
    return np.array(
        [training_words.isdisjoint(transliterate_to_ascii(name).split()) for name in held_out.names]
    )


def summarise_job(job: ComparisonJob) -> dict[str, Any]:
    """Return the result of `compare`, without its recommendation and its report."""
    plan = job.plan
    fold_indices, candidates = job.get_comparable_results()
    tokenizers = [candidate for candidate in candidates if candidate.kind == TOKENIZER]
    tokenizers.sort(key=_get_display_order)
    other_candidates = [candidate for candidate in candidates if candidate.kind != TOKENIZER]
    _check_required_results(job, candidates)

    held_out = [plan.get_held_out_examples(index) for index in fold_indices]
    training = [plan.get_training_examples(index) for index in fold_indices]
    has_unseen_words = np.concatenate(list(map(mark_unseen_word_names, training, held_out)))
    held_out_groups = np.concatenate([examples.group_ids for examples in held_out])
    first = tokenizers[0]  # all tokenizers have the same network, trial count and seed count
    reject_count = len(plan.data.reject_labels)
    scorer = Scorer(held_out, has_unseen_words, first.seed_count, plan.balance, reject_count)
    results_by_candidate = {
        candidate: [job.results[index, candidate] for index in fold_indices]
        for candidate in (*tokenizers, *other_candidates)
    }
    reported_names = {*COMPARE_SETTINGS, *dict(first.settings.hyperparameters or ())}
    network_settings = {
        name: value
        for name, value in first.settings.to_flat_dict().items()
        if name in reported_names
    }
    return {
        "data": plan.data.rows.source,
        "labels": list(plan.data.classes),
        "reject_labels": list(plan.data.reject_labels),
        "metric": scorer.metric,
        "folds": len(fold_indices),
        "trials": len(first.trials),
        "seeds": first.seed_count,
        "network": network_settings,
        "is_own_network": plan.data.network_trainer.hyperparameter_config is not None,
        "training_names": len(np.unique(training[0].group_ids)),
        "scored_names": len(np.unique(held_out_groups)),
        "new_word_names": len(np.unique(held_out_groups[has_unseen_words])),
        "shown_names": plan.select_example_names(),
        "results": scorer.score_candidates(results_by_candidate),
        "finalists": compare_full_models(plan, job.results, fold_indices),
        "notes": _create_notes(job, fold_indices, candidates),
        "device": job.device_name,
    }


def _check_required_results(job: ComparisonJob, finished: list[ComparisonCandidate]) -> None:
    """Raise InputError unless `finished` includes a tokenizer and the default model."""
    if not any(candidate.kind == TOKENIZER for candidate in finished):
        errors = [error for candidate, error in job.errors.items() if candidate.kind == TOKENIZER]
        raise InputError(
            f"No tokenizer could be trained; the first error was: {errors[0]}"
            if errors
            else "The budget was exhausted before any tokenizer was trained. "
            "Pass a larger --budget."
        )
    if (default := job.plan.default_candidate) not in finished:
        raise InputError(
            f"The default model could not be trained: {job.errors[default]}"
            if default in job.errors
            else "The budget was exhausted before the default model was trained. "
            "Pass a larger --budget."
        )


def _get_display_order(candidate: ComparisonCandidate) -> tuple[int, int]:
    return TOKENIZERS.index(candidate.settings.tokenizer), candidate.settings.vocab_size


def _create_notes(
    job: ComparisonJob, fold_indices: list[int], finished: list[ComparisonCandidate]
) -> list[str]:
    plan = job.plan
    notes = [
        f"Excluded {candidate.name}, which failed. {error}"
        for candidate, error in job.errors.items()
    ]
    tested_indices = {
        target
        for fold_index in fold_indices
        for target in plan.get_held_out_examples(fold_index).targets.tolist()
    }
    untested_labels = [
        label for index, label in enumerate(plan.data.classes) if index not in tested_indices
    ]
    if untested_labels:
        notes.append(
            "Balanced accuracy excludes the labels that have no held-out name: "
            f"{format_list(untested_labels)}."
        )
    if plan.sample_size:
        notes.append(
            f"To fit the budget, every model was trained on a sample of {plan.sample_size:,} rows. "
            "More rows raise all scores and favour larger vocabularies; a larger --budget "
            "increases the sample."
        )
    untrained_names = [
        candidate.name
        for candidate in plan.candidates
        if candidate not in finished and candidate not in job.errors
    ]
    if untrained_names:
        notes.append(
            f"Not trained within the budget: {'; '.join(untrained_names)}. {_RESUME_ADVICE}"
        )
    elif len(fold_indices) < plan.fold_count:
        notes.append(
            f"The budget allowed {len(fold_indices)} of {plan.fold_count} folds. {_RESUME_ADVICE}"
        )
    return notes
