from types import SimpleNamespace

import pytest

from kerasnames.jobs.runtime import RuntimeEstimator
from kerasnames.jobs.workers import Device
from kerasnames.models.settings import Settings

SETTINGS = Settings(epochs=10)


def create_estimator(data, device_count=1, max_models_per_batch=1):
    scheduler = SimpleNamespace(
        device=Device("CPU", 0),
        device_count=device_count,
        max_models_per_batch=max_models_per_batch,
    )
    return RuntimeEstimator(data.splits.examples, scheduler, startup_seconds=2)


@pytest.mark.parametrize(
    ("device_count", "max_models_per_batch", "round_count"),
    [(1, 1, 4), (2, 1, 2), (3, 1, 2), (1, 8, 1), (4, 1, 1)],
)
def test_estimate_fit_seconds_accounts_for_devices_and_model_batches(
    training_data, device_count, max_models_per_batch, round_count
):
    estimator = create_estimator(training_data, device_count, max_models_per_batch)
    estimator.record_network(SETTINGS, seconds_per_row=0.1)

    seconds = estimator.estimate_fit_seconds(SETTINGS, network_fits=[(1000, 4)])
    assert seconds == pytest.approx(round_count * 1002)


def test_estimate_epoch_seconds_scales_measurement_to_unmeasured_network(training_data):
    estimator = create_estimator(training_data)
    estimator.record_network(SETTINGS, seconds_per_row=0.1)

    assert estimator.estimate_epoch_seconds(Settings(layers=2), 1000) == pytest.approx(200)


def test_estimate_fit_seconds_charges_more_for_mixed_ngrams(training_data):
    estimator = create_estimator(training_data)
    estimator.record_linear_branches(SETTINGS, seconds_per_row=0.01)

    assert estimator.estimate_fit_seconds(SETTINGS, [], [1000]) == pytest.approx(10)
    assert estimator.estimate_fit_seconds(Settings(ngram_mix=True), [], [1000]) == pytest.approx(30)
