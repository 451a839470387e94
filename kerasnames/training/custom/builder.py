"""A user's `build` function and callbacks, pickled for other processes and machines.

Importing this module does not import Keras.
"""

import importlib
import inspect
import os
import pickle
import re
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import cloudpickle

from kerasnames.errors import InputError
from kerasnames.training.custom.fingerprint import Fingerprint, is_user_module

Build = Callable[[Any, int, int], Any] | str | os.PathLike[str]
_EXPECTED_SIGNATURE = "def build(hp, vocab_size, outputs), which returns a compiled keras.Model"
_MAX_CAUSE_LENGTH = 600
_BOLD_ESCAPES = re.compile(r"\x1b\[[01]m")  # Keras puts these terminal codes in its messages
_build_file_modules: set[str] = set()  # the user's modules that build files have imported


class BuildOrigin(NamedTuple):
    """The objects that a `Builder` was made from. They stay in the calling process."""

    function: Any
    callbacks: list[Any]
    source_paths: set[Path]


@dataclass(frozen=True)
class Builder:
    """Creates the user's model and callbacks in any process."""

    pickled: bytes  # the pair (function, callbacks)
    fixed_values: dict[str, Any]  # of the hyperparameters that the user set with `hp`
    has_callbacks: bool
    digest: str  # of the code and its values; `use_custom_network` adds the compiled model
    directory: Path | None  # of the file that defines the function
    imported_modules: tuple[str, ...]  # the user's modules that are imported inside functions
    origin: BuildOrigin | None = field(compare=False, repr=False)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"origin": None}

    @classmethod
    def from_build(
        cls, build: Build, callbacks: Sequence[Any], fixed_values: Mapping[str, Any]
    ) -> "Builder":
        """Pickle and hash `build`: a function, or the path of a file that defines `build`."""
        for name, value in fixed_values.items():
            if not isinstance(value, bool | int | float | str):
                raise InputError(
                    f"hp (--hp) values must be numbers, booleans or strings; {name} is {value!r}."
                )
        if isinstance(build, str | os.PathLike):
            path = Path(build).absolute()
            with _isolate_imports(path.parent):
                function = _load_build_function(Path(build))
                return cls._from_function(function, list(callbacks), fixed_values, path.parent)
        module_path = getattr(build, "__globals__", {}).get("__file__")
        directory = Path(module_path).absolute().parent if module_path else None
        return cls._from_function(build, list(callbacks), fixed_values, directory)

    @classmethod
    def _from_function(
        cls,
        function: Any,
        callbacks: list[Any],
        fixed_values: Mapping[str, Any],
        directory: Path | None,
    ) -> "Builder":
        try:
            inspect.signature(function).bind("hp", "vocab_size", "outputs")
            if hasattr(function, "compile"):  # a Keras model is callable too
                raise TypeError
        except TypeError:
            raise InputError(
                f"build must be a function of three arguments: {_EXPECTED_SIGNATURE}."
            ) from None
        fingerprint = Fingerprint(
            function, callbacks, sorted(fixed_values.items()), directory=directory
        )
        # A worker on another machine cannot import the user's modules, so they are pickled too.
        with ExitStack() as stack:
            for module in fingerprint.modules:
                if module.__name__ not in cloudpickle.list_registry_pickle_by_value():
                    cloudpickle.register_pickle_by_value(module)
                    stack.callback(cloudpickle.unregister_pickle_by_value, module)
            try:
                pickled = cloudpickle.dumps((function, callbacks))
            except (TypeError, ValueError, pickle.PicklingError) as error:
                raise InputError(
                    f"build and the callbacks cannot be pickled for the workers ({error}). Create "
                    "that object inside the function or method that uses it."
                ) from error
        return cls(
            pickled,
            dict(fixed_values),
            bool(callbacks),
            fingerprint.digest,
            directory,
            tuple(sorted(fingerprint.imported_modules)),
            BuildOrigin(function, callbacks, fingerprint.source_paths),
        )

    def load_callbacks(self) -> list[Any]:
        """Return new copies of the callbacks, so that no state carries over between fits."""
        return pickle.loads(self.pickled)[1]

    def build(
        self, values: Mapping[str, Any], vocab_size: int, output_count: int
    ) -> tuple[Any, Any]:
        """Call `build` with hyperparameter `values`. Return its model and `HyperParameters`."""
        import keras_tuner

        hp = keras_tuner.HyperParameters()
        hp.values = {**values, **self.fixed_values}
        with wrap_user_errors("build()"), _extend_import_path(self.directory):
            for name in self.imported_modules:  # a layer or a callback may import it later
                with suppress(ImportError):
                    importlib.import_module(name)
            return pickle.loads(self.pickled)[0](hp, vocab_size, output_count), hp


@contextmanager
def wrap_user_errors(activity: str, advice: str = "") -> Iterator[None]:
    """Convert an exception in the user's code to an InputError with its line and its cause.

    The message starts with `activity` and ends with `advice`.
    """
    try:
        yield
    except (InputError, TimeoutError, MemoryError):
        raise
    except Exception as error:
        library_prefixes = (str(Path(__file__).parents[2]), sys.prefix, sys.base_prefix)
        user_frames = [
            frame
            for frame in traceback.extract_tb(error.__traceback__)
            if not frame.filename.startswith(library_prefixes)
        ]
        location = ""
        if user_frames:
            location = f" at line {user_frames[-1].lineno} in {user_frames[-1].name}"
        cause = " ".join(_BOLD_ESCAPES.sub("", str(error)).split())[:_MAX_CAUSE_LENGTH]
        raise InputError(
            f"{activity} failed{location}: {type(error).__name__}: {cause} {advice}".rstrip()
        ) from error


@contextmanager
def _extend_import_path(directory: Path | None) -> Iterator[None]:
    """Make the modules in `directory` importable, with the lowest priority."""
    with ExitStack() as stack:
        if directory and str(directory) not in sys.path:
            sys.path.append(str(directory))
            stack.callback(sys.path.remove, str(directory))
        yield


@contextmanager
def _isolate_imports(directory: Path) -> Iterator[None]:
    """Let a build file import from `directory`, and never reuse an earlier build file's modules.

    They may have been edited since, or belong to another directory.
    """
    while _build_file_modules:
        sys.modules.pop(_build_file_modules.pop(), None)
    importlib.invalidate_caches()
    loaded_names = set(sys.modules)
    sys.path.insert(0, str(directory))
    try:
        yield
    finally:
        for name in sys.modules.keys() - loaded_names:
            package = name.partition(".")[0]
            is_local = (directory / package).is_dir() or (directory / f"{package}.py").is_file()
            if is_local and package not in loaded_names and is_user_module(name):
                _build_file_modules.add(name)
        sys.path.remove(str(directory))


def _load_build_function(path: Path) -> Any:
    """Execute the file at `path`, with a `__name__` other than "__main__", and return `build`."""
    if not path.is_file():
        raise InputError(
            f"There is no file {path}. Pass as --build a Python file with {_EXPECTED_SIGNATURE}."
        )
    namespace = {"__name__": "kerasnames_build", "__file__": str(path.absolute())}
    with wrap_user_errors(f"Running {path}"):
        exec(compile(path.read_bytes(), str(path.absolute()), "exec"), namespace)
    if "build" not in namespace:
        raise InputError(f"{path} has no function named build. Add {_EXPECTED_SIGNATURE}.")
    return namespace["build"]
