"""Report data quality problems in labelled names, using rules that apply to any dataset."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from kerasnames.datasets.counts import NameCounts
from kerasnames.datasets.labelled import LabelledNames
from kerasnames.datasets.labels import normalize_label
from kerasnames.formatting import format_count
from kerasnames.records import map_to_key, serialize_record
from kerasnames.text.folding import MAX_NAME_LENGTH

_MAX_EXAMPLE_COUNT = 25  # per finding
_MAX_QUOTED_LENGTH = 60  # characters
_MAX_LABELS_PER_EXAMPLE = 3
_SUMMARY_FINDING_COUNT = 6
_SUMMARY_EXAMPLE_COUNT = 2  # per finding
_RANDOM_SPLIT_TEST_FRACTION = 0.2
_MIN_REPORTED_LEAK_FRACTION = 0.01
_MIN_LENGTH_IQR = 2  # characters; prevents false outliers when most names have the same length
_SHORT_NAME_LENGTH = 4  # one character is an outlier if the lower quartile is at least this
# A label is dominant if it has twice its uniform fraction of the weight, clipped to this range.
_MIN_DOMINANT_FRACTION, _MAX_DOMINANT_FRACTION = 0.25, 0.8
# A label is rare if it has fewer distinct names, or under a tenth of its uniform fraction.
_RARE_LABEL_NAME_COUNT = 10
# Accents, invisible characters and punctuation, except a sign (-ve) or part of a number (1.5).
_PUNCTUATION = re.compile(
    r"""[\u0300-\u036f\u200b-\u200f\ufeff_:;!?*'"()]|(?<!\d)[.,/]|[.,/](?!\d)|\b-(?=[^\W\d])"""
)

# Label -> its "rows", "distinct_names" and "share" (fraction of the total weight).
LabelStatistics = dict[str, dict[str, float]]


@dataclass(frozen=True)
class Finding:
    """One kind of problem. `count` is the number of affected rows, names or labels."""

    kind: str = map_to_key("kind")
    count: int = map_to_key("count")
    message: str = map_to_key("message")
    examples: list[str] = map_to_key("examples")

    def format_line(self, max_example_count: int) -> str:
        """Return `message`, followed by at most `max_example_count` of `examples`."""
        example_list = ", ".join(self.examples[:max_example_count])
        if len(self.examples) > max_example_count:
            example_list += ", ..."
        return f"{self.message}: {example_list}" if example_list else self.message


@dataclass(frozen=True)
class Audit:
    """The size, label distribution and quality problems of a dataset."""

    source: str = map_to_key("source")
    row_count: int = map_to_key("rows")
    distinct_name_count: int = map_to_key("distinct_names")
    label_statistics: LabelStatistics = map_to_key("labels")  # by descending weight
    findings: list[Finding] = map_to_key("findings")  # by descending severity

    def format_summary(self) -> list[str]:
        """Return one line for each of the most severe findings, or [] if the data is clean."""
        lines = [
            finding.format_line(_SUMMARY_EXAMPLE_COUNT)
            for finding in self.findings[:_SUMMARY_FINDING_COUNT]
        ]
        if omitted_count := len(self.findings) - len(lines):
            lines.append(
                f"`kerasnames data audit` shows {format_count(omitted_count, 'more finding')}."
            )
        return lines

    def to_dict(self) -> dict[str, Any]:
        """Return the object that `kerasnames data audit --json` prints."""
        return serialize_record(self) | {"findings": list(map(serialize_record, self.findings))}


def _quote_text(text: str) -> str:
    if len(text) > _MAX_QUOTED_LENGTH:
        text = text[: _MAX_QUOTED_LENGTH - len("...")] + "..."
    return repr(text)


def _make_row_finding(
    counts: NameCounts, kind: str, row_mask: np.ndarray, description: str
) -> Finding:
    """Report the rows in `row_mask` as "N rows `description`", with their most frequent names."""
    row_indices = np.flatnonzero(row_mask)
    name_counts = Counter(counts.rows.names[index] for index in row_indices)
    examples = [
        f"{_quote_text(name)} ({count:,} rows)" if count > 1 else _quote_text(name)
        for name, count in name_counts.most_common(_MAX_EXAMPLE_COUNT)
    ]
    message = f"{format_count(len(row_indices), 'row')} {description}"
    return Finding(kind, len(row_indices), message, examples)


