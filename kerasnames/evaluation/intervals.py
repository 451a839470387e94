"""95% confidence intervals from a seeded cluster bootstrap, whose clusters are the distinct names.

Every metric is a function of weighted sums, so all resamples take one matrix product. Two array
conventions apply throughout:

- `samples` [1 + RESAMPLE_COUNT, ...] has the observed value in row 0, and a resample in each other.
- An *estimate* is three numbers: a value, and the lower and upper bounds of its interval.
"""

import copy
from typing import Self

import numpy as np

Z_95 = 1.959964  # standard errors in half of a 95% interval
RESAMPLE_COUNT = 1000
# If there are more clusters, they are assigned at random to this many blocks. Blocks are
# independent, as clusters are, so resampling blocks estimates the same variance at a fixed cost.
MAX_BLOCK_COUNT = 2000
_MIN_VARIANCE = 1e-20  # a smaller variance is rounding error


class Bootstrap:
    """Resamples of rows with `weights`. Rows with an equal value in `groups` form a cluster.

    The methods take one value per row. `bins` assigns each row to one of `bin_count` bins, such
    as its label; by default all rows are in one bin.
    """

    def __init__(self, weights: np.ndarray, groups: np.ndarray | None = None) -> None:
        rng = np.random.default_rng(0)
        cluster_ids = np.arange(len(weights))
        if groups is not None:
            cluster_ids = np.unique(groups, return_inverse=True)[1]
        cluster_count = int(cluster_ids.max()) + 1
        block_count = min(cluster_count, MAX_BLOCK_COUNT)
        self._weights = weights
        self._block_ids = rng.permutation(cluster_count)[cluster_ids] % block_count
        resamples = rng.integers(block_count, size=(RESAMPLE_COUNT, block_count))
        draw_counts = [np.bincount(resample, minlength=block_count) for resample in resamples]
        # [1 + RESAMPLE_COUNT, blocks]: how often each sample contains each block.
        self._draw_counts = np.stack([np.ones(block_count), *draw_counts])

    def append_rows(self, row_mask: np.ndarray) -> Self:
        """Return the same resamples for the rows followed by a copy of those in `row_mask`."""
        extended = copy.copy(self)
        extended._weights = np.concatenate([self._weights, self._weights[row_mask]])
        extended._block_ids = np.concatenate([self._block_ids, self._block_ids[row_mask]])
        return extended

    def resample_sums(
        self, values: np.ndarray, bins: np.ndarray | int = 0, bin_count: int = 1
    ) -> np.ndarray:
        """Return samples [1 + RESAMPLE_COUNT, bin_count] of the weighted sum of `values`."""
        return self._draw_counts @ self._sum_by_block(values, bins, bin_count)

    def estimate_proportion(
        self,
        is_success: np.ndarray,
        is_included: np.ndarray,
        bins: np.ndarray | int = 0,
        bin_count: int = 1,
    ) -> np.ndarray:
        """Return estimates [bin_count, 3] of the success rate among the included rows.

        The intervals are Wilson's, for the sample size that the bootstrap variance implies. If that
        variance is 0, as when every row is a success, Kish's effective sample size replaces it.
        A bin without included rows is NaN.
        """
        block_totals = self._sum_by_block(is_included, bins, bin_count)
        success_sums = self.resample_sums(is_success & is_included, bins, bin_count)
        samples = divide_or_nan(success_sums, self._draw_counts @ block_totals)
        proportion, variance = samples[0].clip(0, 1), _compute_variance(samples)
        implied_size = divide_or_nan(proportion * (1 - proportion), variance)
        kish_size = divide_or_nan(block_totals.sum(axis=0) ** 2, (block_totals**2).sum(axis=0))
        sample_size = np.where(variance > _MIN_VARIANCE, implied_size, kish_size)
        return _compute_wilson_interval(proportion, sample_size)

    def _sum_by_block(
        self, values: np.ndarray, bins: np.ndarray | int, bin_count: int
    ) -> np.ndarray:
        """Return the weighted sums [blocks, bin_count] of `values`."""
        block_count = self._draw_counts.shape[1]
        cell_ids = self._block_ids * bin_count + bins
        sums = np.bincount(cell_ids, self._weights * values, block_count * bin_count)
        return sums.reshape(block_count, bin_count)


def divide_or_nan(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    """Return the quotient, with NaN and no warning where `denominator` is not positive."""
    return numerator / np.where(denominator > 0, denominator, np.nan)


def average_ignoring_nan(values: np.ndarray, axis: int) -> np.ndarray:
    """Return `np.nanmean(values, axis, keepdims=True)`, without its warning if all are NaN."""
    defined_counts = (~np.isnan(values)).sum(axis, keepdims=True)
    return divide_or_nan(np.nansum(values, axis, keepdims=True), defined_counts)


def compute_normal_interval(
    samples: np.ndarray, min_value: float = 0.0, max_value: float = 1.0
) -> np.ndarray:
    """Return estimates [columns, 3]: each observed value ± 1.96 bootstrap standard errors."""
    value, margin = samples[0], Z_95 * np.sqrt(_compute_variance(samples))
    return np.stack([value, value - margin, value + margin], -1).clip(min_value, max_value)


def estimate_macro_average(samples: np.ndarray, class_estimates: np.ndarray) -> np.ndarray:
    """Return the estimate of a mean over classes, from its `samples` and `class_estimates`.

    A small class that is always or never correct has no bootstrap variance. The interval is
    therefore widened to at least the classes' margins, combined as independent errors.
    """
    value, low, high = compute_normal_interval(samples)[0]
    class_estimates = class_estimates[~np.isnan(class_estimates[:, 0])]
    if not len(class_estimates):
        return np.full(3, np.nan)
    class_margins = class_estimates[:, 1:] - class_estimates[:, :1]
    lower_margin, upper_margin = np.linalg.norm(class_margins, axis=0) / len(class_estimates)
    low, high = min(low, value - lower_margin), max(high, value + upper_margin)
    return np.array([value, low, high]).clip(0, 1)


def estimate_absolute_sum(samples: np.ndarray) -> np.ndarray:
    """Return the estimate of the sum of the columns' absolute values, as the ECE needs.

    Sampling noise biases that sum upward, so the lower bound subtracts the noise's 95th percentile.
    """
    value, _, high = compute_normal_interval(np.abs(samples).sum(axis=1, keepdims=True))[0]
    noise = np.nanquantile(np.abs(samples[1:] - samples[0]).sum(axis=1), 0.95)
    return np.array([value, max(value - noise, 0), high])


def _compute_wilson_interval(proportion: np.ndarray, sample_size: np.ndarray) -> np.ndarray:
    """Return estimates [proportions, 3], with the score interval of Wilson (1927)."""
    correction = divide_or_nan(np.asarray(Z_95**2), sample_size)
    centre = (proportion + correction / 2) / (1 + correction)
    squared_margin = proportion * (1 - proportion) * correction + correction**2 / 4
    margin = np.sqrt(squared_margin) / (1 + correction)
    low, high = (centre - margin).clip(0, proportion), (centre + margin).clip(proportion, 1)
    return np.stack([proportion, low, high], -1)


def _compute_variance(samples: np.ndarray) -> np.ndarray:
    resamples = samples[1:]
    deviations = resamples - average_ignoring_nan(resamples, 0)
    return average_ignoring_nan(deviations**2, 0)[0]
