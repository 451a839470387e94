"""Write tasks from the public datasets. A task is a directory with train.csv and test.csv.

python benchmarks/tasks.py DIRECTORY [--seed 0]
"""

import argparse
from pathlib import Path

import pandas as pd

from kerasnames.datasets.sources import read_dataset

_ROWS_PER_TEST_ROW = 5


def read_dataframe(dataset_name):
    rows = read_dataset(dataset_name)
    return pd.DataFrame({"name": rows.names, "label": rows.labels})


def read_distinct_names(*dataset_names):
    """Return the distinct names, shuffled because the datasets are sorted by label."""
    names = pd.concat([read_dataframe(dataset_name)["name"] for dataset_name in dataset_names])
    return names.drop_duplicates().sample(frac=1, random_state=0).tolist()


def select_top_labels(rows, label_count):
    """Return the `rows` that have one of the `label_count` most frequent labels."""
    top_labels = rows["label"].value_counts().index[:label_count]
    return rows[rows["label"].isin(top_labels)]


TASK_READERS = {
    "surnames18": lambda: read_dataframe("surnames18"),
    "name-or-word": lambda: read_dataframe("name-or-word"),
    "first-names": lambda: read_dataframe("first-names"),
    "nana20": lambda: select_top_labels(read_dataframe("nana-dev"), 20).sample(
        25_000, random_state=0
    ),
}


def write_tasks(directory, seed):
    """Hold out a random fifth of each task's rows. A repeated name can be in both files."""
    for task_name, read_rows in TASK_READERS.items():
        rows = read_rows().sample(frac=1, random_state=seed)
        test_count = len(rows) // _ROWS_PER_TEST_ROW
        task_directory = directory / task_name
        task_directory.mkdir(parents=True, exist_ok=True)
        rows[:test_count].to_csv(task_directory / "test.csv", index=False)
        rows[test_count:].to_csv(task_directory / "train.csv", index=False)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    write_tasks(**vars(parser.parse_args()))
