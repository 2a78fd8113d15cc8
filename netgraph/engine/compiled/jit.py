"""How kernels are compiled and cached."""

import gc
import hashlib
import os
import signal
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils, event
from numba.extending import intrinsic, overload

from netgraph.engine.compiled.helper_compiler import HelperCompiler

Function = TypeVar("Function", bound=Callable[..., Any])

# Kernels never allocate, so Numba's reference counting is switched off: it would cost more than the work.
_OPTIONS = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
_HELPER_OPTIONS = _OPTIONS | {"no_cpython_wrapper": True, "pipeline_class": HelperCompiler}

# Numba's cache watches only a function's own file, so cached names carry a digest of the engine's files.
_PACKAGE = Path(__file__).parents[2]
_PATTERNS = ("engine/compiled/*.py", "engine/models/*.py", "engine/*.py", "ops/columns.py", "limits.py")
_SOURCES = [path for pattern in _PATTERNS for path in sorted(_PACKAGE.glob(pattern))]
_DIGEST = hashlib.sha256(b"".join(path.read_bytes() for path in _SOURCES)).hexdigest()[:10]


def record(**fields: str) -> np.dtype[Any]:
    return np.dtype((np.record, np.dtype(list(fields.items()), align=True)))


def as_ids(array: Any) -> Any:
    """Unsigned, which spares the kernels a test for negative indices. Any other layout would compile them again."""
    return np.require(array, np.int32, ["C", "W"]).view(np.uint32)


def inline(function: Function) -> Function:
    """A helper that is compiled into its callers, so that passing it tuples of arrays is free."""
    return numba.njit(forceinline=True, **_HELPER_OPTIONS)(function)


@inline
def unsigned(index: int) -> Any:
    """An id as a 64-bit number that is known not to be negative, which spares each use as an index a test."""
    return np.int64(index) & (2**63 - 1)


def prefetch(array: Any, index: int) -> None:
    """Have the processor start to load an element that is needed soon. It does nothing without the compiler."""


@overload(prefetch, strict=False, jit_options=_OPTIONS | {"forceinline": True})  # type: ignore[untyped-decorator]
def _compiled_prefetch(array: Any, index: Any) -> Any:
    return lambda array, index: _llvm_prefetch(array, np.int64(index))


@intrinsic  # type: ignore[untyped-decorator]
def _llvm_prefetch(_: Any, array: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data, number = context.make_array(array)(context, builder, arguments[0]).data, ir.IntType(32)
        address = builder.bitcast(builder.gep(data, [arguments[1]]), cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [address.type, number, number, number])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, number(0), number(3), number(1)])  # to read, into every cache, as data

    return numba.void(array, index), generate


def view(function: Function) -> Function:
    """A helper that returns a slice. Without reference counts, Numba allows that only if it pastes the body in."""
    return numba.njit(inline="always", **_OPTIONS)(function)


def helper(function: Function) -> Function:
    """A function that kernels call, too large or too rare to be worth inlining."""
    return numba.njit(**_HELPER_OPTIONS)(function)


def kernel(function: Function) -> Function:
    """An entry point, cached beside the package, else in the user's cache, else in a private temporary folder."""
    function.__qualname__ += f"_{_DIGEST}"
    with suppress(RuntimeError):
        return numba.njit(cache=True, **_OPTIONS)(function)
    setting = numba.config.CACHE_DIR
    try:
        folder = Path(tempfile.gettempdir(), f"netgraph-{os.getuid()}")
        folder.mkdir(mode=0o700, exist_ok=True)
        if folder.lstat().st_uid == os.getuid() and not folder.lstat().st_mode & 0o022:
            numba.config.CACHE_DIR = str(folder)
        return numba.njit(cache=True, **_OPTIONS)(function)
    except (AttributeError, OSError, RuntimeError):
        print(
            "netgraph: no folder can hold the compiled engine; set NUMBA_CACHE_DIR to keep it.",
            file=sys.stderr,
        )
        return numba.njit(**_OPTIONS)(function)
    finally:
        numba.config.CACHE_DIR = setting


class _Announcer(event.Listener):  # type: ignore[misc]
    announced = interrupted = False

    def on_start(self, _: Any) -> None:
        if not self.announced:
            self.announced = True
            print("netgraph: compiling a part of the engine, which takes 5 to 30 s and is done once.", file=sys.stderr)
        self.on_end(None)

    def on_end(self, _: Any) -> None:
        if self.interrupted:
            raise KeyboardInterrupt

    def interrupt(self, *_: Any) -> None:
        self.interrupted = True
        raise KeyboardInterrupt


@contextmanager
def announcing() -> Iterator[None]:
    """Say so if a kernel called inside the block misses the cache.

    LLVM's callbacks swallow exceptions, so a Ctrl-C is also remembered, and raised again at the next chance.
    """
    announcer = _Announcer()
    usual = signal.getsignal(signal.SIGINT) is signal.default_int_handler
    with ExitStack() as stack, event.install_listener("numba:compile", announcer):
        if usual and threading.current_thread() is threading.main_thread():
            stack.callback(signal.signal, signal.SIGINT, signal.signal(signal.SIGINT, announcer.interrupt))
        if gc.isenabled():  # the compiler makes many objects and frees few, so collecting would only slow it
            gc.disable()
            stack.callback(gc.enable)
        yield
    announcer.on_end(None)
