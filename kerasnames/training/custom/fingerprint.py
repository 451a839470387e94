"""Hash a `build` function or a model configuration, with the same result in every process.

A pickle is unsuitable: it holds bytecode, file names and random ids. `Fingerprint` follows the
references of a function instead: its source, closure, globals and imports, and through them the
user's other functions, classes and modules. Installed library code is hashed by name only.
"""

import copyreg
import hashlib
import importlib.util
import inspect
import os
import random
import sys
import sysconfig
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path, PurePath
from types import FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from kerasnames.training.custom.source_code import describe_code, find_global_names, find_imports

_LIBRARY_DIRECTORIES = Path(sysconfig.get_path("stdlib")), Path(__file__).parents[2]
_PACKAGE_DIRECTORY_NAMES = {"site-packages", "dist-packages"}
_SCALAR_TYPES = (type(None), bool, int, float, complex, bytes, range, np.generic)
_PICKLE_PROTOCOL = 4
# The state of these singletons differs between processes.
_PROCESS_STATE = os.environ, vars(random)["_inst"], vars(np.random.mtrand)["_rand"]


class Fingerprint:
    """The `digest` of some values, and the user's modules and files that it covers."""

    def __init__(self, *values: Any, directory: Path | None = None) -> None:
        """Hash `values`. A path inside `directory` is hashed relative to it."""
        self.modules: set[ModuleType] = set()  # the user's modules that `values` refer to
        self.imported_modules: set[str] = set()  # the user's modules imported inside a function
        self.source_paths: set[Path] = set()  # of the user's functions and modules
        self._directories = (directory, directory.resolve()) if directory else ()
        # Each entry keeps its object alive, so that no id is reused.
        self._digests: dict[int, tuple[Any, str]] = {}
        self.digest = self._describe(values)

    def _describe(self, value: Any) -> str:
        """Return the text of a scalar, or else a digest of the parts of `value`."""
        if isinstance(value, _SCALAR_TYPES):
            return repr(value)
        if isinstance(value, str | PurePath):
            text = str(value)
            for directory in map(str, self._directories):
                if text == directory or text.startswith(directory + os.sep):
                    return f"relative {text.removeprefix(directory)!r}"
            return repr(text)
        if id(value) not in self._digests:
            self._digests[id(value)] = value, "cycle"
            parts = list(map(self._describe, self._get_parts(value)))
            text = ",".join(sorted(parts) if isinstance(value, set | frozenset) else parts)
            self._digests[id(value)] = value, hashlib.sha256(text.encode()).hexdigest()
        return self._digests[id(value)][1]

    def _get_parts(self, value: Any) -> Any:
        """Return an iterable of the values that determine the behaviour of `value`."""
        if any(value is singleton for singleton in _PROCESS_STATE):
            return [type(value)]
        if isinstance(value, list | tuple | set | frozenset):
            return value
        if isinstance(value, Mapping):
            return value.items()
        if isinstance(value, np.ndarray):
            if value.dtype.hasobject:
                return [value.tolist()]
            return str(value.dtype), value.shape, hashlib.sha256(value.tobytes()).digest()
        if isinstance(value, partial):
            return value.func, value.args, value.keywords
        if isinstance(value, MethodType):
            return value.__func__, value.__self__
        if isinstance(value, staticmethod | classmethod | property):
            return [value.fget if isinstance(value, property) else value.__func__]
        if isinstance(value, ModuleType):
            return self._get_module_parts(value)
        if isinstance(value, FunctionType):
            return self._get_function_parts(value)
        if isinstance(value, type):
            return self._get_class_parts(value)
        return type(value), self._get_state(value)

    def _get_module_parts(self, module: ModuleType) -> Any:
        if not self._register_module(module.__name__):
            return [module.__name__]
        return sorted(item for item in vars(module).items() if not item[0].startswith("__"))

    def _get_function_parts(self, function: FunctionType) -> Any:
        self._register_module(function.__module__)
        # A decorator overwrites `__module__`; the globals still name the defining module.
        if not self._register_module(function.__globals__.get("__name__", "")):
            return function.__module__, function.__qualname__, get_closure_values(function)
        code = function.__code__
        self.source_paths.add(Path(code.co_filename))
        return (
            describe_code(function),
            function.__defaults__,
            function.__kwdefaults__,
            vars(function),
            get_closure_values(function),
            {name: function.__globals__.get(name) for name in find_global_names(code)},
            list(self._import_user_modules(function)),
        )

    def _get_class_parts(self, cls: type) -> Any:
        if not self._register_module(cls.__module__):
            return cls.__module__, cls.__qualname__
        members = {
            name: member
            for name, member in sorted(vars(cls).items())
            if not name.startswith("__") or _is_defined_in_class(member, cls)
        }
        fields = getattr(cls, "__dataclass_fields__", {}).values()
        defaults = [(field.name, field.default, field.default_factory) for field in fields]
        return cls.__bases__, members, defaults

    def _get_state(self, value: Any) -> Any:
        """Return the state of an instance, without what differs between processes."""
        attributes = getattr(value, "__dict__", {})
        if "__wrapped__" in attributes:  # such as `functools.cache` or `tf.function`
            return attributes["__wrapped__"]
        keras = sys.modules.get("keras")
        if keras and isinstance(value, keras.Variable):  # its initial value is random
            return tuple(value.shape)
        if keras and isinstance(
            value, keras.Operation | keras.Optimizer | keras.Loss | keras.Metric
        ):
            is_custom = self._register_module(type(value).__module__)
            config = normalize_config(get_config_or_none(value.get_config))
            # A config omits the code of functions, and may omit the attributes of a custom class.
            return config, {
                name: item
                for name, item in sorted(attributes.items())
                if isinstance(item, FunctionType)
                or (is_custom and name != "name" and (name[0] != "_" or isinstance(item, float)))
            }
        try:  # the pickle protocol covers slots, containers and extension types
            reducer = copyreg.dispatch_table.get(type(value))
            state = reducer(value) if reducer else value.__reduce_ex__(_PICKLE_PROTOCOL)
        except Exception:
            return attributes
        if isinstance(state, str):
            return state
        return [list(part) if isinstance(part, Iterator) else part for part in state[1:]]

    def _import_user_modules(self, function: FunctionType) -> Iterator[ModuleType]:
        """Import and yield the user's modules that `function` imports when it runs."""
        for name, fromlist, level in find_imports(function.__code__):
            # A failing import is reported later, with its line, if the function executes it.
            with suppress(Exception):
                package = function.__globals__.get("__package__")
                name = importlib.util.resolve_name("." * level + name, package)
                spec = importlib.util.find_spec(name.partition(".")[0])
                assert spec
                origin = [spec.origin] if spec.has_location else spec.submodule_search_locations
                if any(map(_is_user_path, origin or ())):
                    __import__(name, fromlist=fromlist)
                    self.imported_modules.add(name)
                    yield sys.modules[name]

    def _register_module(self, name: str) -> bool:
        """Return whether the module `name` is the user's, and if so add it to `modules`."""
        if not is_user_module(name):
            return False
        if name != "__main__" and (module := sys.modules.get(name)):
            self.modules.add(module)
            if path := getattr(module, "__file__", None):
                self.source_paths.add(Path(path))
        return True


