"""Estimate label prevalences, overall or by group, for any number of names in bounded memory.

The names go into a temporary SQLite database, which spills to disk. One query then returns them
sorted by group and deduplicated. Each group is split into *partitions* that fit in memory; the
partitions are predicted and fitted separately, and their fits are combined.
"""

import sqlite3
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from itertools import groupby, islice, repeat
from operator import attrgetter, itemgetter
from typing import Any, NamedTuple
from zlib import crc32

import numpy as np

from kerasnames.bundle.model import Model
from kerasnames.errors import InputError
from kerasnames.evaluation.prevalence.groups import YearConverter, format_group, get_sort_key
from kerasnames.evaluation.prevalence.mixture import (
    MixtureFit,
    combine_fits,
    compute_intervals,
    fit_mixture,
)
from kerasnames.formatting import format_list
from kerasnames.text.folding import OK

MAX_GROUP_COUNT = 10_000
RESULT_HEADERS = ("label", "share", "low", "high", "answered", "rows")
_MAX_NAMES_PER_PARTITION = 100_000
_MAX_PROBABILITIES_PER_PARTITION = 1 << 23  # names × labels
_MIN_NAMES_PER_PREDICT_CALL = 2048
_INSTRUCTIONS_PER_SIGNAL_CHECK = 1_000_000  # of SQLite's virtual machine
# A warning about uneven coverage needs groups of this size, and this difference in coverage.
_MIN_COMPARED_ROW_COUNT, _MIN_COVERAGE_GAP = 10, 0.1
_ENCODING_ERRORS = "surrogatepass"  # a Python string need not be valid Unicode

# Maps names to their probabilities [names, classes] and statuses [names].
PredictFunction = Callable[[Sequence[str]], tuple[np.ndarray, np.ndarray]]
Group = tuple[Any, ...]  # one value for each `by` column
# A distinct name of a group: the group's rank, the name in UTF-8, and its `_Partition.totals`.
_NameRecord = tuple[int, bytes, int, float, float]


class Batch(NamedTuple):
    names: Sequence[str]
    group_columns: Sequence[Sequence[Any]] = ()  # [by columns, names]
    weights: Sequence[float] | None = None


class PrevalenceEstimate(NamedTuple):
    """One group's labels by descending prevalence, among the rows that have a prediction.

    The arrays are NaN if no row has one. If all weights are integers, the two counts treat a row
    of weight n as n rows.
    """

    group: Group
    labels: list[str]
    prevalences: np.ndarray
    low: np.ndarray  # the bounds of the 95% intervals
    high: np.ndarray
    predicted_row_count: int
    row_count: int


class _Partition(NamedTuple):
    """Distinct names of one group, with the model's predictions."""

    group_rank: int
    totals: np.ndarray  # [names, 3]: row count, sum of weights, sum of squared weights
    probabilities: np.ndarray  # [names, classes]
    has_prediction: np.ndarray  # [names]


def estimate_prevalences(
    model: Model,
    predict: PredictFunction,
    batches: Iterable[Batch],
    on_progress: Callable[[int, float], None] = lambda row_count, completed_fraction: None,
    *,
    yearly: bool = False,
    relabel: Any = None,
    population: bool = False,
    check_weights: Callable[[], bool] = lambda: True,
) -> Iterator[PrevalenceEstimate]:
    """Yield an estimate for each group in `batches`, sorted by group.

    `yearly`, `relabel` and `population` are as in `Predictor.shares`. `check_weights` is called
    after the last batch; if it returns False, every row gets the weight 1. Rows of weight 0 are
    excluded. `on_progress` receives each partition's row count and the completed fraction.
    """
    calibration = model.metadata.require_calibration("shares")
    training_prior, model_error = calibration.positive_prior, calibration.model_error
    labels, merge_matrix = list(model.classes), None
    if relabel is not None:
        from kerasnames.evaluation.prevalence.merging import build_merge_matrix

        labels, merge_matrix = build_merge_matrix(model, relabel)
        training_prior = training_prior @ merge_matrix
    max_partition_size = min(
        _MAX_NAMES_PER_PARTITION, _MAX_PROBABILITIES_PER_PARTITION // len(model.classes)
    )

    def fit_partition(partition: _Partition) -> MixtureFit:
        probabilities = partition.probabilities[partition.has_prediction]
        if merge_matrix is not None:
            probabilities = probabilities @ merge_matrix
        weight_sums = partition.totals[partition.has_prediction, 1]
        return fit_mixture(probabilities, weight_sums, training_prior)

    with _open_temporary_database() as database:
        groups = _insert_names(database, batches, yearly)
        if not check_weights():
            database.execute("UPDATE names SET weight = 1.0")
        total_row_count, has_integer_weights = database.execute(
            "SELECT SUM(count), MIN(weight = ROUND(weight)) FROM names WHERE weight > 0"
        ).fetchone()
        if not total_row_count:
            raise InputError("Every row has the weight 0. Check weights (--weight-column).")
        sorted_groups, records = _select_distinct_names(database, groups)
        record_partitions = (
            partition
            for _, group_records in groupby(records, itemgetter(0))
            for partition in _partition_records(group_records, max_partition_size)
        )
        partitions = _predict_partitions(record_partitions, predict)
        completed_row_count = 0
        for group_rank, group_partitions in groupby(partitions, attrgetter("group_rank")):
            fits, group_totals, predicted_totals = [], np.zeros(3), np.zeros(3)
            for partition in group_partitions:
                if partition.has_prediction.any():
                    fits.append(fit_partition(partition))
                group_totals += partition.totals.sum(0)
                predicted_totals += partition.totals[partition.has_prediction].sum(0)
                partition_row_count = int(partition.totals[:, 0].sum())
                completed_row_count += partition_row_count
                on_progress(partition_row_count, completed_row_count / total_row_count)
            row_count, _ = _count_rows(group_totals, has_integer_weights)
            predicted_count, sample_size = _count_rows(predicted_totals, has_integer_weights)
            summary = _summarise_fits(labels, fits, model_error, sample_size, population)
            yield PrevalenceEstimate(
                sorted_groups[group_rank], *summary, predicted_count, row_count
            )


