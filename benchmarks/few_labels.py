"""Accuracy by the number of labelled names, beside frozen multilingual BERT, an SVM and fastText.

    python benchmarks/few_labels.py DIRECTORY [--sizes 500 2000 14000] [--tasks ...] [--methods ...]

The five tasks come from sources that the encoder's corpus excludes, and are read from
KERASNAMES_DATA. Each has 2,000 test names, and 2,000 development names that are never scored here.
A task with too few names for a size trains on all that remain. The peers get their best settings
on the test names. BERT needs torch and transformers; fastText needs fasttext-wheel.

Each result is kept in DIRECTORY, so a run can be resumed, or split among environments.
`--plot FILE.svg` draws the mean over the tasks.
"""

import argparse
import json
import os
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

TEST_SIZE = DEVELOPMENT_SIZE = 2000
TASKS = ("footballers", "india", "surnames", "first_names", "nana")
BERT = "google-bert/bert-base-multilingual-cased"
BERT_LAYERS, BERT_BATCH_SIZE = (4, 8, 12), 128


def write_tasks(directory):
    """Write each task as shuffled rows of distinct names: test, development, then training."""
    from kerasnames.datasets.public import read_public_dataset
    from kerasnames.text.folding import check_names, transliterate_to_ascii

    def read_dataset(name):
        rows = read_public_dataset(name)
        return pd.DataFrame({"name": rows.names, "label": rows.labels})

    def read_table(name):
        path = Path(os.environ["KERASNAMES_DATA"], "more", f"{name}.csv.gz")
        table = pd.read_csv(path, keep_default_na=False, usecols=[0, 1])
        return table.set_axis(["name", "label"], axis=1)

    def keep_largest_labels(rows, label_count):
        return rows[rows["label"].isin(rows["label"].value_counts().index[:label_count])]

    candidates = read_table("india/candidates").drop_duplicates("name")
    women, men = (candidates[candidates["label"] == sex] for sex in ("female", "male"))
    nana = pd.concat([read_dataset("nana-dev"), read_dataset("nana-test")])
    tasks = {
        "footballers": keep_largest_labels(read_table("footballers/players"), 40),
        "india": pd.concat([women, men.sample(2 * len(women), random_state=0)]),
        "surnames": read_dataset("surnames18"),
        "first_names": read_dataset("first-names"),
        "nana": keep_largest_labels(nana, 20).sample(25_000, random_state=0),
    }
    for task, rows in tasks.items():
        folded_names = check_names(rows["name"].tolist())[0]
        rows = rows.assign(
            key=[" ".join(sorted(transliterate_to_ascii(name).split())) for name in folded_names]
        )
        rows = rows[rows["key"] != ""].sample(frac=1, random_state=0).drop_duplicates("key")
        rows[["name", "label"]].to_csv(directory / f"{task}.csv", index=False)


def score_kerasnames(train, test, directory, **settings):
    import kerasnames

    with tempfile.TemporaryDirectory() as output_directory:
        predictor = kerasnames.train(train, out=output_directory, **settings).predictor
    return np.mean(predictor.predict(test["name"]) == test["label"])


def score_without_pretraining(train, test, directory):
    return score_kerasnames(train, test, directory, pretrained=False)


def score_svm(train, test, directory):
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.svm import LinearSVC

    vectorizer = TfidfVectorizer(analyzer="char_wb", ngram_range=(1, 5), sublinear_tf=True)
    features = vectorizer.fit_transform(train["name"])
    models = (LinearSVC(C=penalty).fit(features, train["label"]) for penalty in (0.3, 1, 3))
    return max(model.score(vectorizer.transform(test["name"]), test["label"]) for model in models)


def score_fasttext(train, test, directory):
    import fasttext

    paths = {}
    for split, rows in (("train", train), ("test", test)):
        lines = "__label__" + rows["label"].str.replace(" ", "_") + " " + rows["name"].str.lower()
        paths[split] = directory / f"fasttext_{split}.txt"
        paths[split].write_text("\n".join(lines) + "\n", "utf-8")
    options = {"minn": 2, "maxn": 5, "lr": 0.5, "dim": 32, "thread": 1, "verbose": 0}
    models = (
        fasttext.train_supervised(str(paths["train"]), epoch=epoch_count, **options)
        for epoch_count in (5, 15, 50)
    )
    results = (model.test(str(paths["test"])) for model in models)
    return max(row_count * precision / len(test) for row_count, precision, _ in results)


