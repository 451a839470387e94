"""Classify surnames into 18 languages with a plain RNN and an LSTM. A fifth is held out."""

from experiment import SMALL_LSTM, Experiment, create_parser, split_randomly

from kerasnames.datasets.sources import read_labelled


def main():
    arguments = create_parser(__doc__, "set:surnames18").parse_args()
    train_rows, test_rows = split_randomly(read_labelled(arguments.data), arguments.seed)
    experiment = Experiment(train_rows, test_rows, arguments, metrics=("accuracy", "top_2"))
    settings = SMALL_LSTM | {"units": 128, "epochs": 8}
    experiment.run_networks(
        {"plain RNN": settings | {"cell": "rnn", "learning_rate": 0.003}, "LSTM": settings}
    )


if __name__ == "__main__":
    main()
