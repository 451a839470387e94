"""Select the tokenizer to recommend, explain the choice, and format its `train` command.

The ranking network is small and has no n-gram branch, so its order may not hold in the full model.
Its top tokenizers are therefore trained in the full model, and compared with the default model by
the rule that `tune` uses too: `BaselineComparison.is_better`.
"""

import os
import shlex
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from kerasnames.comparison.plan import (
    BASELINE,
    TOKENIZER,
    ComparisonCandidate,
    ComparisonPlan,
    format_tokenizer_name,
)
from kerasnames.comparison.tasks import FoldResults
from kerasnames.evaluation.baseline_comparison import compare_with_baseline
from kerasnames.formatting import METRIC_NAMES, format_difference, format_score
from kerasnames.models.settings import Settings

Row = dict[str, Any]  # an element of a list in the JSON output

_MAX_FULL_MODEL_COUNT = 2
_MAX_NAMED_TIE_SIZE = 4


class Recommendation(NamedTuple):
    tokenizer_name: str
    train_settings: dict[str, Any]  # that select this tokenizer in `train`
    is_significant: bool
    text: str


def get_top_tokenizers(
    plan: ComparisonPlan, results: FoldResults, fold_indices: list[int]
) -> list[ComparisonCandidate]:
    """Return the best tokenizers, at most two, of those that outscore the default tokenizer."""
    held_out = {index: plan.get_held_out_examples(index) for index in fold_indices}
    reject_count = len(plan.data.reject_labels)

    def compute_mean_score(candidate: ComparisonCandidate) -> float:
        seed_scores = [
            results[index, candidate].compute_seed_scores(examples, plan.balance, reject_count)
            for index, examples in held_out.items()
        ]
        return float(np.mean(seed_scores))

    finished = [
        candidate
        for candidate in plan.tokenizer_candidates
        if all((index, candidate) in results for index in fold_indices)
    ]
    scores = {candidate.name: compute_mean_score(candidate) for candidate in finished}
    default_score = scores.get(plan.default_tokenizer_name, -np.inf)  # it may not be compared
    better = [candidate for candidate in finished if scores[candidate.name] > default_score]
    return sorted(better, key=lambda candidate: -scores[candidate.name])[:_MAX_FULL_MODEL_COUNT]


def compare_full_models(
    plan: ComparisonPlan, results: FoldResults, fold_indices: list[int]
) -> list[Row]:
    """Return the paired differences of each top tokenizer's full model from the default model."""
    rows = []
    for tokenizer in get_top_tokenizers(plan, results, fold_indices):
        full_model = plan.create_full_model_candidate(tokenizer)
        finished_indices = [index for index in fold_indices if (index, full_model) in results]
        row = {"name": tokenizer.name, "folds": len(finished_indices), "is_better": False}
        if finished_indices:
            row |= _compare_with_default(plan, results, full_model, finished_indices)
        rows.append(row)
    return rows


def recommend_tokenizer(
    rows: list[Row], full_model_rows: list[Row], default_settings: Settings
) -> Recommendation:
    """Recommend the default tokenizer, unless a row of `full_model_rows` has `is_better`.

    `rows` come from `Scorer.score_candidates`, and `full_model_rows` from `compare_full_models`.
    """
    default_name, metric = format_tokenizer_name(default_settings), default_settings.metric
    tokenizer_rows = [row for row in rows if row["kind"] == TOKENIZER]
    tokenizer_rows.sort(key=lambda row: -row[metric])
    # The best tokenizer, and those that are not significantly worse.
    tied_rows = [row for row in tokenizer_rows if not row["tokenizer_difference_is_clear"]]
    if better_rows := [row for row in full_model_rows if row["is_better"]]:
        name = min(better_rows, key=lambda row: row["log_loss_difference"])["name"]
        selected_row = next(row for row in tokenizer_rows if row["name"] == name)
        tokenizer, vocab_size = selected_row["tokenizer"], selected_row["vocab_size"]
        is_significant = True
        conclusion = (
            f"Use {name}: in the full model, its log loss is significantly lower than that of the "
            f"default, {default_name}, and its {METRIC_NAMES[metric].lower()} is not significantly "
            "lower."
        )
    else:
        name, tokenizer = default_name, default_settings.tokenizer
        vocab_size = None if tokenizer == "char" else default_settings.vocab_size
        is_significant = len(tokenizer_rows) > 1 and [row["name"] for row in tied_rows] == [name]
        conclusion = f"Use {name}, the default for this data."
    sentences = [
        conclusion,
        _describe_ranking(tokenizer_rows, tied_rows, metric),
        *(_describe_full_model(row, metric) for row in full_model_rows),
        _describe_best_baseline(rows, metric),
    ]
    train_settings = {"tokenizer": tokenizer, "vocab_size": vocab_size}
    return Recommendation(name, train_settings, is_significant, " ".join(filter(None, sentences)))


