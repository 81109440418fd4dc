import gc
import subprocess
import sys
from typing import NamedTuple

import numba
import numpy as np
import pytest

from driftrec.compute.compiler import KernelCompiler
from driftrec.compute.jit import formula, routine
from driftrec.models.ranking.lists import Policy


def compiled(function):
    return numba.njit(pipeline_class=KernelCompiler)(function)


@formula
def _scaled(value, by=2):
    if value < 0:
        raise ValueError("negative")
    return value * by


@routine
def _sum_scaled(values):
    total = 0
    for value in values:
        total += _scaled(value) + _scaled(value, by=10)
    return total


@formula
def _copies(policy):
    return policy.most_copies + len(policy)


def test_kernels_share_formulas_of_any_depth():
    values = np.arange(4)
    assert compiled(lambda values: _sum_scaled(values))(values) == 72
    assert compiled(lambda values: _sum_scaled(values[:3]) + _scaled(1))(values) == 38


@formula
def _halved(value):
    return value // 2


@formula
def _halved_once_removed(value):
    return _halved(value)


@formula
def _halved_twice_removed(value):
    return _halved_once_removed(value)


@formula
def _dead_call(value):
    return _halved(value) if value & 0 else 0


def test_a_formula_is_linked_although_its_first_call_is_dead_code():
    @compiled
    def kernel(value):
        return _dead_call(value) + _halved_twice_removed(value)

    assert kernel(4) == 2


def test_a_formula_has_no_machine_code_of_its_own():
    kernel = compiled(lambda value: _scaled(value))
    assert kernel(4) == 8
    (result,) = kernel.overloads.values()
    (library,) = {each for each in result.library._linking_libraries if each.name == "_scaled"}
    assert library._compiled_object is None
    assert result.library._compiled_object is not None


def test_an_error_in_a_formula_reaches_python():
    with pytest.raises(ValueError, match="negative"):
        compiled(lambda values: _sum_scaled(values))(np.array([1, -1]))


def test_code_that_numba_compiles_as_usual_can_use_our_tuples_and_formulas():
    class Foreign(NamedTuple):
        share: float
        most_copies: int

    usual = numba.njit(lambda policy: _copies(policy))
    ours = compiled(lambda policy: usual(policy))
    assert ours(Policy(0.5, 3)) == usual(Policy(0.5, 3)) == ours(Foreign(0.5, 3)) == 5


def test_compiling_leaves_the_garbage_collector_as_it_was():
    before = gc.get_threshold()
    with pytest.raises(numba.TypingError):
        compiled(lambda value: value.absent)(1)
    assert gc.get_threshold() == before


def test_a_cached_kernel_runs_without_loading_the_compiler(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "import math, sys\n"
        "import numpy as np\n"
        "from driftrec.compute.jit import kernel\n"
        "@kernel\n"
        "def first_logarithm(values):\n"
        "    return math.log2(values[0])\n"
        "print(first_logarithm(np.array([8.0])), 'numba.np.arraymath' in sys.modules)\n"
    )
    printed = [subprocess.check_output([sys.executable, script], text=True) for _ in range(2)]
    assert printed == ["3.0 True\n", "3.0 False\n"]
