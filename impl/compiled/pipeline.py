"""From Python functions to one file of machine code, through numba and then LLVM.

Left to itself, numba optimises and assembles each function, and does so again inside each caller. Here it
only translates them, with the few of its passes that such plain code needs, and LLVM sees the whole once.

So compiled code has numbers, tuples, `range`, `abs` and `math`, with the arrays of `memory` and the vectors
of `lanes`. It has no NumPy, `min`, `max` or `:=`, and each variable keeps one type.
"""

from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

from llvmlite import binding, ir
from numba.core import compiler, typed_passes, typing, untyped_passes
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler_lock import global_compiler_lock
from numba.core.compiler_machinery import PassManager
from numba.core.cpu import CPUContext
from numba.core.typing.templates import RegistryLoader

from backproof.impl.compiled.llvm import WORD, intrinsic
from backproof.impl.compiled.memory import BlockType, read_field
from backproof.impl.garbage import seldom_swept

# The name under which each file of machine code offers its function, which takes the address of a block.
SYMBOL = "backproof_entry"

_PASSES = (
    untyped_passes.TranslateByteCode,
    untyped_passes.FixupArgs,
    untyped_passes.GenericRewrites,
    typed_passes.NopythonTypeInference,
    typed_passes.NativeLowering,
    typed_passes.NoPythonBackend,
)


class _WithoutOverloads(RegistryLoader):  # type: ignore[misc]
    """Leaves out numba's methods of arrays and strings. Declaring one loads all of numba, which is slow."""

    def new_registrations(self, name: str) -> Iterator[Any]:
        return (each for each in super().new_registrations(name) if not hasattr(each, "_overload_func"))


class _Typing(typing.Context):  # type: ignore[misc]
    def install_registry(self, registry: Any) -> None:
        self._registries.setdefault(registry, _WithoutOverloads(registry))
        super().install_registry(registry)

    def load_additional_registries(self) -> None:
        from numba.core.typing import mathdecl

        self.install_registry(mathdecl.registry)


class _Target(CPUContext):  # type: ignore[misc]
    """It knows numbers, tuples, `range` and `math`. NumPy's rules are left out, as they are slow."""

    def load_additional_registries(self) -> None:
        # Importing each of these registers it.
        from numba.cpython import builtins, iterators, mathimpl, numbers, rangeobj, tupleobj  # noqa: F401

        self.install_registry(mathimpl.registry)

    def post_lowering(self, module: Any, library: Any) -> None:
        """Our code allocates nothing, so it does without numba's runtime."""


@cache
def target() -> Any:
    """Unlike `numba.njit`, it ignores NUMBA_DISABLE_JIT: our vector type exists only in machine code."""
    return _Target(_Typing())


class _Translation(JITCodeLibrary):  # type: ignore[misc]
    """One function as LLVM's text, and the libraries of the functions that it calls."""

    def __init__(self, codegen: Any, name: str) -> None:
        super().__init__(codegen, name)
        self.text, self.callees = "", list[Any]()

    def add_ir_module(self, module: Any) -> None:
        self.text = str(module)

    def add_linking_library(self, library: Any) -> None:
        self.callees.append(library)


class _Translator(compiler.CompilerBase):  # type: ignore[misc]
    def define_pipelines(self) -> list[Any]:
        state, passes = self.state, PassManager("backproof")
        state.library = _Translation(state.targetctx.codegen(), state.func_id.func_qualname)
        for each in _PASSES:
            passes.add_pass(each)
        passes.finalize()
        return [passes]


@cache
def _translated(function: Callable[..., Any], arguments: tuple[Any, ...], inline: bool) -> Any:
    flags = compiler.Flags()
    flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = True
    flags.error_model, flags.forceinline = "numpy", inline
    contexts = target().typing_context, target()
    return compiler.compile_extra(*contexts, function, arguments, None, flags, {}, pipeline_class=_Translator)


def _call(context: Any, builder: Any, translated: Any, values: Any) -> Any:
    """Our code raises nothing, so the status is not read."""
    return context.call_internal_no_propagate(builder, translated.fndesc, translated.signature, values)[1]


def make_callable(function: Callable[..., Any], *, inline: bool) -> None:
    """Let compiled code call the function. It is translated once for each set of argument types."""

    def define(*arguments: Any) -> Any:
        translated = _translated(function, arguments, inline)

        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            context.add_linking_libs([translated.library])
            return _call(context, builder, translated, values)

        return translated.signature, emit

    intrinsic(define, function)


def machine_code(function: Callable[..., None], arguments: BlockType) -> bytes:
    """An object file for this processor, with the function as `SYMBOL`."""
    with global_compiler_lock, seldom_swept():
        context, translated = target(), _translated(function, tuple(arguments.fields.values()), True)
        front = context.create_module("entry")
        entry = ir.Function(front, ir.FunctionType(ir.VoidType(), [WORD.as_pointer()]), SYMBOL)
        # The whole block may be read at any time, which lets LLVM read a field once, ahead of a loop.
        (block,) = entry.args
        block.attributes.dereferenceable, block.attributes.align = 8 * len(arguments.format), 8
        builder = ir.IRBuilder(entry.append_basic_block())
        values = [read_field(context, builder, arguments, block, name) for name in arguments.fields]
        _call(context, builder, translated, values)
        builder.ret_void()
        module = binding.parse_assembly(str(front))
        for library in dict.fromkeys(_with_callees(translated.library)):
            module.link_in(binding.parse_assembly(library.text))
        return _assembled(module, context.codegen()._tm)


def _with_callees(library: Any) -> Iterator[Any]:
    yield library
    for callee in dict.fromkeys(library.callees):
        yield from _with_callees(callee)


def _assembled(module: Any, processor: Any) -> bytes:
    for symbol in (*module.functions, *module.global_variables):
        if not symbol.is_declaration and symbol.name != SYMBOL:
            symbol.linkage = "internal"
    options = binding.create_pipeline_tuning_options(speed_level=3)
    # Our loops are written on vectors already.
    options.loop_vectorization = options.slp_vectorization = options.loop_unrolling = False
    passes = binding.create_pass_builder(processor, options)
    passes.getModulePassManager().run(module, passes)
    return bytes(processor.emit_object(module))
