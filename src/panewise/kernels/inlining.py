"""Compiling the parts of kernels. This leans on Numba's private names, as `cache` does.

Numba would optimise each part, and make machine code of it, before doing both again in every function that calls it.
Here that is done once, in the kernel, which saves a third of the time that a first run spends on compiling.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

from numba import types
from numba.core import codegen, compiler, cpu
from numba.core.registry import cpu_target
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin

_NEEDLESS = {"with_lifting", "inline_closure_likes", "nopython_rewrites"}


class Compiler(compiler.CompilerBase):  # type: ignore[misc]
    """Without the passes for what no kernel has: closures, `with`, and arithmetic on whole arrays."""

    def define_pipelines(self) -> list[Any]:
        pipeline = compiler.DefaultPassBuilder.define_nopython_pipeline(self.state)
        pipeline.passes = [entry for entry in pipeline.passes if entry[0].name() not in _NEEDLESS]
        pipeline.finalize()
        return [pipeline]


class _Unoptimised(codegen.JITCodeLibrary):  # type: ignore[misc]
    """Code that is only ever linked into other code."""

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


def _widened(kind: Any) -> Any:
    """So that a part is not compiled again for each width of integer that it is given."""
    kind = types.unliteral(kind)
    return types.int64 if isinstance(kind, types.Integer) and kind.signed else kind


def inline_in_kernels(function: Callable[..., Any], options: dict[str, Any]) -> None:
    @cache
    def compiled(kinds: tuple[Any, ...]) -> Any:
        flags, target = compiler.Flags(), cpu_target.target_context
        cpu.CPUTargetOptions.parse_as_flags(flags, {**options, "nopython": True, "forceinline": True})
        flags.no_compile = flags.no_cpython_wrapper = True
        library = _Unoptimised(target.codegen(), function.__qualname__)
        return compiler.compile_extra(
            cpu_target.typing_context, target, function, kinds, None, flags, {}, library, Compiler
        )

    class Typing(AbstractTemplate):  # type: ignore[misc]
        key = function

        def generic(self, kinds: tuple[Any, ...], named: dict[str, Any]) -> Any:
            return None if named else compiled(tuple(map(_widened, kinds))).signature

    infer_global(function, types.Function(Typing))

    @lower_builtin(function, types.VarArg(types.Any))  # type: ignore[untyped-decorator]
    def call(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        part = compiled(signature.args)
        context.add_linking_libs([part.library])
        return context.call_internal(builder, part.fndesc, signature, arguments)