def to_result_columns(
    estimates: Iterable[PrevalenceEstimate], min_prevalence: float = 0
) -> list[Any]:
    """Return the `by` columns and those of `RESULT_HEADERS`, with a row per group and label.

    Labels below `min_prevalence` are omitted, except for each group's most prevalent label.
    """
    rows = []
    for estimate in estimates:
        counts = estimate.predicted_row_count, estimate.row_count
        entries = zip(
            estimate.labels, estimate.prevalences, estimate.low, estimate.high, strict=True
        )
        for rank, (label, prevalence, low, high) in enumerate(entries):
            if rank == 0 or not min_prevalence or prevalence >= min_prevalence:
                rows.append((estimate.group, label, prevalence, low, high, *counts))
    groups, labels, *numeric_columns = zip(*rows, strict=True)
    group_columns = map(list, zip(*groups, strict=True))
    return [*group_columns, list(labels), *map(np.array, numeric_columns)]


def make_group_headers(by_headers: Iterable[str]) -> list[str]:
    """Prefix each of `by_headers` with "by_" until it differs from all other result headers."""
    headers: list[str] = []
    for header in by_headers:
        while header.casefold() in (*RESULT_HEADERS, *map(str.casefold, headers)):
            header = f"by_{header}"
        headers.append(header)
    return headers


def describe_uneven_coverage(estimates: Sequence[PrevalenceEstimate]) -> str:
    """Return a warning if the groups' coverage differs significantly, and otherwise "".

    Coverage is the fraction of a group's rows that have a prediction.
    """
    compared = [estimate for estimate in estimates if estimate.row_count >= _MIN_COMPARED_ROW_COUNT]
    if len(compared) < 2:
        return ""
    row_counts = np.array([estimate.row_count for estimate in compared], float)
    coverages = (
        np.array([estimate.predicted_row_count for estimate in compared], float) / row_counts
    )
    margins = 2 * np.sqrt(coverages * (1 - coverages) / row_counts)  # two standard errors
    low_index, high_index = (coverages + margins).argmin(), (coverages - margins).argmax()
    gap = coverages[high_index] - coverages[low_index]
    if gap < max(_MIN_COVERAGE_GAP, margins[high_index] + margins[low_index]):
        return ""
    low_text, high_text = (
        f"{coverages[index]:.0%} in {format_list([format_group(compared[index].group)])}"
        for index in (low_index, high_index)
    )
    return (
        f"The fraction of rows with a prediction differs between groups: {low_text}, and "
        f"{high_text}. If the names without a prediction have other labels than the rest, this "
        "biases the comparison of the groups' shares."
    )


@contextmanager
def _open_temporary_database() -> Iterator[sqlite3.Connection]:
    try:
        with closing(sqlite3.connect("")) as database:
            # Sorting is one long call into SQLite. A callback lets Python handle Ctrl-C during it.
            database.set_progress_handler(lambda: None, _INSTRUCTIONS_PER_SIGNAL_CHECK)
            yield database
    except sqlite3.OperationalError as error:
        if error.sqlite_errorcode == sqlite3.SQLITE_INTERRUPT:  # the progress handler raised
            raise KeyboardInterrupt from None
        raise InputError(
            f"Could not sort the names in a temporary file ({error}). "
            "Free some disk space, or set TMPDIR to another directory."
        ) from error


