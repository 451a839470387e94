"""Compute the counts and row masks that the audit and the cleaning step share."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable
from functools import cached_property
from itertools import compress

import numpy as np

from kerasnames.datasets.labelled import LabelledNames
from kerasnames.datasets.labels import normalize_label
from kerasnames.text.deduplication import compute_group_ids
from kerasnames.text.folding import OK, TOO_LONG, check_names, fold_case
from kerasnames.text.ragged import deduplicate_texts

_NAME_PUNCTUATION = " '’‘ʼ-‐–.,·・\u200c\u200d"
_TRIMMED_CHARACTERS = " ,;:|"
_PLACEHOLDERS = {"unknown", "unnamed", "anonymous", "n a", "not named", "notnamed", "no name"}
_PLACEHOLDERS |= {"noname", "baby", "infant", "babyboy", "babygirl", "tbd", "xxx"}
# UTF-8 that was decoded as Windows-1252: "PeÃ±a".
_MOJIBAKE = re.compile("[ÃÂÄÅÐÑ][\x80-\xbf€‚ƒ„…†‡ˆ‰‹“”•—˜™›]|â€")
# A symbol is normal for a dataset if it is in at least 20 rows, and in at least 1 row of 20.
_MIN_COMMON_SYMBOL_ROW_COUNT = 20
_MAX_ROWS_PER_COMMON_SYMBOL = 20
# The fraction of a label's rows that must contain the label to count as leakage. It is higher for
# labels of one or two characters, which also occur as initials ("M").
_MIN_LEAK_FRACTION, _MIN_SHORT_LABEL_LEAK_FRACTION = 0.02, 0.5
_MIN_SUSPICIOUS_ROW_COUNT = 8
_MAX_SUSPICIOUS_PAIR_COUNT = 5  # per label; a larger group is just the label's frequent names
_MIN_GAP_RATIO = 3  # between the row counts of a suspicious pair and the next most frequent pair
_MAX_INFREQUENT_ROW_COUNT = 3


def _pad_words(folded_text: str) -> str:
    """Surround every word with spaces, so that a substring test matches complete words only."""
    return f" {folded_text.replace('-', ' ')} "


def trim_name(name: str) -> str:
    """Collapse whitespace, and strip separators from both ends: " Doe,  Jo," gives "Doe, Jo"."""
    return " ".join(name.split()).strip(_TRIMMED_CHARACTERS)


class NameCounts:
    """Ids, counts and masks for `rows`.

    A spelling is a case-folded name. Spellings that `compute_group_ids` groups together share a
    name id. A pair is a distinct (name id, label id) among the usable rows. Each `*_mask` is a
    boolean array with one element per row, and each `pair_*` array has one element per pair.
    """

    def __init__(self, rows: LabelledNames) -> None:
        self.rows = rows
        self.labels, self.label_ids = deduplicate_texts(rows.labels)
        folded_rows, statuses = check_names(rows.names)
        self._spellings, self.spelling_ids = deduplicate_texts(folded_rows)
        spelling_name_ids = compute_group_ids(self._spellings)
        self.name_ids = spelling_name_ids[self.spelling_ids]  # [rows]
        _, first_spelling_ids = np.unique(spelling_name_ids, return_index=True)
        self._folded_names = [self._spellings[index] for index in first_spelling_ids]  # by name id
        name_count = len(self._folded_names)
        self.name_lengths = np.fromiter(map(len, self._folded_names), np.int64, name_count)

        self.usable_mask = statuses == OK
        self.too_long_mask = statuses == TOO_LONG
        self.no_letters_mask = ~(self.usable_mask | self.too_long_mask)

        usable_indices = np.flatnonzero(self.usable_mask)
        pair_keys = (self.name_ids * len(self.labels) + self.label_ids)[usable_indices]
        _, first_indices, self.pair_row_counts = np.unique(
            pair_keys, return_index=True, return_counts=True
        )
        self.pair_first_row_indices = usable_indices[first_indices]
        self.pair_name_ids = self.name_ids[self.pair_first_row_indices]
        self.pair_label_ids = self.label_ids[self.pair_first_row_indices]
        self.label_row_counts = np.bincount(self.label_ids, minlength=len(self.labels))
        self.label_name_counts = np.bincount(self.pair_label_ids, minlength=len(self.labels))

    def _make_mask(self, row_flags: list[bool]) -> np.ndarray:
        """Return `row_flags` as an array, with False for every unusable row."""
        return np.array(row_flags, dtype=bool) & self.usable_mask

    def group_label_spellings(
        self, normalize: Callable[[str], str] = normalize_label
    ) -> list[list[str]]:
        """Return each group of two or more labels that are equal after `normalize`.

        A group is sorted by descending row count.
        """
        groups = defaultdict(list)
        for label_id in np.argsort(-self.label_row_counts, kind="stable"):
            label = self.labels[label_id]
            groups[normalize(label)].append(label)
        return [group for group in groups.values() if len(group) > 1]

    @cached_property
    def label_leak_mask(self) -> np.ndarray:
        """Rows whose name contains the label (`Rossi (Italian)`), if frequent within that label."""
        labels = [_pad_words(fold_case(label)) for label in self.labels]
        spellings = list(map(_pad_words, self._spellings))
        row_ids = zip(self.spelling_ids.tolist(), self.label_ids.tolist(), strict=True)
        contains_label = self._make_mask(
            [
                labels[label_id] in spellings[spelling_id]
                and labels[label_id] != spellings[spelling_id]
                for spelling_id, label_id in row_ids
            ]
        )
        fractions = np.bincount(self.label_ids, contains_label, len(labels)) / self.label_row_counts
        min_fractions = [
            _MIN_LEAK_FRACTION if len(label.strip()) > 2 else _MIN_SHORT_LABEL_LEAK_FRACTION
            for label in labels
        ]
        return contains_label & (fractions >= min_fractions)[self.label_ids]

    @cached_property
    def untrimmed_mask(self) -> np.ndarray:
        """Rows whose name `trim_name` would change."""
        return self._make_mask([trim_name(name) != name for name in self.rows.names])

    @cached_property
    def unusual_character_mask(self) -> np.ndarray:
        """Rows whose name contains mojibake, or a digit or symbol that is rare in the dataset."""
        names = self.rows.names
        symbols = {
            character
            for character in set("".join(names))
            # The Unicode categories L, M and Z are letters, combining marks and spaces.
            if unicodedata.category(character)[0] not in "LMZ"
            and character not in _NAME_PUNCTUATION
        }
        symbol_flags = [not symbols.isdisjoint(name) for name in names]
        row_counts = Counter(
            symbol for name in compress(names, symbol_flags) for symbol in symbols & set(name)
        )
        threshold = max(_MIN_COMMON_SYMBOL_ROW_COUNT, len(names) / _MAX_ROWS_PER_COMMON_SYMBOL)
        rare_symbols = {symbol for symbol, count in row_counts.items() if count < threshold}
        return self._make_mask(
            [
                (has_symbol and not rare_symbols.isdisjoint(name))
                or (not name.isascii() and bool(_MOJIBAKE.search(name)))
                for name, has_symbol in zip(names, symbol_flags, strict=True)
            ]
        )

    @cached_property
    def placeholder_mask(self) -> np.ndarray:
        """Rows whose name is a placeholder such as `Unknown` or `N/A`."""
        name_flags = [name in _PLACEHOLDERS for name in self._folded_names]
        return np.array(name_flags, dtype=bool)[self.name_ids]

    @cached_property
    def suspicious_pair_ids(self) -> list[int]:
        """Pairs with far more rows than the rest of their label, such as scraped link texts."""
        suspicious_ids: list[int] = []
        is_frequent = self.pair_row_counts >= _MIN_SUSPICIOUS_ROW_COUNT
        for label_id in np.unique(self.pair_label_ids[is_frequent]):
            pair_ids = np.flatnonzero(self.pair_label_ids == label_id)
            order = np.argsort(-self.pair_row_counts[pair_ids], kind="stable")
            top_ids = pair_ids[order[: _MAX_SUSPICIOUS_PAIR_COUNT + 1]]
            # Compare each pair with the next. All pairs above the last large gap are suspicious.
            row_counts = self.pair_row_counts[top_ids[:-1]]
            next_row_counts = self.pair_row_counts[top_ids[1:]]
            has_large_ratio = row_counts >= _MIN_GAP_RATIO * next_row_counts
            precedes_gap = has_large_ratio | (next_row_counts <= _MAX_INFREQUENT_ROW_COUNT)
            gap_indices = np.flatnonzero(is_frequent[top_ids[:-1]] & precedes_gap)
            if len(gap_indices):
                suspicious_ids += top_ids[: gap_indices[-1] + 1].tolist()
        return suspicious_ids

    @cached_property
    def boilerplate_mask(self) -> np.ndarray:
        """Rows of suspicious pairs that are too long to be names, such as `Back To Top`.

        Their word count exceeds the 99th percentile of the label's other names by more than 1.
        """
        row_mask = np.zeros(len(self.rows.names), dtype=bool)
        space_counts = np.array([name.count(" ") for name in self._folded_names])
        for pair_id in self.suspicious_pair_ids:
            name_id, label_id = self.pair_name_ids[pair_id], self.pair_label_ids[pair_id]
            is_other_pair = (self.pair_label_ids == label_id) & (self.pair_name_ids != name_id)
            other_space_counts = space_counts[self.pair_name_ids[is_other_pair]]
            if space_counts[name_id] > np.quantile(other_space_counts, 0.99) + 1:
                row_mask |= (self.name_ids == name_id) & (self.label_ids == label_id)
        return row_mask
