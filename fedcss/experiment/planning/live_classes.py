"""Source code for a class that no file offers: one from a script, a notebook or a function.

Running a whole script again would repeat all that it does. So the class is cut out, with the
imports, functions, classes and plain values that it uses.
"""

import __future__

import ast
import dis
import inspect
import linecache
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, cached_property
from types import CodeType, FunctionType
from typing import Any

from fedcss.core.errors import InputError

ADVICE = "put the class in a .py file, and name that file"
MEANINGFUL = ("LOAD_", "STORE_", "BINARY_", "UNARY_", "COMPARE_", "CONTAINS_", "IS_")
"""The beginnings of the bytecode operations that do not depend on where a function was defined."""


def source_of(target: type) -> str:
    """Write a module that defines the class as it is now."""
    futures = _imports("annotations", __future__.annotations, target)
    statements = {line: line for line in futures}
    _define(target.__name__, target, target, statements, set())
    return "\n\n".join(statements.values()) + "\n"


def compare(live: type, copy: type) -> None:
    """Raise an InputError unless the class made from source does what the live one does."""
    if _shape(live, live.__module__, set()) != _first_shape(copy):
        raise InputError(
            f"{live.__qualname__} differs from its source code, so one of them was changed after "
            "the class was defined; define or import it again, and give its settings as keys"
        )


def _define(
    name: str, value: Any, target: type, statements: dict[str, str], seen: set[str]
) -> None:
    """Add the statement that binds a name to its value, after those that it needs."""
    if name in seen:
        return
    seen.add(name)
    if imports := sorted(set(_imports(name, value, target))):
        statements[name] = "\n".join(imports)
    elif _is_literal(value):
        statements[name] = f"{name} = {value!r}"
    elif _belongs(value, target.__module__) and value.__name__ == name:
        text, scope = ast.unparse(_definition(value, target)), _scope(value)
        for one in _walk(compile(text, name, "exec")):
            if one.opname in ("LOAD_NAME", "LOAD_GLOBAL") and one.argval in scope:
                _define(one.argval, scope[one.argval], target, statements, seen)
        statements[name] = text
    else:
        raise InputError(
            f"{target.__qualname__} uses {name}, a {type(value).__name__} that cannot be stored "
            f"with the run; make it inside the class, or {ADVICE}"
        )


def _imports(name: str, value: Any, target: type) -> Iterator[str]:
    """Find the import statements that have bound a name to its value."""
    for node in (node for tree in _trees(target) for node in ast.walk(tree)):
        for alias in node.names if isinstance(node, ast.Import | ast.ImportFrom) else ():
            bound = alias.asname or alias.name.partition(".")[0]
            if bound == name and isinstance(node, ast.ImportFrom):
                if getattr(sys.modules.get(node.module or ""), alias.name, ...) is value:
                    yield f"from {node.module} import {ast.unparse(alias)}"
            elif (
                bound == name
                and sys.modules.get(alias.name if alias.asname else name, ...) is value
            ):
                yield f"import {ast.unparse(alias)}"


def _definition(value: Any, target: type) -> ast.AST:
    """Find the statement that defined a class or function. Of several, its code tells which."""
    codes = [function.__code__ for function in _functions(value)]
    # A decorator such as dataclass may have added methods that were never written in the class.
    codes = [code for code in codes if code.co_qualname.startswith(value.__qualname__)]
    trees = [_tree(code.co_filename) for code in codes] if codes else _trees(target)
    found = [
        node
        for at, tree in enumerate(trees)
        for node in ast.walk(tree)
        if isinstance(node, ast.ClassDef | ast.FunctionDef)
        and node.name == value.__name__
        and (not codes or codes[at].co_firstlineno in _lines(node))
    ]
    if not found:
        raise InputError(f"Python has not kept the source code of {value.__qualname__}; {ADVICE}")
    return found[-1]