def _normalize_label_loosely(label: str) -> str:
    """Like `normalize_label`, but also strip accents and punctuation: `Italian.` is `Italian`."""
    decomposed = unicodedata.normalize("NFKD", normalize_label(label))
    return _PUNCTUATION.sub("", decomposed) or label


def _check_label_spellings(counts: NameCounts) -> Finding:
    groups = counts.group_label_spellings(_normalize_label_loosely)
    message = f"{format_count(len(groups), 'label')} spelled in several ways"
    examples = [" / ".join(map(_quote_text, group)) for group in groups]
    return Finding("label_spellings", len(groups), message, examples)


def _check_suspicious_repeats(counts: NameCounts) -> Finding:
    pair_ids = sorted(counts.suspicious_pair_ids, key=lambda id_: -counts.pair_row_counts[id_])
    examples = []
    for pair_id in pair_ids:
        row_index = counts.pair_first_row_indices[pair_id]
        name, label = counts.rows.names[row_index], counts.rows.labels[row_index]
        row_count = counts.pair_row_counts[pair_id]
        examples.append(f"{_quote_text(name)} ({row_count:,} times as {_quote_text(label)})")
    message = f"{format_count(len(pair_ids), 'name')} repeated far more than the rest of the label"
    return Finding("suspicious_repeats", len(pair_ids), message, examples)


def _estimate_leak_fraction(counts: NameCounts) -> float:
    """Return the expected fraction of a random split's test rows whose name is also in training."""
    rows_per_name = np.bincount(counts.name_ids[counts.usable_mask])
    rows_per_name = rows_per_name[rows_per_name > 0]
    # A test row leaks unless every other row of its name is in the test split too.
    leak_probabilities = 1 - _RANDOM_SPLIT_TEST_FRACTION ** (rows_per_name - 1)
    return float((rows_per_name * leak_probabilities).sum() / max(1, int(rows_per_name.sum())))


def _check_duplicates(counts: NameCounts) -> Finding:
    duplicates_per_label = np.bincount(
        counts.pair_label_ids, counts.pair_row_counts - 1, len(counts.labels)
    )
    examples = [
        f"{_quote_text(counts.labels[label_id])} has "
        f"{format_count(int(counts.label_name_counts[label_id]), 'distinct name')}"
        f" in {counts.label_row_counts[label_id]:,} rows"
        for label_id in np.argsort(-duplicates_per_label, kind="stable")[:_MAX_EXAMPLE_COUNT]
        if duplicates_per_label[label_id]
    ]
    duplicate_count = int(duplicates_per_label.sum())
    message = format_count(duplicate_count, "duplicate row")
    if (leak_fraction := _estimate_leak_fraction(counts)) >= _MIN_REPORTED_LEAK_FRACTION:
        message += (
            f" (a random 80/20 split would leak {leak_fraction:.0%} of its test rows; "
            "kerasnames splits by name and leaks none)"
        )
    return Finding("duplicates", duplicate_count, message, examples)


def _check_conflicting_labels(counts: NameCounts) -> Finding:
    labels_per_name = np.bincount(counts.pair_name_ids)
    conflict_count = int((labels_per_name > 1).sum())
    example_count = min(conflict_count, _MAX_EXAMPLE_COUNT)
    example_name_ids = np.argsort(-labels_per_name, kind="stable")[:example_count]
    row_indices_by_name = defaultdict(list)  # one row for each label of the name
    for row_index in counts.pair_first_row_indices[np.isin(counts.pair_name_ids, example_name_ids)]:
        row_indices_by_name[counts.name_ids[row_index]].append(row_index)
    examples = []
    for name_id in example_name_ids:
        row_indices = row_indices_by_name[name_id]
        labels = [_quote_text(counts.rows.labels[index]) for index in row_indices]
        label_list = ", ".join(labels[:_MAX_LABELS_PER_EXAMPLE])
        if len(labels) > _MAX_LABELS_PER_EXAMPLE:
            label_list += f" and {len(labels) - _MAX_LABELS_PER_EXAMPLE} more"
        examples.append(f"{_quote_text(counts.rows.names[row_indices[0]])} ({label_list})")
    message = f"{format_count(conflict_count, 'name')} with several labels"
    return Finding("several_labels", conflict_count, message, examples)


