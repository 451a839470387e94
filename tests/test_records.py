from dataclasses import dataclass

import pytest

from kerasnames.records import deserialize_record, map_to_key, serialize_record


@dataclass(frozen=True)
class Dataset:
    row_count: int = map_to_key("rows")
    score: float | None = map_to_key("score")
    base_dataset: "Dataset | None" = map_to_key("parent", None)
    tags: list[str] = map_to_key("tags", default_factory=list)


DATASET = Dataset(3, None, Dataset(2, 0.5), ["a"])


def test_serialize_record_uses_keys_in_nested_records():
    assert serialize_record(DATASET) == {
        "rows": 3,
        "score": None,
        "parent": {"rows": 2, "score": 0.5, "parent": None, "tags": []},
        "tags": ["a"],
    }


def test_serialize_record_omits_only_optional_none_fields():
    stored = serialize_record(DATASET, omit_unset=True)

    assert stored["score"] is None
    assert stored["parent"] == {"rows": 2, "score": 0.5, "tags": []}


@pytest.mark.parametrize("omit_unset", [False, True])
def test_deserialize_record_inverts_serialize_record(omit_unset):
    assert deserialize_record(Dataset, serialize_record(DATASET, omit_unset)) == DATASET


def test_deserialize_record_ignores_unknown_keys_and_applies_defaults():
    stored = {"rows": 1, "score": 0.5, "row_count": 9, "added_later": True}

    assert deserialize_record(Dataset, stored) == Dataset(1, 0.5, None, [])


def test_deserialize_record_requires_fields_without_default():
    with pytest.raises(TypeError, match="row_count"):
        deserialize_record(Dataset, {"score": 0.5})
