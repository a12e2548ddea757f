"""What a Python file imports, found without running it."""

import ast
from importlib.util import resolve_name


def imported_names(source: bytes | str, package: str = "") -> set[str]:
    """List every dotted name that the source imports, inside functions too.

    `from a import b` gives both `a` and `a.b`, since `b` may be a module. Relative imports start
    at `package`.
    """
    names = set()
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            names |= {module, *(f"{module}.{alias.name}" for alias in node.names)}
    return names
