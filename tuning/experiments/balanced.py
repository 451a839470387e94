"""Compare n-gram naive Bayes and an LSTM, with and without `balance`, on 30 surnames per label."""

from collections import Counter, defaultdict

from experiment import SMALL_LSTM, Experiment, create_parser, sample_mask_per_label, split_by_mask

from kerasnames.comparison.baselines import create_baselines
from kerasnames.datasets.examples import Examples
from kerasnames.datasets.labelled import from_groups
from kerasnames.datasets.sources import read_labelled

TEST_NAMES_PER_LABEL = 30
MIN_NAMES_PER_LABEL = 50


def select_unambiguous_names(rows):
    """Keep one row for each name that has a single label, and drop labels with too few names."""
    examples = Examples.from_rows(rows)
    group_and_target_pairs = zip(examples.group_ids, examples.targets, strict=True)
    name_by_pair = dict(zip(group_and_target_pairs, examples.names, strict=True))
    label_counts = Counter(group for group, _ in name_by_pair)
    names_by_label = defaultdict(list)
    for (group, target), name in name_by_pair.items():
        if label_counts[group] == 1:
            names_by_label[examples.labels[target]].append(name)
    large_labels = {
        label: names for label, names in names_by_label.items() if len(names) >= MIN_NAMES_PER_LABEL
    }
    return from_groups(large_labels, "balanced")


def create_naive_bayes(balance):
    model = next(model for model in create_baselines(balance=balance) if "3-grams" in model.name)
    if balance:
        model.name += ", balanced"
    return model


def main():
    arguments = create_parser(__doc__, "set:surnames18").parse_args()
    rows = select_unambiguous_names(read_labelled(arguments.data))
    test_mask = sample_mask_per_label(rows, TEST_NAMES_PER_LABEL, arguments.seed)
    train_rows, test_rows = split_by_mask(rows, test_mask)
    experiment = Experiment(train_rows, test_rows, arguments)
    experiment.run_baselines([create_naive_bayes(balance=False), create_naive_bayes(balance=True)])
    settings = SMALL_LSTM | {"units": 64, "pooling": "max", "epochs": 10}
    experiment.run_networks(
        {
            "LSTM": settings,
            "LSTM, balanced": settings | {"balance": True},
            "LSTM and n-grams, balanced": settings | {"balance": True, "ngrams": True},
        }
    )


if __name__ == "__main__":
    main()
