"""How much a kernel computes and moves. Nothing here depends on a chip."""

from __future__ import annotations

from dataclasses import dataclass, replace
from math import prod

from perfguard_sim.cost.kernel import Attention, Kernel, TensorSpec
from perfguard_sim.cost.types import UNKNOWN, classify

_BLOCK_BITS = 256  # Vector cores move whole blocks of 32 bytes.
_READS_WHAT_IT_WRITES = ("slice", "stridedslice", "asstrided")
_ROWLESS_CLASSES = ("batch_norm", "window", "fill", UNKNOWN)
_BACKWARD_ATTENTION = 2.5  # Five products against two.


@dataclass(frozen=True)
class Product:
    """A batch of matrix products (m, k) x (k, n)."""

    batch: float
    m: float
    n: float
    k: float

    @property
    def flops(self) -> float:
        return 2 * self.batch * self.m * self.n * self.k


@dataclass(frozen=True)
class Work:
    """A kernel's demands."""

    kind: str
    name: str
    bytes: float
    elements: float
    """What passes through the vector units."""
    flops: float = 0.0
    """On the cube."""
    cube_rate: float = 1.0
    """The cube's speed for these data, against half precision."""
    product: Product | None = None
    """The shape in which the cube does its flops, where that is known."""
    rows: float = 0.0
    """Separate runs of elements, each with a fixed cost."""
    ragged: bool = False
    """Those runs are not whole blocks."""


def work_of(kernel: Kernel) -> Work:
    """Count a kernel's work. A cube kernel whose shapes make no sense is counted as an unknown type."""
    kind, name = classify(kernel.type)
    tensors = (*kernel.inputs, *kernel.outputs)
    work = Work(kind, name, _bytes(kernel, kind, name), max((tensor.elements for tensor in tensors), default=0))
    if kind in _CUBE_WORK:
        work = _CUBE_WORK[kind](kernel, work) or replace(work, kind=UNKNOWN)
    else:
        work = _vector_work(kernel, work)
    if kernel.flops is not None:
        if work.kind == UNKNOWN and kernel.flops > 0:
            work = replace(work, kind="matmul", cube_rate=_cube_rate(kernel.inputs))
        work = replace(work, flops=kernel.flops)
    return work if kernel.bytes is None else replace(work, bytes=kernel.bytes)


def _bytes(kernel: Kernel, kind: str, name: str) -> float:
    read, written = (sum(tensor.bytes for tensor in side) for side in (kernel.inputs, kernel.outputs))
    if kind == "fill":
        return written or read  # AtomicAddrClean lists what it clears as its input.
    if kernel.inputs and (kind == "gather" or name in _READS_WHAT_IT_WRITES):
        source = kernel.inputs[0].bytes
        return read - source + (written if kind == "gather" else min(source, written)) + written
    if _updates_a_part(kernel, kind, name):
        return 2 * (read - kernel.inputs[0].bytes)
    if name.startswith("apply") and not any(tensor.shape for tensor in kernel.outputs):
        return 1.75 * read  # Of parameter, two moments and gradient, three are written back.
    return read + written


def _updates_a_part(kernel: Kernel, kind: str, name: str) -> bool:
    if (kind != "scatter" and name != "viewcopy") or name == "nlllossgrad":
        return False
    return len(kernel.inputs) > 1 and bool(kernel.outputs) and kernel.inputs[0].shape == kernel.outputs[0].shape


def _vector_work(kernel: Kernel, work: Work) -> Work:
    tensors = [tensor for tensor in (*kernel.inputs, *kernel.outputs) if tensor.elements > 1]
    if work.name.startswith("foreach"):
        total = max(sum(tensor.elements for tensor in kernel.outputs), work.elements)
        return replace(work, elements=total)
    if not tensors or work.kind in _ROWLESS_CLASSES:
        return work
    if work.kind == "gather" or work.name in _READS_WHAT_IT_WRITES:
        tensors = [max(kernel.outputs or tensors, key=lambda tensor: tensor.elements)]
    elif _updates_a_part(kernel, work.kind, work.name):
        tensors = [max(kernel.inputs[1:], key=lambda tensor: tensor.elements)]
    elif work.kind == "scatter":
        tensors = tensors[:1]
    largest = max(tensors, key=lambda tensor: tensor.elements)
    work = replace(work, elements=largest.elements)
    if work.kind == "elementwise" and len({tensor.elements for tensor in tensors}) == 1:
        return work  # Without broadcasting, the data are one long run.
    if work.kind == "reduce" and all(tensor.elements <= 1 for tensor in kernel.outputs):
        return work
    length = _row_length(largest)
    if work.kind == "layout":
        length = min(_row_length(tensor) for tensor in tensors if tensor.elements == largest.elements)
    return replace(work, rows=largest.elements / max(length, 1), ragged=length * largest.bits % _BLOCK_BITS != 0)