def _insert_names(
    database: sqlite3.Connection, batches: Iterable[Batch], yearly: bool
) -> list[Group]:
    """Fill the table `names`, and return the groups that its column `group_index` refers to."""
    database.execute("CREATE TABLE names (group_index, checksum, name, weight, count)")
    group_indices: dict[Group, int] = {}
    year_converter = YearConverter()
    for names, group_columns, weights in batches:
        if yearly:
            group_columns = year_converter.convert_columns(group_columns)
        groups = zip(*group_columns, strict=True) if group_columns else repeat((), len(names))
        entries = zip(groups, names, weights or repeat(1.0, len(names)), strict=True)
        rows = []
        for (group, name, weight), count in Counter(entries).items():
            group_index = group_indices.setdefault(group, len(group_indices))
            encoded_name = name.encode(errors=_ENCODING_ERRORS)
            rows.append((group_index, crc32(encoded_name), encoded_name, weight, count))
        database.executemany("INSERT INTO names VALUES (?, ?, ?, ?, ?)", rows)
        if len(group_indices) > MAX_GROUP_COUNT:
            raise InputError(
                f"by (--by) has more than the limit of {MAX_GROUP_COUNT:,} distinct values. "
                "Choose a column with fewer, or group dates by year with yearly (--yearly)."
            )
    if not group_indices:
        raise InputError("There are no names to estimate shares from.")
    return list(group_indices)


def _select_distinct_names(
    database: sqlite3.Connection, groups: list[Group]
) -> tuple[list[Group], Iterator[_NameRecord]]:
    """Return the sorted `groups`, and their names' records, whose ranks index that list."""
    sort_keys = [list(map(get_sort_key, group)) for group in groups]
    sorted_indices = sorted(range(len(groups)), key=sort_keys.__getitem__)
    group_ranks = np.argsort(sorted_indices).tolist()
    database.create_function("get_group_rank", 1, group_ranks.__getitem__)
    # Sorting by checksum shuffles the names, so each partition of a group is a random sample.
    records = database.execute(
        "SELECT get_group_rank(group_index) AS group_rank, name, "
        "SUM(count), SUM(count * weight), SUM(count * weight * weight) "
        "FROM names WHERE weight > 0 "
        "GROUP BY group_rank, checksum, name ORDER BY group_rank, checksum, name"
    )
    return [groups[index] for index in sorted_indices], records


def _partition_records(
    records: Iterator[_NameRecord], max_size: int
) -> Iterator[list[_NameRecord]]:
    """Yield lists of at most `max_size` records.

    The last two lists are of equal size, because a small remainder would give a noisy fit.
    """
    buffer = list(islice(records, 2 * max_size))
    while len(buffer) == 2 * max_size:
        yield buffer[:max_size]
        buffer = buffer[max_size:] + list(islice(records, max_size))
    yield from [buffer] if len(buffer) <= max_size else [buffer[::2], buffer[1::2]]


def _predict_partitions(
    record_partitions: Iterator[list[_NameRecord]], predict: PredictFunction
) -> Iterator[_Partition]:
    """Yield each partition with its predictions. Small partitions share a call of `predict`."""
    while True:
        pending = []
        names: list[str] = []
        for records in record_partitions:
            pending.append((records, slice(len(names), len(names) + len(records))))
            names += [name.decode(errors=_ENCODING_ERRORS) for _, name, *_ in records]
            if len(names) >= _MIN_NAMES_PER_PREDICT_CALL:
                break
        if not pending:
            return
        probabilities, statuses = predict(names)
        for records, rows in pending:
            group_rank, totals = records[0][0], np.array([record[2:] for record in records], float)
            yield _Partition(group_rank, totals, probabilities[rows], statuses[rows] == OK)


def _count_rows(totals: np.ndarray, has_integer_weights: bool) -> tuple[int, float]:
    """Return the row count to report, and the sample size for the binomial variance.

    Integer weights are frequencies, so both are their sum. Other weights have an arbitrary scale,
    and give Kish's effective sample size.
    """
    row_count, weight_sum, squared_weight_sum = totals.tolist()
    if has_integer_weights:
        return int(weight_sum), weight_sum
    return int(row_count), weight_sum**2 / squared_weight_sum if squared_weight_sum else 1.0


def _summarise_fits(
    labels: Sequence[str],
    fits: list[MixtureFit],
    model_error: float,
    sample_size: float,
    population: bool,
) -> tuple[list[str], np.ndarray, np.ndarray, np.ndarray]:
    """Return the labels, prevalences and bounds, with 0 <= low <= prevalence <= high <= 1."""
    if not fits:
        undefined = np.full(len(labels), np.nan)
        return list(labels), undefined, undefined, undefined
    fit = combine_fits(fits)._replace(sample_size=sample_size)
    low, high = compute_intervals(fit, model_error, population)
    # Normalise again, because a sum of float32 values can exceed 1.
    prevalences = (fit.prevalences / fit.prevalences.sum()).clip(low, high)
    order = np.argsort(-prevalences, kind="stable")
    return [labels[index] for index in order], prevalences[order], low[order], high[order]
