"""Map the fields of dataclasses to the keys of stored JSON, so that a rename changes no format."""

from collections.abc import Mapping
from dataclasses import MISSING, field, fields, is_dataclass
from typing import Any, get_args, get_type_hints


def map_to_key(key: str, default: Any = MISSING, *, default_factory: Any = MISSING) -> Any:
    """Return a dataclass field that is stored under `key`. Every field of a record needs one."""
    return field(default=default, default_factory=default_factory, metadata={"key": key})


def serialize_record(record: Any, omit_unset: bool = False) -> dict[str, Any]:
    """Return the fields of `record` by key, with nested records serialised too.

    `omit_unset` omits each field whose value and default are both None.
    """
    stored = {}
    for record_field in fields(record):
        value = getattr(record, record_field.name)
        if not (omit_unset and value is None and record_field.default is None):
            serialized = serialize_record(value, omit_unset) if _is_record(value) else value
            stored[record_field.metadata["key"]] = serialized
    return stored


def deserialize_record[Record](record_class: type[Record], stored: Mapping[str, Any]) -> Record:
    """Invert `serialize_record`. Unknown keys, which a later release may add, are ignored."""
    type_hints, values = get_type_hints(record_class), {}
    for record_field in fields(record_class):  # type: ignore[arg-type]
        if (key := record_field.metadata["key"]) in stored:
            hint, value = type_hints[record_field.name], stored[key]
            nested_class = next(filter(_is_record, (hint, *get_args(hint))), None)
            if nested_class and value is not None:
                value = deserialize_record(nested_class, value)
            values[record_field.name] = value
    return record_class(**values)


def _is_record(value: Any) -> bool:
    return is_dataclass(value) and "key" in fields(value)[0].metadata
