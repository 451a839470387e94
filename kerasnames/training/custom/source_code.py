"""Describe a function's code independently of its file name, its layout and the Python version."""

import ast
import dis
import linecache
import warnings
from collections.abc import Iterator
from functools import lru_cache
from types import CodeType, FunctionType
from typing import Any

_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)


def describe_code(function: FunctionType) -> str:
    """Return the function's syntax tree as text, without comments and docstrings.

    If its source is unavailable (`exec`), or was edited after it was loaded, return the names,
    constants and operators of the loaded code instead.
    """
    code = function.__code__
    linecache.checkcache(code.co_filename)
    source = "".join(linecache.getlines(code.co_filename, function.__globals__))
    signature = _describe_operands(code)
    return _parse_definitions(source).get((code.co_qualname, signature), signature)


def find_global_names(code: CodeType) -> list[str]:
    """Return the sorted names of the globals that `code` and its nested functions read."""
    names = {
        instruction.argval
        for nested_code in _walk_code(code)
        for instruction in dis.get_instructions(nested_code)
        if instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME")
    }
    return sorted(names)


def find_imports(code: CodeType) -> Iterator[tuple[str, tuple[str, ...], int]]:
    """Yield the `name`, `fromlist` and `level` of `__import__` for each import in `code`."""
    for nested_code in _walk_code(code):
        instructions = [
            instruction
            for instruction in dis.get_instructions(nested_code)
            if instruction.opname != "EXTENDED_ARG"
        ]
        for index, instruction in enumerate(instructions):
            if instruction.opname == "IMPORT_NAME":
                # The two preceding instructions load these as constants.
                level, fromlist = instructions[index - 2].argval, instructions[index - 1].argval
                yield instruction.argval, fromlist if isinstance(fromlist, tuple) else (), level


@lru_cache(maxsize=32)
def _parse_definitions(source: str) -> dict[tuple[str, str], str]:
    """Map the qualified name and the operands of each function in `source` to its syntax tree."""
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(source)
            flags = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT  # as in a notebook cell
            module_code = compile(tree, "<source>", "exec", flags, dont_inherit=True)
    except (SyntaxError, ValueError):
        return {}
    nodes = [node for node in ast.walk(tree) if isinstance(node, _DEFINITIONS)]
    return {
        (code.co_qualname, _describe_operands(code)): _format_node(node)
        for code in _walk_code(module_code)
        for node in nodes
        if _is_definition_of(node, code)
    }


def _is_definition_of(node: Any, code: CodeType) -> bool:
    first_line = min(part.lineno for part in (node, *getattr(node, "decorator_list", ())))
    if (getattr(node, "name", "<lambda>"), first_line) != (code.co_name, code.co_firstlineno):
        return False
    if isinstance(node, ast.Lambda):  # one line may hold several
        body = node.body
        span = body.lineno, body.end_lineno, body.col_offset, body.end_col_offset
        return span in code.co_positions()
    return True


def _format_node(node: Any) -> str:
    """Like `ast.dump`, but omit docstrings and empty fields, which new Python versions add."""
    if isinstance(node, list):
        return f"[{','.join(filter(None, map(_format_node, node)))}]"
    if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
        return ""
    if isinstance(node, ast.Constant):
        return repr(node.value)
    if not isinstance(node, ast.AST):
        return repr(node)
    fields = (f"{name}={_format_node(value)}" for name, value in ast.iter_fields(node) if value)
    return f"{type(node).__name__}({','.join(fields)})"


def _describe_operands(code: CodeType) -> str:
    """Return the names, constants and operators of `code` and its nested functions as text."""
    operands = []
    for nested_code in _walk_code(code):
        for instruction in dis.get_instructions(nested_code):
            name, value = instruction.opname, instruction.argval
            if name.startswith(("UNARY_", "POP_JUMP_IF_")):
                operands.append(name)
            elif name.endswith("_OP"):
                operands.append(instruction.argrepr or repr(value))
            elif isinstance(value, frozenset):
                operands.append(repr(sorted(map(repr, value))))
            elif name.startswith(("LOAD_", "STORE_", "IMPORT_", "RETURN_CONST", "KW_NAMES")):
                operands.append(value.co_name if isinstance(value, CodeType) else repr(value))
    return ",".join(operands)


def _walk_code(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _walk_code(constant)
