"""From a kernel to its machine code. This leans on Numba's private names, so the package asks for one minor release.

Numba would optimise each part, and make machine code of it, before doing both again in every function that calls it.
Here that is done once, in the kernel, which saves a third of the time that a first run spends on compiling.
"""

import ctypes
from collections.abc import Callable
from functools import cache
from typing import Any

import numba
import numpy as np
from numba import types
from numba.core import cgutils, codegen, compiler, cpu
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin

from panewise.kernels.jit.entry import add_entry
from panewise.kernels.jit.loading import Array, Group, Kind

_OPTIONS = {"nopython": True, "error_model": "numpy", "_nrt": False}  # no allocating, so no counting of references
_NEEDLESS = {
    "with_lifting",
    "inline_closure_likes",
    "make_function_op_code_to_jit_function",
    "nopython_rewrites",
    "inline_inlinables",
    "inline_overloads",
    "ir_legalization",  # it marks where each variable dies
}
_SCALARS = {bool: types.boolean, int: types.int64, float: types.float64, None: types.none}


class _Compiler(compiler.CompilerBase):  # type: ignore[misc]
    """Without the passes for what no kernel has: closures, `with`, arithmetic on whole arrays, and memory to free."""

    def define_pipelines(self) -> list[Any]:
        pipeline = compiler.DefaultPassBuilder.define_nopython_pipeline(self.state)
        pipeline.passes = [entry for entry in pipeline.passes if entry[0].name() not in _NEEDLESS]
        pipeline.finalize()
        return [pipeline]


class _KernelLibrary(codegen.AOTCodeLibrary):  # type: ignore[misc]
    """Code that Numba does not load, and optimises only once."""

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        builder = self._codegen._pass_builder()
        builder.getModulePassManager().run(self._final_module, builder)

    def _finalize_final_module(self) -> None:
        self._finalized = True


class _StepLibrary(_KernelLibrary):
    """Code that is only ever linked into other code."""

    def _optimize_final_module(self) -> None:
        pass


def _compile(function: Callable[..., Any], kinds: tuple[Any, ...], library: type[_KernelLibrary]) -> Any:
    flags, target = compiler.Flags(), cpu_target.target_context
    cpu.CPUTargetOptions.parse_as_flags(flags, {**_OPTIONS, "forceinline": library is _StepLibrary})
    flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = True
    code = library(target.codegen(), function.__qualname__)
    return compiler.compile_extra(cpu_target.typing_context, target, function, kinds, None, flags, {}, code, _Compiler)


def _numba_type(kind: Kind) -> Any:
    if isinstance(kind, Array):
        layout = "C" if kind.contiguous else "A"
        return types.Array(numba.from_dtype(kind.dtype), kind.dimensions, layout, readonly=not kind.writable)
    if isinstance(kind, Group):
        return types.BaseTuple.from_types([_numba_type(part) for part in kind.parts], kind.holder)
    return numba.from_dtype(kind) if isinstance(kind, np.dtype) else _SCALARS[kind]


def compile_kernel(function: Callable[..., Any], arguments: Kind, *, holds_gil: bool) -> bytes:
    """An object file whose entry runs the kernel."""
    with global_compiler_lock:
        kernel = _compile(function, _numba_type(arguments).types, _KernelLibrary)
        add_entry(kernel.target_context, kernel.library, kernel.fndesc, holds_gil=holds_gil)
        machine_code: bytes = kernel.library.emit_native_object()
        _refuse_unknown_functions(kernel.library._final_module)
    return machine_code


def _refuse_unknown_functions(module: Any) -> None:
    """Some operations call Numba's own libraries. A process that has not imported them would crash on such code."""
    process = ctypes.CDLL(None)
    for function in module.functions:
        if function.is_declaration and not function.name.startswith("llvm.") and not hasattr(process, function.name):
            raise TypeError(f"The kernel {module.name} calls {function.name}, which is not of C or Python.")


def declare(steps: list[Callable[..., Any]], intrinsics: list[tuple[Callable[..., Any], object]]) -> None:
    with global_compiler_lock:
        for function in steps:
            _declare_step(function)
        for function, returns in intrinsics:
            _declare_intrinsic(function, returns)


def _declare(function: Callable[..., Any], signature: Callable[..., Any], lower: Callable[..., Any]) -> None:
    class Typing(AbstractTemplate):  # type: ignore[misc]
        key = function

        def generic(self, kinds: tuple[Any, ...], named: dict[str, Any]) -> Any:
            return None if named else signature(kinds)

    infer_global(function, types.Function(Typing))
    lower_builtin(function, types.VarArg(types.Any))(lower)


def _widened(kind: Any) -> Any:
    """So that a step is not compiled again for each width of integer that it is given."""
    kind = types.unliteral(kind)
    return types.int64 if isinstance(kind, types.Integer) and kind.signed else kind


@cache
def _declare_step(function: Callable[..., Any]) -> None:
    @cache
    def compiled(kinds: tuple[Any, ...]) -> Any:
        return _compile(function, kinds, _StepLibrary)

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        part = compiled(signature.args)
        context.add_linking_libs([part.library])
        return context.call_internal(builder, part.fndesc, signature, arguments)

    _declare(function, lambda kinds: compiled(tuple(map(_widened, kinds))).signature, lower)


def _as_words(kind: Any) -> Any:
    if isinstance(kind, types.BaseTuple):
        return types.UniTuple(types.int64, len(kind))
    return kind if isinstance(kind, types.Array | types.Float) else types.int64


@cache
def _declare_intrinsic(function: Callable[..., Any], returns: Any) -> None:
    result = types.Tuple([_SCALARS[part] for part in returns]) if isinstance(returns, tuple) else _SCALARS[returns]

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        given = []
        for kind, value in zip(signature.args, arguments, strict=True):
            if isinstance(kind, types.Array):
                given.append(context.make_array(kind)(context, builder, value))
            else:
                given.append(cgutils.unpack_tuple(builder, value) if isinstance(kind, types.BaseTuple) else value)
        made = function(builder, *given)
        return context.make_tuple(builder, result, made) if isinstance(returns, tuple) else made

    _declare(function, lambda kinds: result(*map(_as_words, kinds)), lower)