def _check_length_outliers(counts: NameCounts) -> Iterator[Finding]:
    if not len(counts.pair_name_ids):
        return
    pair_lengths = counts.name_lengths[counts.pair_name_ids]
    lower_quartile, upper_quartile = np.quantile(pair_lengths, [0.25, 0.75])
    interquartile_range = max(upper_quartile - lower_quartile, _MIN_LENGTH_IQR)
    max_length = int(upper_quartile + 3 * interquartile_range)  # Tukey's outer fence
    row_lengths = counts.name_lengths[counts.name_ids]
    is_too_short = (row_lengths == 1) & (lower_quartile >= _SHORT_NAME_LENGTH)
    outlier_mask = counts.usable_mask & ((row_lengths > max_length) | is_too_short)
    description = f"with a name of unusual length (1 character, or over {max_length})"
    yield _make_row_finding(counts, "length_outliers", outlier_mask, description)


def _check_class_balance(label_statistics: LabelStatistics) -> Iterator[Finding]:
    uniform_fraction = 1 / max(1, len(label_statistics))
    threshold = min(_MAX_DOMINANT_FRACTION, max(_MIN_DOMINANT_FRACTION, 2 * uniform_fraction))
    dominant_examples = [
        f"{_quote_text(label)} is {statistics['share']:.0%} of the data"
        for label, statistics in label_statistics.items()
        if statistics["share"] >= threshold
    ]
    message = format_count(len(dominant_examples), "dominant label")
    yield Finding("dominant_labels", len(dominant_examples), message, dominant_examples)

    by_name_count = sorted(label_statistics.items(), key=lambda item: item[1]["distinct_names"])
    rare_examples = [
        f"{_quote_text(label)} ({format_count(int(statistics['distinct_names']), 'name')})"
        for label, statistics in by_name_count
        if statistics["distinct_names"] < _RARE_LABEL_NAME_COUNT
        or statistics["share"] < uniform_fraction / 10
    ]
    message = format_count(len(rare_examples), "rare label")
    yield Finding("rare_labels", len(rare_examples), message, rare_examples)


def _compute_label_statistics(counts: NameCounts) -> LabelStatistics:
    label_weights = np.bincount(counts.label_ids, counts.rows.weights, len(counts.labels))
    total_weight = label_weights.sum() or 1
    return {
        counts.labels[label_id]: {
            "rows": int(counts.label_row_counts[label_id]),
            "distinct_names": int(counts.label_name_counts[label_id]),
            "share": float(label_weights[label_id] / total_weight),
        }
        for label_id in np.argsort(-label_weights, kind="stable")
    }


def audit_rows(rows: LabelledNames) -> Audit:
    """Check `rows` without modifying them. `cleaning.clean_rows` returns a repaired copy."""
    counts = NameCounts(rows)
    label_statistics = _compute_label_statistics(counts)
    findings = [
        _make_row_finding(
            counts,
            "label_in_name",
            counts.label_leak_mask,
            "with the label written in the name, which inflates scores (data leakage)",
        ),
        _check_label_spellings(counts),
        _make_row_finding(
            counts, "no_letters", counts.no_letters_mask, "with no letters in the name"
        ),
        _make_row_finding(
            counts,
            "too_long",
            counts.too_long_mask,
            f"with a name of more than {MAX_NAME_LENGTH} characters",
        ),
        _check_suspicious_repeats(counts),
        _check_duplicates(counts),
        _check_conflicting_labels(counts),
        *_check_class_balance(label_statistics),
        _make_row_finding(
            counts, "odd_characters", counts.unusual_character_mask, "with unusual characters"
        ),
        _make_row_finding(
            counts, "placeholders", counts.placeholder_mask, "with a possible placeholder"
        ),
        _make_row_finding(
            counts, "stray_edges", counts.untrimmed_mask, "with extra spaces or separators"
        ),
        *_check_length_outliers(counts),
    ]
    return Audit(
        source=rows.source,
        row_count=len(rows.names),
        distinct_name_count=len(np.unique(counts.pair_name_ids)),
        label_statistics=label_statistics,
        findings=[finding for finding in findings if finding.count],
    )
