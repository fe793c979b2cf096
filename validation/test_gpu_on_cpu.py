"""The GPU's search, run on the CPU with a GPU's rules for memory. That needs the extra, but no GPU.

Numba's own simulator runs kernels as Python, which vectors of LLVM cannot be. So here the search is
compiled for the CPU with the GPU's reads of singles. Any other vector is moved to the boundary
below it, so that one which would stop a GPU spoils the result.
"""

from types import SimpleNamespace

import numpy as np
import pytest

pytest.importorskip("numba_cuda")
from llvmlite import ir
from numba import njit, types

from fitkit import CostFunction, Model, Parameter, ToyFactory
from fitkit.fitters.gpu import compile as gpu
from fitkit.fitters.gpu import fitter as gpu_fitter
from fitkit.fitters.gpu import kernels
from fitkit.fitters.table.kernels import search
from fitkit.kernels import simd
from fitkit.toys.counts import as_batch

THREADS = 3


def on_boundary(builder, data, index):
    word = ir.IntType(64)
    address = builder.ptrtoint(builder.gep(data, [index]), word)
    return builder.inttoptr(builder.and_(address, word(-gpu.ALIGNMENT)), data.type), word(0)


def strict_load(load):
    @simd.intrinsic
    def strict(typing, data, index):
        signature, plain = load.__wrapped__(typing, data, index)

        def build(context, builder, signature, arguments):
            if data.dtype == types.float32:
                return gpu._singles(builder, builder.gep(arguments[0], [arguments[1]]))
            return plain(context, builder, signature, on_boundary(builder, *arguments))

        return signature, build

    return strict


@simd.intrinsic
def strict_store(typing, data, index, value):
    signature, plain = simd.store.__wrapped__(typing, data, index, value)

    def build(context, builder, signature, arguments):
        plain(context, builder, signature, (*on_boundary(builder, *arguments[:2]), arguments[2]))

    return signature, build


@pytest.fixture(scope="module")
def strict_search():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(gpu, "device", njit(error_model="numpy"))
        patch.setitem(gpu._REPLACED, "load", strict_load(simd.load))
        patch.setitem(gpu._REPLACED, "load_wide", strict_load(simd.load_wide))
        patch.setitem(gpu._REPLACED, "store", strict_store)
        patch.delitem(gpu._REPLACED, "reference")
        gpu.translated.cache_clear()
        yield gpu.translated(search.fit_counts)
    gpu.translated.cache_clear()


def cost_of(bins, axes, varying):
    x = np.linspace(0, 1, bins)
    parameters = [Parameter(name, np.linspace(0, 1, 7), limits=(0, 1)) for name in "abc"[:axes]]

    def predict(a, b=0.0, c=0.0):
        return 40 + 10 * a * (1.1 + np.cos(3 * x + 2 * b)) + 3 * c * x

    smooth = 0.01 * np.exp(-(np.subtract.outer(x, x) ** 2))
    errors = {"fractional_covariance": smooth, "sources": {"size": lambda a, **_: a * x}}
    if varying:
        errors["covariance"] = lambda a, **_: (1 + a) * np.eye(bins) + smooth
    return CostFunction(Model.from_function(parameters, predict, **errors), predict(0.4).round())


@pytest.mark.parametrize("ensemble", ["prior", "nominal"])
@pytest.mark.parametrize(
    ("bins", "axes", "varying"), [(1, 1, False), (13, 2, True), (6, 3, False), (70, 2, False)]
)
def test_the_search_gives_the_cpus_minima(
    strict_search, monkeypatch, bins, axes, varying, ensemble
):
    cost = cost_of(bins, axes, varying)
    point = dict.fromkeys("abc"[:axes], 0.3)
    batch, points = as_batch(cost, ToyFactory(cost, seed=1, ensemble=ensemble).generate(point, 30))
    host = cost.fitter({}, "compiled")
    screen = host.screen(with_auxiliary=batch.has_auxiliary)
    expected = host.fit(batch, points)

    # NumPy stands in for CuPy, whose arrays start on a boundary too.
    stand_in = SimpleNamespace(asarray=lambda array, order="C": simd.aligned(array))
    monkeypatch.setattr(gpu_fitter, "cupy", stand_in)
    table = gpu_fitter._uploaded_table(host._arrays)
    parts = [gpu_fitter._padded(part) for part in host._arrays.memory(screen.arrays)]
    memory = search.SearchMemory(*(simd.aligned(np.tile(part, (THREADS, 1))) for part in parts))
    values = np.full((len(points), 2), np.inf)
    toys = (batch.counts, batch.auxiliary, screen(batch.shifted_counts), points.copy(), values)
    monkeypatch.setattr(kernels, "_fit_counts", strict_search)
    for thread in range(THREADS):
        monkeypatch.setattr(kernels, "cuda", SimpleNamespace(grid=lambda _, thread=thread: thread))
        kernels.fit_counts.__wrapped__(table, memory, screen.margin, screen.arrays, *toys)

    assert values[:, 0] == pytest.approx(expected.at_point, abs=1e-5)
    assert values[:, 1] == pytest.approx(expected.minimum, abs=1e-4)