def _lines(node: ast.ClassDef | ast.FunctionDef) -> range:
    first = min(one.lineno for one in (node, *node.decorator_list))
    return range(first, (node.end_lineno or first) + 1)


def _trees(target: type) -> list[ast.Module]:
    """Parse the file that a class was defined in, or else all the cells of a notebook."""
    if file := getattr(sys.modules.get(target.__module__), "__file__", None):
        return [_tree(file)]
    # A cell is in this cache with None for the time of its last change.
    return [_tree(name) for name, entry in list(linecache.cache.items()) if None in entry[1:2]]


def _tree(file: str) -> ast.Module:
    return _parsed("".join(linecache.getlines(file)))


@cache
def _parsed(text: str) -> ast.Module:
    with suppress(SyntaxError):
        return ast.parse(text)
    return ast.Module([], [])


def _functions(value: Any) -> Iterator[FunctionType]:
    """List a class's own methods, or the function itself, without their decorators."""
    for member in vars(value).values() if inspect.isclass(value) else [value]:
        if isinstance(member, property | cached_property):
            member = member.fget if isinstance(member, property) else member.func
        if inspect.isroutine(member):
            member = inspect.unwrap(member)
        if inspect.isfunction(member) and member.__module__ == value.__module__:
            yield member


def _scope(value: Any) -> dict[str, Any]:
    """Gather the names that a class or function can see, with their present values."""
    scope = dict(getattr(sys.modules.get(value.__module__), "__dict__", {}))
    scope |= {base.__name__: base for base in getattr(value, "__bases__", ())}
    for function in _functions(value):
        cells = (cell.cell_contents for cell in function.__closure__ or ())
        scope |= function.__globals__ | dict(zip(function.__code__.co_freevars, cells, strict=True))
    return {name: one for name, one in scope.items() if not name.startswith("__")}


def _walk(code: CodeType) -> Iterator[dis.Instruction]:
    for instruction in dis.get_instructions(code):
        nested = isinstance(instruction.argval, CodeType)
        yield from _walk(instruction.argval) if nested else [instruction]


def _belongs(value: Any, module: str) -> bool:
    is_code = inspect.isclass(value) or inspect.isroutine(value)
    return is_code and getattr(value, "__module__", None) == module


def _is_literal(value: Any) -> bool:
    if isinstance(value, dict):
        return type(value) is dict and _is_literal([*value, *value.values()])
    if type(value) in (list, tuple):
        return all(map(_is_literal, value))
    plain = type(value) in (bool, int, float, str, bytes, type(None))
    return plain and repr(value) not in ("inf", "-inf", "nan")


@cache
def _first_shape(copy: type) -> list[object]:
    """A run may change the copy's values, so its shape is taken before the first."""
    return _shape(copy, copy.__module__, set())


def _shape(value: Any, module: str, seen: set[int]) -> list[object]:
    """Describe what a value does: its operations, and the plain values that they use."""
    if _is_literal(value):
        return [repr(value)]
    if not _belongs(value, module) or id(value) in seen:
        return []
    seen.add(id(value))
    parts, used, scope = list[object](), list[object](), _scope(value)
    if inspect.isclass(value):
        used += value.__bases__
        used += (one for name, one in vars(value).items() if not name.startswith("__"))
        used += (field.default for field in getattr(value, "model_fields", {}).values())
    for function in _functions(value):
        for one in _walk(function.__code__):
            if one.opname.startswith(MEANINGFUL) and one.opname != "LOAD_CLOSURE":
                parts.append(one.argval)
            if one.opname in ("LOAD_GLOBAL", "LOAD_DEREF") and one.argval in scope:
                used.append(scope[one.argval])
    for imported in list(filter(inspect.ismodule, used)):  # Such as `settings.RATE`.
        used += (vars(imported).get(name, ...) for name in parts if isinstance(name, str))
    return parts + [part for one in used for part in _shape(one, module, seen)]
