"""The classical text classifiers that `compare` reports as baselines, behind one interface.

Baselines are sent to workers, so each is picklable, fitted or not, if its `tokenize` function is.
"""

import importlib.util
import pickle
import tempfile
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
from scipy.special import softmax
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer
from sklearn.naive_bayes import MultinomialNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.svm import LinearSVC

from kerasnames.errors import InputError
from kerasnames.text.folding import check_name, fold_case

TokenizeFunction = Callable[[list[str]], list[list[str]]]  # maps raw names to their subwords

_MIN_MEAN_WEIGHT, _MAX_MEAN_WEIGHT = 1, 10
_SVM_LOGITS_PER_MARGIN = 3.0  # approximate; `compare` calibrates the result
_FASTTEXT_LABEL_PREFIX = "__label__"
_FASTTEXT_MIN_PROBABILITY = 1e-12
_FASTTEXT_MAX_LABELS_FOR_SMALL_DIM = 50
# fastText's default of two million hash buckets takes 256 MB, however small the data is.
_FASTTEXT_MAX_BUCKET_COUNT, _FASTTEXT_BUCKETS_PER_NAME = 2_000_000, 20


class Baseline(ABC):
    """A classifier of raw names. With `balance`, every label gets the same total weight."""

    def __init__(self, name: str, balance: bool = False, seed: int = 0) -> None:
        self.name, self.balance, self.seed = name, balance, seed

    def fit(
        self,
        names: Sequence[str],
        targets: Sequence[int] | np.ndarray,
        weights: Sequence[float] | np.ndarray | None = None,
        label_count: int | None = None,
    ) -> Self:
        """Fit to the label indices `targets`. Invalid names and rows of weight 0 are excluded.

        Pass `label_count` if the highest label indices may not occur in `targets`.
        """
        targets = np.asarray(targets)
        weights = np.ones(len(names)) if weights is None else np.asarray(weights, dtype=float)
        is_valid_name = [bool(check_name(name)[0]) for name in names]
        row_indices = np.flatnonzero((weights > 0) & is_valid_name)
        self.classes_, class_indices = np.unique(targets[row_indices], return_inverse=True)
        if len(self.classes_) < 2:
            raise InputError(f"The baseline {self.name!r} requires names of at least two labels.")
        self.label_count_ = label_count or int(targets.max()) + 1
        # The smoothing, regularisation and epoch counts assume that weights are small row counts,
        # so rescale fractions and census counts to that range.
        mean_weight = weights[row_indices].mean()
        scale = np.clip(mean_weight, _MIN_MEAN_WEIGHT, _MAX_MEAN_WEIGHT) / mean_weight
        sample_weights = weights[row_indices] * scale
        if self.balance:
            class_totals = np.bincount(class_indices, sample_weights)
            sample_weights = sample_weights * (class_totals.mean() / class_totals)[class_indices]
        self._fit([names[index] for index in row_indices.tolist()], class_indices, sample_weights)
        return self

    def predict_proba(self, names: Sequence[str]) -> np.ndarray:
        """Return float32 probabilities [names, labels]; 0 for a label without training rows."""
        probabilities = np.zeros((len(names), self.label_count_), dtype=np.float32)
        if len(names):
            probabilities[:, self.classes_] = self._predict(list(names))
        return probabilities

    def measure_size_bytes(self) -> int:
        """Return the fitted model's size as its library stores it, uncompressed."""
        return len(pickle.dumps(self))

    @abstractmethod
    def _fit(self, names: list[str], targets: np.ndarray, weights: np.ndarray) -> None:
        """Fit to `targets`, which index `classes_`. All `weights` are positive."""

    @abstractmethod
    def _predict(self, names: list[str]) -> np.ndarray:
        """Return the probabilities [names, classes_]."""


class MajorityClass(Baseline):
    """Predicts the training data's label distribution for every name."""

    def _fit(self, names: list[str], targets: np.ndarray, weights: np.ndarray) -> None:
        self.class_prior_ = np.bincount(targets, weights) / weights.sum()

    def _predict(self, names: list[str]) -> np.ndarray:
        return np.tile(self.class_prior_, (len(names), 1))


class NaiveBayes(Baseline):
    """Multinomial naive Bayes on the features that `vectorizer` extracts from raw names."""

    def __init__(self, name: str, vectorizer: Any, alpha: float = 0.1, **options: Any) -> None:
        super().__init__(name, **options)
        self.vectorizer, self.alpha = vectorizer, alpha

    def _fit(self, names: list[str], targets: np.ndarray, weights: np.ndarray) -> None:
        self.vectorizer_ = clone(self.vectorizer)
        counts = self.vectorizer_.fit_transform(names)
        self.model_ = MultinomialNB(alpha=self.alpha).fit(counts, targets, weights)
        del self.model_.feature_count_  # half the model's size, and prediction never reads it

    def _predict(self, names: list[str]) -> np.ndarray:
        return self.model_.predict_proba(self.vectorizer_.transform(names))


