import numpy as np
import pandas as pd
import pytest

from kerasnames.errors import InputError
from kerasnames.inference.prior import read_prior

LABELS = ("German", "NA", "Polish")
MODEL_PRIOR = np.array([0.8, 0.1, 0.1])


@pytest.mark.parametrize(
    "text",
    [
        "label,share\nGerman,0.5\nNA,0.25\nPolish,0.25\n",
        "German,0.5\nNA,0.25\nPolish,0.25\n",
        "Details,Values\nlabel,share\nGerman,0.5\nNA,0.25\nPolish,0.25\n",
        "Polish, 1\nGerman, 2\nNA, 1",
        "Herkunft;Anteil\r\ngerman;0,5\r\n\r\nNA;0,25\r\nPOLISH;0,25\r\n",
        "Our customers\n\nlanguage,count\nGerman,2000\nNA,1000\nPolish,1000\n",
        "label\tprior\nGerman\t50%\n*\t50 %\n",
        "label,share,low,high\nGerman,0.5,0,1\nNA,0.25,0,1\nPolish,0.25,0,1\n",
        '{"label": "German", "share": 0.5}\n{"label": "*", "share": 0.5}\n',
    ],
)
def test_read_prior_accepts_common_file_layouts(tmp_path, text):
    (tmp_path / "prior").write_bytes(text.encode())
    assert read_prior(tmp_path / "prior", LABELS, MODEL_PRIOR).tolist() == [0.5, 0.25, 0.25]


@pytest.mark.parametrize("labels", [("0", "1"), ("0.0", "1.0")])
def test_read_prior_matches_integer_and_float_spellings_of_label(write_file, labels):
    for prior in (write_file("label,share\n0.0,1\n1,3\n"), {0: 1, 1.0: 3}):
        assert read_prior(prior, labels, np.ones(2)).tolist() == [0.25, 0.75]


def test_read_prior_accepts_value_counts():
    counts = pd.Series(["German", "German", "NA", "Polish"]).value_counts()
    assert read_prior(counts, LABELS, MODEL_PRIOR).tolist() == [0.5, 0.25, 0.25]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("German,1\nPolish,1\n", "no share for 'NA'"),
        ("Germn,1\n*,1\n", "Did you mean 'German'"),
        ("German,1\nGERMAN,1\n*,1\n", "twice"),
        ("German,1\n*,-1\n", "'-1'"),
        ("German,many\n*,1\n", "'many'"),
        ("German,\n*,1\n", "''"),
        ("*,0\n", "every label a share of 0"),
        ("year,label,share\n1,German,1\n2,German,1\n", "twice"),
        ("German\nPolish\n", "two columns"),
    ],
)
def test_read_prior_rejects_invalid_file(tmp_path, text, message):
    (tmp_path / "prior.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        read_prior(tmp_path / "prior.csv", LABELS, MODEL_PRIOR)
