"""How this package compiles its kernels."""

import hashlib
import re
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, cast

import numba
import numpy as np
from numba.extending import overload
from numpy.typing import NDArray

from driftrec.compute.compiler import FormulaCompiler, KernelCache, KernelCompiler

type Array = NDArray[Any]

signed: Callable[[Any], int] = np.int64  # type: ignore[assignment]
"""For kernels, where arithmetic on a signed and an unsigned number would give a float."""

# Kernels allocate nothing, so they can do without reference counts, which cost more than they do.
_OPTIONS = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
_FORMULA_OPTIONS = {"pipeline_class": FormulaCompiler, "no_cfunc_wrapper": True}

_PACKAGE = Path(__file__).parents[1]
_IMPORT = re.compile(r"^from driftrec([\w.]*) import (\([^)]*|.*)", re.MULTILINE)


@cache
def _imported_files(file: Path) -> set[Path]:
    """Those of this package's modules that `file` imports at its top level."""
    found = set()
    for module, names in _IMPORT.findall(file.read_text("utf-8")):
        path = _PACKAGE.joinpath(*module.split("."))
        if path.is_dir():
            found |= {path / f"{name}.py" for name in re.findall(r"\w+", names)}
        else:
            found.add(path.with_suffix(".py"))
    return set(filter(Path.is_file, found))


@cache
def source_hash(*files: Path) -> str:
    """A hash of these files and of all that they import, and so of every formula within reach."""
    reached: set[Path] = set()
    waiting = set(files)
    while waiting:
        reached |= waiting
        waiting = set().union(*map(_imported_files, waiting)) - reached
    return hashlib.sha256(b"".join(map(Path.read_bytes, sorted(reached)))).hexdigest()[:8]


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function that Python calls. It is cached on disk and releases the GIL."""
    # numba's cache misses changes to formulas in other files, but it does go by name.
    function.__qualname__ += f"_{source_hash(Path(function.__code__.co_filename))}"
    compiled: Any = numba.njit(nogil=True, pipeline_class=KernelCompiler, **_OPTIONS)(function)
    compiled._cache = KernelCache(function)
    return cast(Function, compiled)


def inline_as(function: Callable[..., Any], choose: Callable[..., Any]) -> None:
    """Let kernels inline, in place of `function`, what `choose` returns for the argument types."""
    for target, options in (("cpu", _FORMULA_OPTIONS), ("cuda", {})):
        inlined = options | {"forceinline": True}
        overload(function, target=target, strict=False, jit_options=inlined)(choose)


def formula[Function: Callable[..., Any]](function: Function) -> Function:
    """Mark a plain function that kernels inline, on whichever device they run."""
    inline_as(function, lambda *_, **__: function)
    return function


def routine[Function: Callable[..., Any]](function: Function) -> Function:
    """Mark a function that only CPU kernels call, and that is too large to gain from inlining."""
    options = _FORMULA_OPTIONS | {"forceinline": False}  # or it is inherited from the caller
    register = overload(function, target="cpu", strict=False, jit_options=options)
    register(lambda *_, **__: function)
    return function
