"""Classify given names and words with the classic small LSTM, untuned and after a search."""

from pathlib import Path

from experiment import SMALL_LSTM, Experiment, create_parser, split_randomly

from kerasnames.datasets.sources import read_labelled

SPACES_DIRECTORY = Path(__file__).parent.parent
UNTUNED_SETTINGS = SMALL_LSTM | {
    "optimizer": "adam",
    "learning_rate": 0.001,
    "schedule": "constant",
    "batch_size": 32,
    "epochs": 18,
}


def main(description, default_data):
    parser = create_parser(description, default_data)
    search = parser.add_mutually_exclusive_group()
    search.add_argument("--trials", type=int, help="also run this many trials of classic.toml")
    search.add_argument("--grid", action="store_true", help="also run the grid's 1,728 fits")
    parser.add_argument("--out", help="the search's output directory, from which it can resume")
    arguments = parser.parse_args()
    train_rows, test_rows = split_randomly(read_labelled(arguments.data), arguments.seed)
    experiment = Experiment(train_rows, test_rows, arguments)
    experiment.run_networks(
        {"LSTM, untuned": UNTUNED_SETTINGS, "LSTM and n-grams": SMALL_LSTM | {"ngrams": True}}
    )
    if arguments.grid:
        space = SPACES_DIRECTORY / "classic-grid.toml"
        experiment.run_search(
            "LSTM, whole grid", arguments.out, space=space, strategy="grid", folds=3
        )
    elif arguments.trials:
        space = SPACES_DIRECTORY / "classic.toml"
        experiment.run_search("LSTM, tuned", arguments.out, space=space, trials=arguments.trials)


if __name__ == "__main__":
    main(__doc__, "set:name-or-word")