def encode_with_bert(names):
    """Return mean-pooled hidden states [layers, names, 768]."""
    import torch
    from transformers import AutoModel, AutoTokenizer

    source = os.environ.get("BERT_DIRECTORY", BERT)
    tokenizer, model = AutoTokenizer.from_pretrained(source), AutoModel.from_pretrained(source)
    order = np.argsort(list(map(len, tokenizer(names)["input_ids"])))  # minimises padding
    features, start_time = (
        np.empty((len(BERT_LAYERS), len(names), 768), np.float32),
        time.monotonic(),
    )
    for start in range(0, len(names), BERT_BATCH_SIZE):
        indices = order[start : start + BERT_BATCH_SIZE]
        batch = tokenizer([names[index] for index in indices], padding=True, return_tensors="pt")
        with torch.inference_mode():
            states = model(**batch, output_hidden_states=True).hidden_states
        mask = batch["attention_mask"][..., None]
        features[:, indices] = [
            (states[layer] * mask).sum(1) / mask.sum(1) for layer in BERT_LAYERS
        ]
    print(f"BERT: {len(names) / (time.monotonic() - start_time):.0f} names a second", flush=True)
    return features


def score_bert(train, test, directory):
    from sklearn.linear_model import LogisticRegression

    def load_features(rows):
        """Encode the rows that no smaller size has encoded."""
        path = directory / f"bert_{rows.attrs['task']}_{rows.index[0]}.npy"
        features = np.load(path) if path.exists() else np.empty((len(BERT_LAYERS), 0, 768), "f4")
        if new_names := rows["name"][features.shape[1] :].tolist():
            np.save(path, features := np.concatenate([features, encode_with_bert(new_names)], 1))
        return features[:, : len(rows)]

    scores = []
    for train_features, test_features in zip(
        load_features(train), load_features(test), strict=True
    ):
        mean = train_features.mean(0)
        norm = np.square(train_features - mean).sum(1).mean() ** 0.5
        model = LogisticRegression(max_iter=300, warm_start=True)
        for penalty in (1, 3, 10, 30):
            model.set_params(C=penalty).fit((train_features - mean) / norm, train["label"])
            scores.append(model.score((test_features - mean) / norm, test["label"]))
    return max(scores)


METHODS = {
    "kerasnames": score_kerasnames,
    "no-pretrained": score_without_pretraining,
    "BERT": score_bert,
    "SVM": score_svm,
    "fastText": score_fasttext,
}


def plot_learning_curves(table, path):
    import matplotlib.pyplot as plt

    means = table.groupby("size").mean(numeric_only=True, skipna=False)
    axes = means.plot(marker="o", logx=True, figsize=(6.4, 3.8), grid=True)
    axes.set_xticks(means.index, [f"{size:,}" for size in means.index])
    axes.minorticks_off()
    axes.set(xlabel="Labelled names", ylabel="Mean test accuracy, %")
    axes.legend(title=None, loc="center left", bbox_to_anchor=(1, 0.5))
    plt.savefig(path, bbox_inches="tight", metadata={"Date": None})


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--sizes", type=int, nargs="+", default=[500, 2000, 14_000])
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=TASKS)
    parser.add_argument("--methods", nargs="*", choices=METHODS, default=list(METHODS))
    parser.add_argument("--plot", type=Path)
    options = parser.parse_args()
    directory = options.directory
    if not (directory / f"{TASKS[-1]}.csv").exists():
        directory.mkdir(parents=True, exist_ok=True)
        write_tasks(directory)

    def get_result_path(size, task, method):
        return directory / f"{size}_{task}_{method}.json"

    for size in options.sizes:
        for task in options.tasks:
            rows = pd.read_csv(directory / f"{task}.csv", keep_default_na=False)
            rows.attrs["task"] = task
            train, test = rows[TEST_SIZE + DEVELOPMENT_SIZE :][:size], rows[:TEST_SIZE]
            for method in options.methods:
                if not (path := get_result_path(size, task, method)).exists():
                    start_time = time.monotonic()
                    accuracy = 100 * float(METHODS[method](train, test, directory))
                    result = {"size": size, "task": task, "method": method, "accuracy": accuracy}
                    path.write_text(json.dumps(result | {"seconds": time.monotonic() - start_time}))
                    print(path.read_text(), flush=True)
    results = pd.DataFrame(json.loads(path.read_text()) for path in directory.glob("*.json"))
    table = results.pivot(index=["size", "task"], columns="method", values="accuracy")
    table = table[[method for method in METHODS if method in table]].reset_index()
    print(table.round(1).to_string(index=False))
    print(table.groupby("size").mean(numeric_only=True, skipna=False).round(1).to_string())
    if options.plot:
        plot_learning_curves(table, options.plot)


if __name__ == "__main__":
    main()