def format_train_command(data: Any, arguments: Mapping[str, Any]) -> str:
    """Return the shell command for `kerasnames.train(data, **arguments)`.

    A value that has no command-line form, such as a DataFrame, becomes a placeholder.
    """

    def quote_value(value: Any, placeholder: str) -> str:
        is_printable = isinstance(value, str | int | os.PathLike)
        return shlex.quote(str(value)) if is_printable else placeholder

    words = ["kerasnames", "train"]
    if data is not None:
        is_flag_like = str(data).startswith("-")
        words.append(quote_value(f"./{data}" if is_flag_like else data, "DATA"))
    for name, argument in arguments.items():
        flag = f"--{name.replace('_', '-')}"
        for value in argument if isinstance(argument, list | tuple) else [argument]:
            if value is True:
                words.append(flag)
            elif value is False and name == "pretrained":  # the only flag that is on by default
                words.append("--no-pretrained")
            elif value is not None and value is not False:
                words += [flag, quote_value(value, "FILE")]
    return " ".join(words)


def _compare_with_default(
    plan: ComparisonPlan,
    results: FoldResults,
    full_model: ComparisonCandidate,
    fold_indices: list[int],
) -> Row:
    def concatenate_probabilities(candidate: ComparisonCandidate) -> np.ndarray:
        # A full model has one seed.
        return np.concatenate(
            [results[index, candidate].probabilities[0] for index in fold_indices]
        )

    held_out_indices = np.concatenate([plan.get_held_out_indices(index) for index in fold_indices])
    comparison = compare_with_baseline(
        concatenate_probabilities(full_model),
        concatenate_probabilities(plan.default_candidate),
        plan.data.splits.examples.take(held_out_indices),
        plan.balance,
        len(plan.data.reject_labels),
    )
    return {
        "difference": comparison.score["difference"],
        "difference_interval": comparison.score["difference_interval"],
        "log_loss_difference": comparison.log_loss["difference"],
        "log_loss_difference_interval": comparison.log_loss["difference_interval"],
        "is_better": comparison.is_better,
    }


def _describe_ranking(ranked_rows: list[Row], tied_rows: list[Row], metric: str) -> str:
    best, metric_name = ranked_rows[0], METRIC_NAMES[metric].lower()
    if len(ranked_rows) == 1:
        return f"Only {best['name']} was ranked: its {metric_name} is {format_score(best, metric)}."
    if len(tied_rows) == 1:
        runner_up = ranked_rows[1]
        gap_points = abs(100 * runner_up["tokenizer_difference"])
        return (
            f"In the network alone, {best['name']} has a significantly higher {metric_name} "
            f"than every other tokenizer: {gap_points:.1f} points above {runner_up['name']}."
        )
    *first_names, last_name = (row["name"] for row in tied_rows)
    tied_names = f"{', '.join(first_names)} and {last_name}"
    if len(tied_rows) > _MAX_NAMED_TIE_SIZE:
        tied_names = f"the best {len(tied_rows)} tokenizers"
    return (
        f"In the network alone, there is no significant difference in {metric_name} between "
        f"{tied_names}."
    )


def _describe_full_model(row: Row, metric: str) -> str:
    if not row["folds"]:
        return f"Testing {row['name']} in the full model requires a larger --budget."
    metric_name = METRIC_NAMES[metric].lower()
    score_change = format_difference(row["difference"], row["difference_interval"], metric)
    loss_interval = row["log_loss_difference_interval"]
    loss_change = format_difference(row["log_loss_difference"], loss_interval, "log_loss")
    if row["is_better"]:
        conclusion = ""
    elif loss_interval[1] < 0:
        conclusion = f"; its {metric_name} is significantly lower"
    else:
        conclusion = "; its log loss is not significantly lower"
    return (
        f"In the full model, {row['name']} changes the log loss by {loss_change} and the "
        f"{metric_name} by {score_change}{conclusion}."
    )


def _describe_best_baseline(rows: list[Row], metric: str) -> str:
    """Compare the default model, which is `rows[-1]`, with the best baseline; "" without any."""
    baseline_rows = [row for row in rows if row["kind"] == BASELINE]
    if not baseline_rows:
        return ""
    default, baseline = rows[-1], max(baseline_rows, key=lambda row: row[metric])
    text = (
        f"The default model, with all its branches, scores {format_score(default, metric)}; "
        f"the best baseline ({baseline['name']}) scores {format_score(baseline, metric)}."
    )
    # Differences are tested against the best row only, which may be neither of these two.
    if default["difference"] and baseline["difference"]:
        return text
    is_significant = default["difference_is_clear"] or baseline["difference_is_clear"]
    return f"{text} That difference is {'significant' if is_significant else 'not significant'}."
