"""Passing a named tuple of arrays by reference.

Numba passes a tuple as all its fields, and an array as seven numbers, so each helper of a kernel would take some 600
arguments. That doubles the time to compile. A kernel therefore begins with `state = by_reference(state)`, after which
reading a field loads it from one copy on the stack.
"""

from typing import Any, TypeVar

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.imputils import lower_getattr_generic
from numba.core.typing.templates import AttributeTemplate, infer_getattr
from numba.extending import lower_builtin, models, register_model, type_callable

Fields = TypeVar("Fields")


def by_reference(fields: Fields) -> Fields:
    """For use within the kernel that calls this. It does nothing without the compiler."""
    return fields


class Reference(types.Type):  # type: ignore[misc]
    def __init__(self, target: Any) -> None:
        self.target = target
        super().__init__(f"&{target.instance_class.__name__}")

    @property
    def key(self) -> Any:
        return self.target


@register_model(Reference)
class _Pointer(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, reference: Reference) -> None:
        super().__init__(manager, reference, manager.lookup(reference.target).get_value_type().as_pointer())


# An `overload` would have to be inlined, and Numba then drops stores to a reference's arrays as dead code.
@type_callable(by_reference)  # type: ignore[untyped-decorator]
def _reference_type(_: Any) -> Any:
    return lambda fields: Reference(fields)


@lower_builtin(by_reference, types.BaseNamedTuple)  # type: ignore[untyped-decorator]
def _copy_to_the_stack(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    pointer = cgutils.alloca_once_value(builder, arguments[0])
    # Empty assembly hides where the pointer comes from, so that no load can move ahead of the copy.
    kind = ir.FunctionType(pointer.type, [pointer.type])
    return builder.asm(kind, "", "=r,0,~{memory}", [pointer], side_effect=True)


@infer_getattr
class _FieldTypes(AttributeTemplate):  # type: ignore[misc]
    key = Reference

    def generic_resolve(self, reference: Reference, name: str) -> Any:
        field = reference.target[reference.target.fields.index(name)]
        return Reference(field) if isinstance(field, types.BaseNamedTuple) else field


@lower_getattr_generic(Reference)  # type: ignore[untyped-decorator]
def _read_field(context: Any, builder: Any, reference: Reference, pointer: Any, name: str) -> Any:
    index = reference.target.fields.index(name)
    field = cgutils.gep_inbounds(builder, pointer, 0, index)
    if isinstance(reference.target[index], types.BaseNamedTuple):
        return field
    target = reference.target[index]
    if not isinstance(target, types.Array):
        return _load_constant(builder, field)
    if (target.ndim, target.layout) != (1, "C"):
        return builder.load(field)
    # Fewer instructions compile sooner, so only the address and the length are loaded.
    model, kind = context.data_model_manager[target], context.get_value_type(target)
    itemsize = context.get_abi_sizeof(context.get_data_type(target.dtype))
    place = model.get_field_position
    known = {place("itemsize"): itemsize, place("strides"): [itemsize]}
    array = ir.Constant(kind, [known.get(position) for position in range(len(kind.elements))])
    data, length = (
        _load_constant(builder, cgutils.gep_inbounds(builder, field, 0, place(part))) for part in ("data", "nitems")
    )
    array = builder.insert_value(builder.insert_value(array, data, place("data")), length, place("nitems"))
    return builder.insert_value(array, length, [place("shape"), 0])


def _load_constant(builder: Any, pointer: Any) -> Any:
    """Marked as a value that never changes, so that LLVM need not load it again after every store."""
    value = builder.load(pointer)
    value.set_metadata("invariant.load", builder.module.add_metadata([]))
    return value
