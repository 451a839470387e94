"""Move a `--build` job of release 0.2.0 to its current identity.

That release identified a `build` function by its bytecode, which only the Python version that wrote
the job reproduces.
"""

import dis
import hashlib
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from kerasnames.jobs.store import get_job_directory, open_job_store
from kerasnames.training.custom.builder import Builder
from kerasnames.training.custom.fingerprint import get_closure_values, is_user_module

_SCALAR_TYPES = (type(None), bool, int, float, complex, str, bytes, range, Path, np.generic)


def migrate_build_job(builder: Builder, root_directory: Path, identity: dict[str, Any]) -> None:
    """Move a matching 0.2.0 job to `identity`, unless its network may have changed."""
    assert builder.origin
    function, callbacks, source_paths = builder.origin
    legacy = _LegacyFingerprint(function, callbacks, sorted(builder.fixed_values.items()))
    legacy_identity = identity | {"build": legacy.digest}
    if not (get_job_directory(root_directory, legacy_identity) / "job.json").exists():
        return
    with open_job_store(root_directory, legacy_identity) as store:
        with store.read_state() as stored_state:
            state = stored_state
        if legacy.is_incomplete or builder.imported_modules:
            # The legacy digest could miss a change, so compare modification times instead. Copying
            # a job resets those, so its published model ("done") is discarded and trained again.
            start_time = min(path.stat().st_mtime for path in store.directory.rglob("*"))
            if not all(
                path.is_file() and path.stat().st_mtime <= start_time for path in source_paths
            ):
                return
            state.pop("done", None)
            store.save_state(state)
        store.change_identity(identity)
        store.save_state(state)


class _LegacyFingerprint:
    """The digest of release 0.2.0. Any change to what it hashes loses that release's jobs."""

    def __init__(self, *values: Any) -> None:
        self.is_incomplete = False  # whether the digest omits some state of `values`
        self._visited: dict[int, Any] = {}
        self.digest = hashlib.sha256(self._describe(values).encode()).hexdigest()

    def _describe(self, value: Any) -> str:
        if isinstance(value, _SCALAR_TYPES):
            return repr(value)
        if isinstance(value, set | frozenset):
            return str(sorted(map(self._describe, value)))
        if not isinstance(value, tuple):
            if id(value) in self._visited:
                return "..."
            self._visited[id(value)] = value
        return f"({','.join(map(self._describe, self._get_parts(value)))})"

    def _get_parts(self, value: Any) -> Any:
        if isinstance(value, list | tuple | dict):
            return value.items() if isinstance(value, dict) else value
        if isinstance(value, np.ndarray):
            is_object = value.dtype == object
            return value.tolist() if is_object else [hashlib.sha256(value.tobytes()).digest()]
        if isinstance(value, CodeType):
            return value.co_code, value.co_names, value.co_consts
        if isinstance(value, partial):
            return value.func, value.args, value.keywords
        if isinstance(value, MethodType):
            return value.__func__, value.__self__
        if isinstance(value, staticmethod | classmethod | property):
            return [value.fget if isinstance(value, property) else value.__func__]
        if isinstance(value, ModuleType):
            name = value.__name__
            is_namespace = name in sys.modules and vars(value).get("__file__", "") is None
            if is_namespace or not is_user_module(name):
                self.is_incomplete |= is_namespace
                return [name]
            return [{key: item for key, item in vars(value).items() if key[:2] != "__"}]
        if isinstance(value, FunctionType | type):
            closure = get_closure_values(value) if isinstance(value, FunctionType) else []
            if not is_user_module(value.__module__):
                return value.__module__, value.__qualname__, closure
            if isinstance(value, type):
                members = {
                    name: member
                    for name, member in vars(value).items()
                    if name[:2] != "__" or callable(member)
                }
                return value.__bases__, members
            code = value.__code__
            global_values = {name: value.__globals__.get(name) for name in _find_globals(code)}
            return code, value.__defaults__, value.__kwdefaults__, closure, global_values
        attributes = state = getattr(value, "__dict__", {})
        if not is_user_module(type(value).__module__):
            state = {
                name: item
                for name, item in attributes.items()
                if isinstance(item, _SCALAR_TYPES) or callable(item)
            }
        self.is_incomplete |= len(state) < len(attributes) or not attributes
        return type(value), state


def _find_globals(code: CodeType) -> Iterator[str]:
    """Yield the global names that `code` reads, in the order on which the digest depends."""
    for instruction in dis.get_instructions(code):
        if instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
            yield instruction.argval
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _find_globals(constant)