def _row_length(tensor: TensorSpec) -> int:
    return tensor.shape[-1] if tensor.shape else 1


def _cube_rate(operands: tuple[TensorSpec, ...]) -> float:
    return 16 / min(max((tensor.bits for tensor in operands[:2]), default=16), 32) if _narrow(operands) else 0.25


def _narrow(operands: tuple[TensorSpec, ...]) -> bool:
    return all(tensor.bits <= 16 for tensor in operands[:2])


def _with_product(work: Work, product: Product, rate: float) -> Work:
    elements = product.batch * product.m * product.n
    return replace(work, flops=product.flops, product=product, cube_rate=rate, elements=elements)


def _matmul(kernel: Kernel, work: Work) -> Work | None:
    if len(kernel.inputs) < 2 or not kernel.outputs or not kernel.inputs[0].shape:
        return None
    left, right = kernel.inputs[:2]
    out = (1, 1, *kernel.outputs[0].shape)
    if work.name == "groupedmatmul":
        total = sum(tensor.elements for tensor in kernel.outputs)
        rows = total / max(out[-1], 1)
        groups = max(min(prod(right.shape[:-2]), rows), 1)
        product = Product(groups, rows / groups, out[-1], left.shape[-1])
    elif len(right.shape) <= 2 and len(left.shape) != 2:  # Leading axes fold into M.
        m = prod(out[:-1])
        product = Product(1, m, out[-1], left.elements / max(m, 1))
    else:
        product = Product(prod(out[:-2]), out[-2], out[-1], prod(left.shape[-2:]) / max(out[-2], 1))
    return _with_product(work, product, _cube_rate(kernel.inputs))


def _convolution(kernel: Kernel, work: Work) -> Work | None:
    data = tuple(tensor for tensor in kernel.inputs if len(tensor.shape) > 2)
    if len(data) < 2 or not kernel.outputs or len(kernel.outputs[0].shape) < 3:
        return None
    result = kernel.outputs[0]
    if "backpropfilter" in work.name:
        weight, narrow_side = result, data[1]
    elif "backpropinput" in work.name:
        weight, narrow_side = data[0], data[1]
    else:
        weight, narrow_side = data[1], data[0] if "transpose" in work.name or "deconv" in work.name else result
    channels = max(weight.shape[0], 1)
    positions, window = narrow_side.elements / channels, weight.elements / channels
    rate = max(_cube_rate(data), 0.5)  # Single-precision convolutions run as HF32.
    counted = _with_product(work, Product(1, positions, channels, window), rate)
    return replace(counted, elements=result.elements)


def _attention(kernel: Kernel, work: Work) -> Work | None:
    shape = kernel.attention
    if shape is None:
        if len(kernel.inputs) < 2 or any(len(tensor.shape) != 4 for tensor in kernel.inputs[:2]):
            return None
        batch, heads, query_length, head_size = kernel.inputs[0].shape
        shape = Attention(batch, heads, query_length, kernel.inputs[1].shape[2], head_size)
    scores = float(shape.query_length * shape.key_length)
    if shape.causal:
        overlap = min(shape.query_length, shape.key_length)
        scores -= overlap * (overlap - 1) / 2
    scores *= shape.batch * shape.heads * (_BACKWARD_ATTENTION if work.name.endswith("grad") else 1)
    return replace(
        work,
        name="increflashattention" if shape.query_length == 1 and not work.name.endswith("grad") else work.name,
        flops=4 * scores * shape.head_size,
        cube_rate=_cube_rate(kernel.inputs),
        elements=scores,
        rows=shape.batch * shape.heads * shape.query_length,
    )


_CUBE_WORK = {"matmul": _matmul, "convolution": _convolution, "attention": _attention}
