from kerasnames.models.settings import Settings
from kerasnames.tuning.trial import Trial, rank_trials


def create_trial(trial_id, loss, score=0.8, is_fully_trained=True):
    return Trial(
        trial_id, {}, Settings(), 0, "completed", score, loss, is_fully_trained=is_fully_trained
    )


def test_rank_trials_orders_fully_trained_first_then_by_log_loss():
    trials = [
        create_trial("accurate", 0.5, score=0.9),
        create_trial("calibrated", 0.4),
        create_trial("partial", 0.3, is_fully_trained=False),
    ]

    assert [trial.trial_id for trial in rank_trials(trials)] == [
        "calibrated",
        "accurate",
        "partial",
    ]


def test_trial_round_trips_under_keys_of_job_format_1():
    trial = create_trial("0001", 0.4)

    assert " ".join(trial.to_json()) == (
        "trial values settings origin status score loss epochs_run is_whole finished_at elapsed "
        "seconds_per_row history error"
    )
    assert Trial.from_json(trial.to_json()) == trial
