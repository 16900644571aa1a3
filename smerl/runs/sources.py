"""The text of a loaded function, without its comments, docstrings and layout."""

import ast
import dis
import tokenize
import warnings
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, lru_cache
from types import CodeType

_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_VOLATILE = {
    *("time", "perf_counter", "monotonic", "now", "today", "strftime", "random", "default_rng", "rand", "randn"),
    *("randint", "uuid4", "getpid", "tempfile", "mkdtemp", "is_available", "cpu_count", "gethostname", "platform"),
}
"""A value that is computed with one of these differs between processes or machines."""


def nested_code(code: CodeType) -> Iterator[CodeType]:
    """Yield `code`, and that of every function, class and comprehension inside it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested_code(constant)


@cache
def text_of(code: CodeType) -> str:
    """The normalised source of `code`, which is the same under every version of Python.

    Code that has no file, or whose file was edited after it was imported, gives its instructions instead.
    """
    with suppress(OSError, SyntaxError, ValueError), tokenize.open(code.co_filename) as file:
        compiled, texts = _functions_in(file.read())
        if code in compiled:
            return texts.get((code.co_name, code.co_firstlineno)) or _instructions(code)
    return _instructions(code)


@lru_cache(maxsize=32)
def _functions_in(source: str) -> tuple[set[CodeType], dict[tuple[str, int], str]]:
    """The code that `source` compiles to, and each function's text by its name and first line."""
    with warnings.catch_warnings(action="ignore"):
        tree = ast.parse(source)
        compiled = set(nested_code(compile(tree, "", "exec", dont_inherit=True)))
    for node in ast.walk(tree):
        if isinstance(node, _DEFINITIONS) and ast.get_docstring(node) is not None:
            node.body = node.body[1:] or [ast.Pass()]
    texts: dict[tuple[str, int], str] = {}
    for node in ast.walk(tree):
        if isinstance(node, _DEFINITIONS):
            texts[node.name, min(part.lineno for part in (node, *node.decorator_list))] = ast.unparse(node)
        elif isinstance(node, ast.Lambda):  # several may share a line
            texts["<lambda>", node.lineno] = texts.get(("<lambda>", node.lineno), "") + ast.unparse(node)
    return compiled, texts


def volatile_variables(file: str | None) -> dict[str, str]:
    """The module's and its classes' variables that come from a clock, chance or the machine, with their formulas."""
    with suppress(OSError, SyntaxError, ValueError), tokenize.open(file or "") as source:
        return _volatile_in(source.read())
    return {}


@lru_cache(maxsize=32)
def _volatile_in(source: str) -> dict[str, str]:
    formulas: dict[str, str] = {}
    with warnings.catch_warnings(action="ignore"):
        for assignment in _assignments(ast.parse(source)):
            nodes = list(ast.walk(assignment))
            targets = {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
            used = {getattr(node, "id", None) or getattr(node, "attr", None) for node in nodes} - targets
            if used & (_VOLATILE | formulas.keys()):
                earlier = [text for name, text in formulas.items() if name in used]
                formulas |= dict.fromkeys(sorted(targets), "; ".join([*earlier, ast.unparse(assignment)]))
    return formulas


def _assignments(node: ast.AST) -> Iterator[ast.AST]:
    """The assignments under `node` that run when the module is imported."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.Assign | ast.AnnAssign):
            yield child
        elif not isinstance(child, ast.FunctionDef | ast.AsyncFunctionDef):
            yield from _assignments(child)


def _instructions(code: CodeType) -> str:
    steps = [step for inner in nested_code(code) for step in dis.get_instructions(inner)]
    return "\n".join(f"{step.opname} {_argument(step.argval)}" for step in steps)


def _argument(value: object) -> str:
    if isinstance(value, CodeType):
        return value.co_name
    return repr(sorted(map(repr, value)) if isinstance(value, frozenset) else value)
