import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from kerasnames import NameEncoder


def test_pipeline_generalises_from_six_names():
    pipeline = make_pipeline(NameEncoder(), LogisticRegression())
    names = ["Tanaka", "Suzuki", "Yamamoto", "Kowalski", "Nowak", "Wójcik"]

    pipeline.fit(pd.DataFrame({"name": names}), ["ja"] * 3 + ["pl"] * 3)

    assert pipeline.predict(["Kobayashi", "Szczepański", "山田"]).tolist() == ["ja", "pl", "ja"]


def test_transform_returns_zeros_for_names_without_letters():
    encoder = NameEncoder().set_output(transform="pandas")

    features = encoder.transform(["SMITH", None, "123", " smith "]).to_numpy()

    assert features.any(1).tolist() == [True, False, False, True]
    np.testing.assert_allclose(features[0], features[3], atol=1e-6)
    assert encoder.transform([]).shape == (0, len(encoder.get_feature_names_out()))
