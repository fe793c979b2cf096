"""The CPU's kernels, compiled for a GPU from the same source. Only loads and stores differ."""

import hashlib
import math
from collections.abc import Callable
from contextlib import suppress
from functools import cache, wraps
from importlib import import_module
from pathlib import Path
from threading import RLock
from types import FunctionType
from typing import Any

from llvmlite import ir
from numba import types
from numba.cuda.extending import intrinsic
from numba.extending import is_jitted

from fitkit.kernels import simd
from fitkit.kernels.compile import SOURCES, inlined
from fitkit.kernels.simd import SINGLE_LANES, pick_lanes

cuda: Any = import_module("numba.cuda")  # its annotations are those of a simulator

# A GPU moves 16 bytes at once only on such a boundary. Vectors of doubles, and all that are
# stored, must start on one, or the kernel stops with an error.
ALIGNMENT = 16
BLOCK = 64  # threads
MIN_BLOCKS = 128  # Numba warns of fewer

gpu_lock = RLock()  # threads take turns, so that one batch at a time fills the memory

# As on the CPU, the cache on disk is keyed on every file that a kernel may call.
_SOURCES = SOURCES + b"".join(map(Path.read_bytes, sorted(Path(__file__).parent.glob("*.py"))))
_VERSION = hashlib.blake2b(_SOURCES, digest_size=6).hexdigest()
_ADDRESS = ir.IntType(64)


def _singles(builder: Any, element: Any) -> Any:
    """Sixteen singles from anywhere, picked from five aligned reads in place of many small ones."""
    address = builder.ptrtoint(element, _ADDRESS)
    quad = ir.VectorType(ir.FloatType(), 4)
    quads = []
    for offset in (0, 16, 32, 48, 60):  # in bytes: of every fourth single, and of the last
        start = builder.and_(builder.add(address, _ADDRESS(offset)), _ADDRESS(-ALIGNMENT))
        quads.append(builder.load(builder.inttoptr(start, quad.as_pointer()), align=ALIGNMENT))
    lower = pick_lanes(builder, quads[0], range(8), quads[1])
    upper = pick_lanes(builder, quads[2], range(8), quads[3])
    vector = pick_lanes(builder, lower, range(SINGLE_LANES), upper)
    rest = pick_lanes(builder, quads[4], 4 * list(range(4)))
    # Shift by the 0 to 3 singles that the address lies past its boundary, one bit at a time.
    for shift in (2, 1):
        bit = builder.and_(address, _ADDRESS(4 * shift))
        is_set = builder.icmp_unsigned("!=", bit, _ADDRESS(0))
        later = range(shift, shift + SINGLE_LANES)
        vector = builder.select(is_set, pick_lanes(builder, vector, later, rest), vector)
        rest = builder.select(is_set, pick_lanes(builder, rest, later), rest)
    return vector


def _in_aligned_reads(load: Any) -> Any:
    """The GPU's form of `simd.load` or `simd.load_wide`."""

    @intrinsic
    def aligned_load(typing: Any, data: Any, index: Any) -> Any:
        signature, plain = load.__wrapped__(typing, data, index)

        def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            if data.dtype == types.float32:
                return _singles(builder, builder.gep(arguments[0], [arguments[1]]))
            vector = plain(context, builder, signature, arguments)
            vector.align = ALIGNMENT
            return vector

        return signature, build

    return aligned_load


@intrinsic
def _store(typing: Any, data: Any, index: Any, value: Any) -> Any:
    """`simd.store`, in aligned writes."""
    signature, plain = simd.store.__wrapped__(typing, data, index, value)  # type: ignore[attr-defined]

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        plain(context, builder, signature, arguments)
        builder.block.instructions[-1].align = ALIGNMENT

    return signature, build


@inlined
def _itself(fields: Any) -> Any:
    return fields


_REPLACED = {
    "load": _in_aligned_reads(simd.load),
    "load_wide": _in_aligned_reads(simd.load_wide),
    "store": _store,
    "reference": _itself,
}


@cache
def translated(function: Any) -> Any:
    """One of the CPU's kernels as a device function.

    Its code is compiled again, among globals in which `load`, `store` and the kernels that it calls
    are the GPU's. Every call is inlined there, so a tuple is its own `reference`.
    """
    source = function.py_func
    names = source.__globals__ | _REPLACED
    for name in names.keys() & source.__code__.co_names:
        if is_jitted(names[name]):
            names[name] = translated(names[name])
    return device(FunctionType(source.__code__, names))


def device(function: Callable[..., Any]) -> Any:
    """A function that only the GPU calls."""
    return cuda.jit(function, device=True, forceinline=True)


def kernel(function: Callable[..., None]) -> Callable[..., None]:
    """A kernel, cached on disk. Its first argument is the number of threads that it needs."""
    function.__qualname__ += f"_{_VERSION}"
    compiled = cuda.jit(function)
    with suppress(RuntimeError):  # no folder can be written, as on some batch nodes
        compiled.enable_caching()

    @wraps(function)
    def launch(threads: int, *arguments: Any) -> None:
        blocks = max(math.ceil(threads / BLOCK), MIN_BLOCKS)
        with gpu_lock:
            compiled[blocks, BLOCK](*(map_nested(_for_numba, item) for item in arguments))

    return launch


def map_nested(function: Callable[[Any], Any], item: Any) -> Any:
    """Apply a function to an item; or, if that is a named tuple, to all that it holds."""
    if isinstance(item, tuple):
        return type(item)(*(map_nested(function, part) for part in item))
    return function(item)


def _for_numba(item: Any) -> Any:
    """CuPy's arrays as Numba's, which alone it can type within tuples."""
    return cuda.as_cuda_array(item, sync=False) if cuda.is_cuda_array(item) else item
