"""numba's compiler, changed so that a kernel is optimised and made machine code only once.

Left alone, numba does both for every formula, and again for each caller that has inlined it. This
is the only module that relies on numba's internals, and the reason for the cap on its version.
"""

import gc
from typing import Any

import llvmlite.binding as llvm
from numba import types
from numba.core.caching import FunctionCache
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler, Flags
from numba.extending import models, register_model


class _Library(JITCodeLibrary):  # type: ignore[misc]
    def _optimize_functions(self, module: Any) -> None:
        """Just enough to make each function small before it is copied into its callers."""
        module.data_layout = self._codegen._data_layout
        for function in module.functions:
            if function.is_declaration:
                continue
            passes = llvm.create_new_function_pass_manager()
            passes.add_sroa_pass()
            passes.add_instruction_combine_pass()
            passes.add_simplify_cfg_pass()
            passes.run(function, self._codegen._pass_builder())


class _FormulaLibrary(_Library):
    """One formula's intermediate code, which only ever runs as part of a kernel."""

    def finalize(self) -> None:
        self._finalized = True

    def get_pointer_to_function(self, name: str) -> int:
        self._ensure_finalized()
        return 0

    @property
    def codegen(self) -> "_FormulaLibrary":
        """numba asks for this to call `set_env`, which would write into the machine code."""
        return self

    def set_env(self, name: str, environment: Any) -> None:
        pass


class _KernelLibrary(_Library):
    """A kernel together with every formula that it reaches."""

    def finalize(self) -> None:
        callees_first: dict[Any, None] = {}

        def reach(libraries: list[Any]) -> None:
            for library in libraries:
                if library not in callees_first and isinstance(library, _FormulaLibrary):
                    reach(library._linking_libraries)
                callees_first[library] = None

        reach(self._linking_libraries)
        # LLVM links only the functions that something calls by then, so callers go first.
        self._linking_libraries: list[Any] = list(reversed(callees_first))
        super().finalize()

    def _optimize_final_module(self) -> None:
        for function in self._final_module.functions:
            if function.linkage == llvm.Linkage.linkonce_odr:
                function.linkage = llvm.Linkage.internal
        passes, builder = self._codegen._module_pass_manager()
        passes.run(self._final_module, builder)


class _QuickFlags(Flags):  # type: ignore[misc]
    """numba compares flags for every operation that it types, by building two dicts each time."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _QuickFlags) and self._values == other._values

    def __hash__(self) -> int:
        return len(self._values)


class _Compiler(Compiler):  # type: ignore[misc]
    LIBRARY: type[_Library]

    def compile_extra(self, function: Any) -> Any:
        state = self.state
        state.flags = _QuickFlags(state.flags)
        state.library = self.LIBRARY(state.targetctx.codegen(), function.__qualname__)
        state.library.enable_object_caching()
        return super().compile_extra(function)


class FormulaCompiler(_Compiler):
    """Compiles a formula as far as intermediate code."""

    LIBRARY = _FormulaLibrary


class KernelCompiler(_Compiler):
    """Compiles a kernel and its formulas as one."""

    LIBRARY = _KernelLibrary

    def compile_extra(self, function: Any) -> Any:
        usual = gc.get_threshold()
        gc.set_threshold(100_000)  # numba makes millions of objects, and most of them last
        try:
            return super().compile_extra(function)
        finally:
            gc.set_threshold(*usual)


class KernelCache(FunctionCache):  # type: ignore[misc]
    """Loads a kernel without first importing all that numba could compile."""

    def load_overload(self, signature: Any, context: Any) -> Any:
        with self._guard_against_spurious_io_errors():
            return self._load_overload(signature, context)


class _WholeTuple(models.TupleModel):  # type: ignore[misc]
    """A tuple that is passed as one argument, not as seven for each array in it."""

    def get_argument_type(self) -> Any:
        return self.get_value_type()

    def as_argument(self, builder: Any, value: Any) -> Any:
        return value

    def from_argument(self, builder: Any, value: Any) -> Any:
        return value


@register_model(types.NamedTuple)
def _tuple_model(manager: Any, numba_type: Any) -> Any:
    """Other packages' tuples stay as they are, since their cached code expects that."""
    is_ours = numba_type.instance_class.__module__.startswith("driftrec.")
    return (_WholeTuple if is_ours else models.TupleModel)(manager, numba_type)
