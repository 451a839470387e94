"""The pretrained name encoder as a scikit-learn transformer."""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin

from kerasnames.inference.names import extract_names
from kerasnames.models.branch import NameBatch
from kerasnames.models.encoder.shipped import load_encoder, load_normaliser


class NameEncoder(TransformerMixin, BaseEstimator):
    """Maps raw names to the float32 features of the pretrained encoder. It needs no fitting.

    X is a list, array or Series of names, or a table of one column. A missing name, or one without
    letters, gives a row of zeros. The features describe names, not people.
    """

    def fit(self, X: Any, y: Any = None) -> Self:
        return self

    def transform(self, X: Any) -> np.ndarray:
        encoder = load_encoder()
        names, _ = load_normaliser().check_batch(extract_names(X))
        features = np.zeros((len(names), encoder.feature_count), np.float32)
        if valid_names := list(filter(None, names)):
            features[list(map(bool, names))] = encoder.compute_features(NameBatch(valid_names))
        return features

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        indices = range(load_encoder().feature_count)
        return np.array([f"nameencoder{index}" for index in indices], object)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.requires_fit = False
        tags.input_tags.string, tags.input_tags.one_d_array = True, True
        tags.input_tags.two_d_array = False
        return tags
