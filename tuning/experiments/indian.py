"""Classify full names as Indian or other: naive Bayes on words and subwords, and two LSTMs."""

from functools import partial
from itertools import cycle, islice

from experiment import SMALL_LSTM, Experiment, create_parser, sample_mask_per_label, split_randomly
from faker import Faker

from kerasnames.comparison.baselines import create_baselines
from kerasnames.comparison.tasks import tokenize_names
from kerasnames.datasets.labelled import from_groups, select_rows
from kerasnames.datasets.sources import read_labelled
from kerasnames.datasets.splits import ALL_NAMES
from kerasnames.text.folding import fold_case, transliterate_to_ascii

OTHER_LOCALES = ["en_US", "en_GB", "de_DE", "fr_FR", "es_ES", "it_IT", "pt_BR", "nl_NL", "tr_TR"]
SYNTHETIC_NAMES_PER_LABEL = 1000


def generate_names(locales, seed):
    """Return Faker's full names, from each of `locales` in rotation."""
    fakers = [Faker(locale) for locale in locales]
    for faker in fakers:
        faker.seed_instance(seed)
    rotation = islice(cycle(fakers), SYNTHETIC_NAMES_PER_LABEL)
    return [f"{faker.first_name()} {faker.last_name()}" for faker in rotation]


def build_binary_dataset(rows, seed):
    """Return equally many distinct Indian and other names. A name with both labels is dropped."""
    names_by_label = {
        "Indian": generate_names(["en_IN"], seed),
        "other": generate_names(OTHER_LOCALES, seed),
    }
    for name, label in zip(rows.names, rows.labels, strict=True):
        names_by_label["Indian" if label == "Indian" else "other"].append(name)
    indian, other = (
        {transliterate_to_ascii(fold_case(name)) for name in names}
        for names in names_by_label.values()
    )
    dataset = from_groups(
        {"Indian": sorted(indian - other), "other": sorted(other - indian)}, "indian"
    )
    keep_mask = sample_mask_per_label(dataset, dataset.labels.count("Indian"), seed)
    return select_rows(dataset, keep_mask.tolist())


def main():
    arguments = create_parser(__doc__, "set:nana-dev").parse_args()
    rows = build_binary_dataset(read_labelled(arguments.data), arguments.seed)
    train_rows, test_rows = split_randomly(rows, arguments.seed)
    experiment = Experiment(train_rows, test_rows, arguments)
    character_settings = SMALL_LSTM | {"epochs": 10}
    bpe_settings = character_settings | {"tokenizer": "bpe", "vocab_size": 1000}
    bpe_fold = experiment.data.get_fold(ALL_NAMES, experiment.data.resolve_settings(bpe_settings))
    baselines = create_baselines(partial(tokenize_names, bpe_fold.text))
    experiment.run_baselines(baseline for baseline in baselines if "word" in baseline.name)
    experiment.run_networks({"LSTM, characters": character_settings, "LSTM, BPE": bpe_settings})


if __name__ == "__main__":
    main()
