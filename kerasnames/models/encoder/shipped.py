"""Load the encoder that ships in the package. Its directory also holds its card and credits."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path

import numpy as np
import safetensors.numpy

from kerasnames.models.encoder.corpus_filter import match_corpus_filter
from kerasnames.models.encoder.encoder import Encoder
from kerasnames.text.normaliser import Normaliser

DIRECTORY = Path(__file__).parents[2] / "pretrained" / "encoder"
WEIGHTS_FILE = "weights.safetensors"
CORPUS_FILTER_FILE = "corpus_filter.bin"
NORMALISER_FILE = "normaliser.json"


@cache
def load_encoder() -> Encoder:
    return Encoder(safetensors.numpy.load((DIRECTORY / WEIGHTS_FILE).read_bytes()))


@cache
def load_normaliser() -> Normaliser:
    """Return the normaliser of the corpus. Within a model, the encoder uses the model's instead."""
    return Normaliser.deserialize((DIRECTORY / NORMALISER_FILE).read_bytes())


def mark_corpus_names(folded_names: Sequence[str]) -> np.ndarray:
    """Return a mask of the full names on which the encoder may have been pretrained."""
    return match_corpus_filter(np.fromfile(DIRECTORY / CORPUS_FILTER_FILE, np.uint8), folded_names)
