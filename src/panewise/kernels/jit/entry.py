"""The function through which Python calls a kernel: it checks the arguments' types, unpacks them and packs the result.

Numba would make one, but that calls Numba's libraries, and leaves the check to its dispatcher. This one calls only the
interpreter. It takes the constants that `loading` prepares, and the arguments, each as a tuple.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from panewise.kernels.jit.loading import ENTRY

_POINTER, _WORD, _INT = cgutils.voidptr_t, ir.IntType(64), ir.IntType(32)
_HEAD = ir.ArrayType(ir.IntType(8), object.__basicsize__ - 8)

# The first members of three structs, which NumPy's and Python's headers compile into every extension.
_OBJECT = {"head": _HEAD, "type": _POINTER}
_ARRAY = _OBJECT | {
    "data": _POINTER,
    "dimensions": _INT,
    "shape": _WORD.as_pointer(),
    "strides": _WORD.as_pointer(),
    "base": _POINTER,
    "dtype": _POINTER,
    "flags": _INT,
}
_RECORD = _OBJECT | {"size": _WORD, "data": _POINTER, "dtype": _POINTER}
_CONTIGUOUS, _WRITABLE = 0x1, 0x400  # among an array's flags


class _Entry:
    def __init__(self, context: Any, module: Any) -> None:
        function = ir.Function(module, ir.FunctionType(_POINTER, [_POINTER, _POINTER]), ENTRY)
        self._context, self._builder = context, ir.IRBuilder(function.append_basic_block())
        self._python = context.get_python_api(self._builder)
        self._constants, self._arguments = function.args
        self._constants_taken = 0
        self._mismatch = function.append_basic_block()
        with self._builder.goto_block(self._mismatch):
            not_implemented = self._python.get_c_object("_Py_NotImplementedStruct")
            self._python.incref(not_implemented)
            self._builder.ret(not_implemented)

    def build(self, kernel: Any, *, holds_gil: bool) -> None:
        builder, python, convention = self._builder, self._python, self._context.call_conv
        raiser = self._next_constant()
        arguments = self._unpack_parts(self._arguments, kernel.argtypes)
        thread = None if holds_gil else python.save_thread()
        function = self._context.declare_function(builder.module, kernel)
        status, result = convention.call_function(
            builder, function, kernel.restype, kernel.argtypes, arguments, attrs=("noinline",)
        )
        if not holds_gil:
            python.restore_thread(thread)
        with builder.if_then(status.is_user_exc, likely=False):  # such as a failed bounds check
            error = builder.load(status.excinfoptr)
            size = builder.zext(builder.extract_value(error, 1), _WORD)
            pickled = python.bytes_from_string_and_size(builder.extract_value(error, 0), size)
            python.call_function_objargs(raiser, [pickled])
            python.decref(pickled)
        self._fail_if(status.is_error)
        builder.ret(python.from_native_return(kernel.restype, result, None))

    def _next_constant(self) -> Any:
        self._constants_taken += 1
        return self._python.tuple_getitem(self._constants, self._constants_taken - 1)

    def _fail_if(self, failed: Any) -> None:
        with self._builder.if_then(failed, likely=False):
            self._builder.ret(_POINTER(None))

    def _require_equal(self, found: Any, expected: Any) -> None:
        onward = self._builder.append_basic_block()
        self._builder.cbranch(self._builder.icmp_unsigned("==", found, expected), onward, self._mismatch)
        self._builder.position_at_end(onward)

    def _member(self, value: Any, struct: dict[str, Any], name: str) -> Any:
        address = self._builder.bitcast(value, ir.LiteralStructType(struct.values()).as_pointer())
        return self._builder.load(cgutils.gep_inbounds(self._builder, address, 0, list(struct).index(name)))

    def _require_dtype(self, dtype: Any) -> None:
        kind = ir.FunctionType(_INT, [_POINTER, _POINTER, _INT])
        compare = cgutils.get_or_insert_function(self._builder.module, kind, "PyObject_RichCompareBool")
        is_equal = self._builder.call(compare, [dtype, self._next_constant(), _INT(2)])  # 2 is Py_EQ
        self._require_equal(is_equal, _INT(1))

    def _unpack(self, value: Any, kind: Any) -> Any:
        if isinstance(kind, types.BaseTuple):
            return self._context.make_tuple(self._builder, kind, self._unpack_parts(value, kind.types))
        self._require_equal(self._member(value, _OBJECT, "type"), self._next_constant())
        if isinstance(kind, types.Array):
            return self._unpack_array(value, kind)
        if isinstance(kind, types.Record):
            self._require_dtype(self._member(value, _RECORD, "dtype"))
            return self._builder.bitcast(self._member(value, _RECORD, "data"), self._context.get_value_type(kind))
        native = self._python.to_native_value(kind, value)
        self._fail_if(native.is_error)
        return native.value

    def _unpack_parts(self, value: Any, kinds: tuple[Any, ...]) -> list[Any]:
        self._require_equal(self._member(value, _OBJECT, "type"), self._next_constant())
        self._require_equal(self._python.tuple_size(value), _WORD(len(kinds)))
        return [self._unpack(self._python.tuple_getitem(value, index), kind) for index, kind in enumerate(kinds)]

    def _unpack_array(self, value: Any, kind: Any) -> Any:
        context, builder = self._context, self._builder
        self._require_dtype(self._member(value, _ARRAY, "dtype"))
        self._require_equal(self._member(value, _ARRAY, "dimensions"), _INT(kind.ndim))
        flags = builder.and_(self._member(value, _ARRAY, "flags"), _INT(_CONTIGUOUS | _WRITABLE))
        expected = (_CONTIGUOUS if kind.layout == "C" else 0) | (_WRITABLE if kind.mutable else 0)
        self._require_equal(flags, _INT(expected))
        array = context.make_array(kind)(context, builder)
        shape, strides = (
            [builder.load(cgutils.gep(builder, self._member(value, _ARRAY, name), axis)) for axis in range(kind.ndim)]
            for name in ("shape", "strides")
        )
        data = builder.bitcast(self._member(value, _ARRAY, "data"), array.data.type)
        size = context.get_abi_sizeof(context.get_data_type(kind.dtype))
        context.populate_array(array, data=data, shape=shape, strides=strides, itemsize=size, meminfo=None)
        return array._getvalue()


def add_entry(context: Any, library: Any, kernel: Any, *, holds_gil: bool) -> None:
    """`kernel` is Numba's descriptor of a function in the library."""
    module = library.create_ir_module(ENTRY)
    _Entry(context, module).build(kernel, holds_gil=holds_gil)
    library.add_ir_module(module)
