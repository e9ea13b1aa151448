"""A Numba pipeline that optimizes and emits machine code once for each kernel.

The default pipeline does both for every function, and again for each caller that links it. Here an
internal function stays unoptimized LLVM IR until a kernel links it. No process-wide setting of
Numba changes.
"""

from typing import Any

import llvmlite.binding as llvm
from numba.core import codegen, compiler, funcdesc, typed_passes, untyped_passes
from numba.core.compiler_machinery import LoweringPass, PassManager, register_pass

from exemplar_core.runtime.lowering import Lowering
from exemplar_core.runtime.structs import convert_to_struct
from exemplar_core.runtime.type_inference import ReplaceExtrema, memoize_context


class _InternalLibrary(codegen.JITCodeLibrary):  # type: ignore[misc]
    """One function's IR, without its callees."""

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def finalize(self) -> None:
        self._finalized = True


class _KernelLibrary(_InternalLibrary):
    """A kernel with its Python wrapper and all that it calls."""

    def add_ir_module(self, module: Any) -> None:
        for function in module.functions:
            if function.name.startswith("_ZN7cpython") and function.blocks:
                # The wrapper only calls Python's C API, so optimizing it gains nothing.
                function.attributes.add("noinline")
                function.attributes.add("optnone")
        super().add_ir_module(module)

    def finalize(self) -> None:
        module = self._final_module
        exported = {value.name for value in _list_definitions(module)}
        for library in _collect_dependencies(self, {}):
            module.link_in(library._get_module_for_linking(), preserve=True)
        for value in _list_definitions(module):
            if value.name not in exported:
                value.linkage = llvm.Linkage.internal
        # Kernels are vectorized by hand, so unrolling their loops would mostly add code.
        tuning = llvm.create_pipeline_tuning_options(speed_level=3)
        tuning.loop_unrolling = False
        builder = llvm.create_pass_builder(self._codegen._tm, tuning)
        passes = builder.getModulePassManager()
        passes.add_refprune_pass()
        passes.run(module, builder)
        self._finalize_final_module()


def _list_definitions(module: Any) -> list[Any]:
    values = [*module.functions, *module.global_variables]
    return [value for value in values if not value.is_declaration]


def _collect_dependencies(library: Any, visited: dict[Any, None]) -> dict[Any, None]:
    """Add the libraries that `library` needs to the ordered set `visited`."""
    for dependency in library._linking_libraries:
        if dependency not in visited:
            visited[dependency] = None
            # Any other library already contains its dependencies.
            if type(dependency) is _InternalLibrary:
                _collect_dependencies(dependency, visited)
    return visited


@register_pass(mutates_CFG=False, analysis_only=False)
class _LowerFunction(LoweringPass):  # type: ignore[misc]
    _name = "exemplar_lowering"

    def __init__(self) -> None:
        super().__init__()

    def run_pass(self, state: Any) -> bool:
        context, flags, is_internal = state.targetctx, state.flags, state.flags.no_cpython_wrapper
        library_class = _InternalLibrary if is_internal else _KernelLibrary
        library = state.library = library_class(context.codegen(), state.func_id.func_qualname)
        library.enable_object_caching()
        descriptor = funcdesc.PythonFunctionDescriptor.from_specialized_function(
            state.func_ir, state.typemap, state.return_type, state.calltypes,
            mangler=context.mangler, inline=flags.forceinline, noalias=False, abi_tags=(),
        )  # fmt: skip
        with context.push_code_library(library):
            lowering = Lowering(context, library, descriptor, state.func_ir, state.metadata)
            lowering.lower()
            if not is_internal:
                lowering.create_cpython_wrapper(flags.release_gil)
        # Numba uses an internal function's entry point only as a key.
        entry = (
            object() if is_internal else context.get_executable(library, descriptor, lowering.env)
        )
        context.insert_user_function(entry, descriptor, [library])
        state["cr"] = compiler._LowerResult(descriptor, lowering.call_helper, entry, lowering.env)
        state.args = state.pipeline.caller_types
        return True


_PASSES = [
    untyped_passes.TranslateByteCode,
    untyped_passes.FixupArgs,
    untyped_passes.IRProcessing,
    untyped_passes.GenericRewrites,
    untyped_passes.InlineInlinables,
    ReplaceExtrema,
    untyped_passes.ReconstructSSA,
    typed_passes.NopythonTypeInference,
    typed_passes.PreLowerStripPhis,
    typed_passes.InlineOverloads,
    typed_passes.IRLegalization,
    _LowerFunction,
    typed_passes.NoPythonBackend,
]


class Pipeline(compiler.CompilerBase):  # type: ignore[misc]
    """Omits the passes for closures, `with`, literal unrolling and fused array expressions."""

    def define_pipelines(self) -> list[Any]:
        self.caller_types = self.state.args
        self.state.typingctx = memoize_context(self.state.typingctx)
        if not self.state.flags.no_cpython_wrapper:
            self.state.args = tuple(map(convert_to_struct, self.caller_types))
        manager = PassManager("exemplar")
        for compiler_pass in _PASSES:
            # Legalization inserts the deletions of variables, which only reference counts need.
            if self.state.flags.nrt or compiler_pass is not typed_passes.IRLegalization:
                manager.add_pass(compiler_pass)
        manager.finalize()
        return [manager]
