"""Compiling the functions that kernels call only as a part of those kernels.

Numba optimises each function and makes machine code for it, and does both again within every caller, at every depth.
Python never calls a helper, so all but the last time is wasted, and that is half of the first compile.
"""

from typing import Any

from llvmlite import binding, ir
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler


class HelperCompiler(Compiler):  # type: ignore[misc]
    def define_pipelines(self) -> Any:
        self.state.library = _LinkedOnly(self.state.targetctx.codegen(), self.state.func_id.func_qualname)
        return super().define_pipelines()


class _LinkedOnly(JITCodeLibrary):  # type: ignore[misc]
    def _optimize_final_module(self) -> None:
        """The kernel's own library will."""

    def _finalize_final_module(self) -> None:
        """Give the execution engine no code, but only the variables in which Numba keeps functions' environments."""
        code, variables = self._final_module, ir.Module()  # type: ignore[has-type]
        for name in (variable.name for variable in code.global_variables if "NumbaEnv" in variable.name):
            variable = ir.GlobalVariable(variables, ir.IntType(8).as_pointer(), name)
            variable.linkage, variable.initializer = "common", variable.value_type(None)
        self._final_module = binding.parse_assembly(str(variables))
        super()._finalize_final_module()
        self._variables, self._final_module = self._final_module, code
