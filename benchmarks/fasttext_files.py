"""The fastText baseline, from file to file, as a fastText user would write it.

    python benchmarks/fasttext_files.py train|predict DIRECTORY

`train` reads train.csv and writes fasttext.bin. `predict` reads test.csv and writes fasttext.csv.
"""

import csv
import os
import sys
from pathlib import Path

import fasttext

LARGE_ROW_COUNT = 100_000  # a larger dataset needs fewer epochs


def read_rows(path):
    with path.open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def train(directory):
    rows, text_path = read_rows(directory / "train.csv"), directory / "fasttext.txt"
    lines = (f"__label__{row['label'].replace(' ', '_')} {row['name'].lower()}\n" for row in rows)
    text_path.write_text("".join(lines), encoding="utf-8")
    epoch_count = 5 if len(rows) > LARGE_ROW_COUNT else 20
    settings = {"minn": 2, "maxn": 5, "lr": 0.5, "dim": 32, "epoch": epoch_count}
    model = fasttext.train_supervised(str(text_path), thread=os.cpu_count(), verbose=0, **settings)
    model.save_model(str(directory / "fasttext.bin"))


def predict(directory):
    rows = read_rows(directory / "test.csv")
    model = fasttext.load_model(str(directory / "fasttext.bin"))
    top_labels, top_probabilities = model.predict([row["name"].lower() for row in rows])
    with (directory / "fasttext.csv").open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow([*rows[0], "prediction", "probability"])
        for row, labels, probabilities in zip(rows, top_labels, top_probabilities, strict=True):
            prediction = labels[0].removeprefix("__label__").replace("_", " ")
            writer.writerow([*row.values(), prediction, probabilities[0]])


if __name__ == "__main__":
    command = {"train": train, "predict": predict}[sys.argv[1]]
    command(Path(sys.argv[2]))