class LinearSvm(Baseline):
    """A linear SVM on sublinear TF-IDF of character 1- to 5-grams.

    Its probabilities are a softmax of its margins: equal in argmax, but not calibrated.
    """

    def __init__(self, name: str, c: float = 0.5, **options: Any) -> None:
        super().__init__(name, **options)
        self.c = c

    def _fit(self, names: list[str], targets: np.ndarray, weights: np.ndarray) -> None:
        self.vectorizer_ = _create_char_vectorizer(TfidfVectorizer, 5, sublinear_tf=True)
        self.model_ = LinearSVC(C=self.c, random_state=self.seed)
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            self.model_.fit(self.vectorizer_.fit_transform(names), targets, weights)

    def _predict(self, names: list[str]) -> np.ndarray:
        margins = self.model_.decision_function(self.vectorizer_.transform(names))
        if margins.ndim == 1:
            margins = np.column_stack([-margins, margins])
        return softmax(_SVM_LOGITS_PER_MARGIN * margins, axis=1)


def create_baselines(tokenize: TokenizeFunction | None = None, **options: Any) -> list[Baseline]:
    """Return every baseline, unfitted. `options` are `balance` and `seed`.

    Naive Bayes on subwords is included only with `tokenize`, and fastText only if it is installed.
    """
    word_options = {"preprocessor": fold_case, "tokenizer": str.split, "token_pattern": None}
    baselines = [
        MajorityClass("majority class", **options),
        NaiveBayes("naive Bayes, word counts", CountVectorizer(**word_options), **options),
        NaiveBayes("naive Bayes, word TF-IDF", TfidfVectorizer(**word_options), **options),
        NaiveBayes(
            "naive Bayes, 1- to 3-grams", _create_char_vectorizer(CountVectorizer, 3), **options
        ),
    ]
    if tokenize:
        subword_vectorizer = make_pipeline(
            FunctionTransformer(tokenize), CountVectorizer(analyzer=list)
        )
        baselines.append(NaiveBayes("naive Bayes, subwords", subword_vectorizer, **options))
    baselines.append(LinearSvm("linear SVM, 1- to 5-grams", **options))
    if importlib.util.find_spec("fasttext"):
        baselines.append(FastText("fastText", **options))
    return baselines


def _create_char_vectorizer(vectorizer_class: type, max_ngram_length: int, **options: Any) -> Any:
    return vectorizer_class(
        analyzer="char_wb", ngram_range=(1, max_ngram_length), preprocessor=fold_case, **options
    )


class FastText(Baseline):
    """Supervised fastText with character 2- to 5-grams, on one thread for reproducibility.

    `settings` override those of `fasttext.train_supervised`. fastText takes no weights, so rows
    are repeated in proportion to their weights.
    """

    def __init__(self, name: str, settings: dict[str, Any] | None = None, **options: Any) -> None:
        super().__init__(name, **options)
        self.settings = settings or {}

    def _fit(self, names: list[str], targets: np.ndarray, weights: np.ndarray) -> None:
        import fasttext

        rng = np.random.default_rng(self.seed)
        repeat_counts = np.floor(weights + rng.random(len(names))).astype(int)  # random rounding
        lines = [
            f"{_FASTTEXT_LABEL_PREFIX}{target} {_format_fasttext_input(name)}\n"
            for name, target in zip(names, targets, strict=True)
        ]
        line_indices = rng.permutation(np.repeat(np.arange(len(names)), repeat_counts))
        settings = {
            "minn": 2,
            "maxn": 5,
            "lr": 0.5,
            "dim": 64 if len(self.classes_) > _FASTTEXT_MAX_LABELS_FOR_SMALL_DIM else 32,
            "epoch": 10,
            "bucket": min(_FASTTEXT_MAX_BUCKET_COUNT, _FASTTEXT_BUCKETS_PER_NAME * len(names)),
            "thread": 1,
            "seed": self.seed,
            "verbose": 0,
        }
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory, "names.txt")
            path.write_text("".join(lines[index] for index in line_indices), encoding="utf-8")
            self.model_ = fasttext.train_supervised(str(path), **settings | self.settings)

    def _predict(self, names: list[str]) -> np.ndarray:
        probabilities = np.full((len(names), len(self.classes_)), _FASTTEXT_MIN_PROBABILITY)
        columns = {f"{_FASTTEXT_LABEL_PREFIX}{index}": index for index in range(len(self.classes_))}
        # Under NumPy 2, fastText 0.9.2's `predict` fails on a string, and on a list gives every
        # label the first label's probability. Its C++ binding `f` returns the correct pairs.
        for row, name in zip(probabilities, names, strict=True):
            line = f"{_format_fasttext_input(name)}\n"
            # The arguments: all labels, no threshold, and strict UTF-8 decoding.
            for probability, label in self.model_.f.predict(line, -1, 0.0, "strict"):
                row[columns[label]] = probability
        return probabilities / probabilities.sum(axis=1, keepdims=True)

    def __getstate__(self) -> dict[str, Any]:
        state = dict(vars(self))
        if "model_" in state:
            with tempfile.TemporaryDirectory() as directory:
                self.model_.save_model(f"{directory}/model")
                state["model_"] = Path(directory, "model").read_bytes()
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if "model_" in state:
            import fasttext

            with tempfile.TemporaryDirectory() as directory:
                Path(directory, "model").write_bytes(state["model_"])
                # Unlike `load_model`, this prints no deprecation warning.
                self.model_ = fasttext.FastText._FastText(model_path=f"{directory}/model")


def _format_fasttext_input(name: str) -> str:
    """Return `name` on one line and without underscores, so that no word parses as a label."""
    return " ".join(fold_case(name).replace("_", " ").split())
