"""Tune, compare and serve Keras models that classify names.

Public names are imported lazily, so that using `load` imports neither TensorFlow nor Keras.
"""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from kerasnames.api.compare import compare as compare
    from kerasnames.api.estimator import NameClassifier as NameClassifier
    from kerasnames.api.evaluate import evaluate as evaluate
    from kerasnames.api.from_keras import from_keras as from_keras
    from kerasnames.api.hypermodel import NameHyperModel as NameHyperModel
    from kerasnames.api.name_encoder import NameEncoder as NameEncoder
    from kerasnames.api.train import train as train
    from kerasnames.api.tune import tune as tune
    from kerasnames.errors import InputError as InputError
    from kerasnames.inference.predictor import Predictor as Predictor
    from kerasnames.inference.predictor import load as load

__version__ = "0.2.0"

_MODULE_BY_NAME = {
    "InputError": "errors",
    "NameClassifier": "api.estimator",
    "NameEncoder": "api.name_encoder",
    "NameHyperModel": "api.hypermodel",
    "Predictor": "inference.predictor",
    "compare": "api.compare",
    "evaluate": "api.evaluate",
    "from_keras": "api.from_keras",
    "load": "inference.predictor",
    "train": "api.train",
    "tune": "api.tune",
}
_TRAINING_NAMES = ("NameClassifier", "NameHyperModel", "compare", "from_keras", "train", "tune")
__all__ = list(_MODULE_BY_NAME)


def __getattr__(name: str) -> Any:
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module 'kerasnames' has no attribute {name!r}")
    if name in _TRAINING_NAMES:
        # Suppress TensorFlow's CUDA error on machines without a GPU, unless the user set a level.
        os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
        startup = import_module("kerasnames.startup")
        for variable, value in startup.GPU_MEMORY_GROWTH_ENVIRONMENT.items():
            os.environ.setdefault(variable, value)
    return getattr(import_module(f"kerasnames.{_MODULE_BY_NAME[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *_MODULE_BY_NAME})
