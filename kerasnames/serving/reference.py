"""The reference predictions that a version stores, against which a runtime's outputs are checked.

The reference names are a fixed list in this module, so a version reveals no training name.
"""

import base64
import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from kerasnames.bundle.model import Model
from kerasnames.bundle.store import ASSETS_DIRECTORY
from kerasnames.inference.predictor import Predictor
from kerasnames.serving.signatures import DEFAULT_SIGNATURE, PROBABILITIES, TOP_LABEL_COUNT
from kerasnames.text.folding import MAX_NAME_LENGTH, OK

REFERENCE_PATH = f"{ASSETS_DIRECTORY}/reference_predictions.json"
TOLERANCE = 1e-4  # the largest accepted absolute error in a probability
_STORED_DECIMALS = 7
_MAX_QUOTED_NAME_LENGTH = 40

_UTF8_NAMES = (
    *("Smith", "O’Neil", " LESLIE ", "Ng", "X", "van der Berg", "DOE, JANE", "Dr. Jane Doe Jr."),
    *("Müller-Lüdenscheidt", "Anai\u0308s", "Łukasz", "Søren", "Straße", "Nguyễn Thị Mai"),
    *("Vie\u0302\u0323t", "Иван Петров", "Παπαδόπουλος", "Հակոբյան", "田中", "さとう", "김민수"),
    *("محمد", "כהן", "शर्मा", "สมชาย", "ᏣᎳᎩ", "Lee ᏣᎳ", "<pad>", "Wolfeschlegel " * 12),
    *("", " \t", "12345", "---", "🙂", "a" * (MAX_NAME_LENGTH + 1)),
)
REFERENCE_NAMES = (*(text.encode() for text in _UTF8_NAMES), b"M\xfcller")  # the last is not UTF-8

Outputs = dict[str, list[Any]]  # by output name, one value per input name


class PredictRequest(NamedTuple):
    """A batch of names for one signature of a SavedModel."""

    signature: str
    names: Sequence[bytes]


def encode_instance(name: bytes) -> str | dict[str, str]:
    """Encode `name` for TF Serving's REST API: as a string, or in base64 if it is not UTF-8."""
    try:
        return name.decode()
    except UnicodeDecodeError:
        return {"b64": base64.b64encode(name).decode()}


def _decode_instance(instance: str | dict[str, str]) -> bytes:
    return instance.encode() if isinstance(instance, str) else base64.b64decode(instance["b64"])


@dataclass(frozen=True)
class ReferencePredictions:
    labels: Sequence[str]
    predictions: dict[bytes, tuple[str, list[float]]]  # the status and probabilities, by name

    @classmethod
    def from_model(cls, model: Model, names: Sequence[bytes] = REFERENCE_NAMES) -> Self:
        """Predict `names` with the NumPy predictor."""
        probabilities, statuses = Predictor(model).predict_with_status(names)
        rounded_probabilities = probabilities.astype(float).round(_STORED_DECIMALS).tolist()
        predictions = zip(statuses, rounded_probabilities, strict=True)
        return cls(model.classes, dict(zip(names, predictions, strict=True)))

    @classmethod
    def read(cls, version_directory: Path) -> Self:
        stored = json.loads((version_directory / REFERENCE_PATH).read_bytes())
        predictions = {
            _decode_instance(row["name"]): (row["status"], row["probabilities"])
            for row in stored["predictions"]
        }
        return cls(stored["labels"], predictions)

    def write(self, version_directory: Path) -> None:
        rows = [
            {"name": encode_instance(name), "status": status, "probabilities": probabilities}
            for name, (status, probabilities) in self.predictions.items()
        ]
        stored = {"labels": self.labels, "predictions": rows}
        (version_directory / REFERENCE_PATH).write_bytes(
            json.dumps(stored, ensure_ascii=False).encode()
        )

    def list_requests(self) -> list[PredictRequest]:
        """Return all names for both signatures, then a batch of one, then only empty names."""
        names = list(self.predictions)
        batches = (names, names[:1], [b"", b""])
        return [
            PredictRequest(PROBABILITIES, names),
            *(PredictRequest(DEFAULT_SIGNATURE, batch) for batch in batches),
        ]

    def check_outputs(self, request: PredictRequest, outputs: Outputs) -> float:
        """Return the largest absolute error in `outputs`, a runtime's response to `request`.

        Raise ValueError if an output has the wrong row count or an error exceeds TOLERANCE.
        """
        for key, column in outputs.items():
            if len(column) != len(request.names):
                raise ValueError(f"{key} has {len(column)} rows for {len(request.names)} names")
        max_error = 0.0
        for index, name in enumerate(request.names):
            row = {key: column[index] for key, column in outputs.items()}
            for key, error in self._compute_errors(name, request.signature, row).items():
                if not error <= TOLERANCE:  # also true for NaN
                    text = name.decode(errors="replace")[:_MAX_QUOTED_NAME_LENGTH]
                    raise ValueError(f"for {text!r} it returns the wrong {key}, {row[key]!r:.80}")
                max_error = max(max_error, error)
        return max_error

    def _compute_errors(self, name: bytes, signature: str, row: dict[str, Any]) -> dict[str, float]:
        """Return the error of each output in `row`. A wrong status or shape counts as infinite."""
        status, probabilities = self.predictions[name]
        if signature == PROBABILITIES:
            return {PROBABILITIES: _compute_max_error(row[PROBABILITIES], probabilities)}

        # Labels are compared by their expected probability, so near ties may come in any order.
        probability_by_label = {"": 0.0}
        if status == OK:
            probability_by_label = dict(zip(self.labels, probabilities, strict=True))
        prediction_probability = probability_by_label.get(row["prediction"], np.inf)
        label_probabilities = [
            probability_by_label.get(label, np.inf) for label in row["top_labels"]
        ]
        expected_top = sorted(probabilities, reverse=True)[:TOP_LABEL_COUNT]
        return {
            "status": 0.0 if row["status"] == status else np.inf,
            "prediction": _compute_max_error(prediction_probability, expected_top[0]),
            "probability": _compute_max_error(row["probability"], expected_top[0]),
            "top_labels": _compute_max_error(label_probabilities, expected_top),
            "top_probabilities": _compute_max_error(row["top_probabilities"], expected_top),
        }


def _compute_max_error(actual: Any, expected: Any) -> float:
    if np.shape(actual) != np.shape(expected):
        return np.inf
    return float(np.abs(np.subtract(actual, expected)).max())
