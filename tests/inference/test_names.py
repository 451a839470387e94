import pyarrow as pa
import pytest

from kerasnames.errors import InputError
from kerasnames.inference.names import to_name_strings

COLUMN = pa.chunked_array([["Lee", None], ["None"]])


@pytest.mark.parametrize(
    "names", [COLUMN, COLUMN.combine_chunks(), COLUMN.dictionary_encode(), list(COLUMN)]
)
def test_to_name_strings_converts_pyarrow_null_to_empty_string(names):
    assert to_name_strings(names) == ["Lee", "", "None"]


@pytest.mark.parametrize(
    "names", [pa.table({"name": COLUMN}), pa.record_batch({"name": ["Lee"]}), None, 7]
)
def test_to_name_strings_rejects_table_and_scalar(names):
    with pytest.raises(InputError, match="Expected a list of names"):
        to_name_strings(names)


def test_shares_accepts_pyarrow_column_as_groups(predictor):
    shares = predictor.shares(["Lee", "Ng", "Li"], by=pa.chunked_array([[2024, None, 2024]]))
    assert shares.drop_duplicates("group")["rows"].tolist() == [2, 1]