def is_user_module(name: str) -> bool:
    """Return False for the standard library, installed packages and kerasnames."""
    module = sys.modules.get(name)
    if module is None or name == "__main__":
        return True
    # A namespace package has only `__path__`, and a built-in module has neither attribute.
    attributes = vars(module)
    return _is_user_path(
        attributes.get("__file__") or next(iter(attributes.get("__path__", ())), None)
    )


def _is_user_path(location: str | None) -> bool:
    if location is None:
        return False
    path = Path(location)
    is_installed = _PACKAGE_DIRECTORY_NAMES.intersection(path.parts)
    return not (is_installed or any(map(path.is_relative_to, _LIBRARY_DIRECTORIES)))


def _is_defined_in_class(member: Any, cls: type) -> bool:
    """Distinguish a special method in the class body from one that Python generated."""
    function = inspect.unwrap(member) if isinstance(member, FunctionType | staticmethod) else None
    return isinstance(function, FunctionType) and (
        function.__code__.co_qualname.endswith(f"{cls.__name__}.{function.__name__}")
        and not function.__name__.startswith("__annotate")
    )


def get_closure_values(function: FunctionType) -> list[Any]:
    """Return the values of the variables that `function` captures from enclosing scopes."""
    values = []
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # a variable that has no value yet
            values.append(cell.cell_contents)
    return values


def get_config_or_none(get_config: Callable[[], Any]) -> Any:
    """Call a Keras `get_config` method, which custom objects need not support."""
    with suppress(Exception), warnings.catch_warnings(action="ignore"):
        return get_config()
    return None


def normalize_config(config: Any) -> Any:
    """Remove what differs between two builds of one model from a Keras configuration.

    Names such as "dense_3" become indices, which preserves the connections between layers. Object
    ids, the bytecode of lambdas, and options that are None are dropped.
    """
    indices: dict[str, int] = {}

    def normalize_value(value: Any) -> Any:
        if isinstance(value, dict):
            if value.get("class_name") == "__lambda__":
                return "lambda"
            if isinstance(name := value.get("name"), str):
                indices.setdefault(name, len(indices))
            return {
                key: normalize_value(item)
                for key, item in value.items()
                if item is not None and key != "shared_object_id"
            }
        if isinstance(value, list | tuple):
            return list(map(normalize_value, value))
        return f"name {indices[value]}" if isinstance(value, str) and value in indices else value

    normalize_value(config)  # collects the names, since a reference may precede its definition
    return normalize_value(config)
