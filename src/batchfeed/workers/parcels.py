"""Pickling for other processes: large arrays travel beside the pickle, and errors stay whole."""

from __future__ import annotations

import io
import marshal
import pickle
import traceback
from collections.abc import Callable, Iterator, Sequence
from types import CodeType, FunctionType, TracebackType
from typing import Any, NamedTuple

import cloudpickle
import numpy as np

from batchfeed.core.tensors import is_torch
from batchfeed.core.types import Array
from batchfeed.engine.buffers import ALIGNMENT

_SMALLEST = 1 << 14  # a smaller array is part of the pickle

_Frames = list[tuple[str, int, str]]  # file, line and function


class Parcel(NamedTuple):
    pickled: bytes
    parts: list[Array]  # the bytes of each large array


def pack(value: Any) -> Parcel:
    """Pickle a value, with its large arrays beside the pickle and not copied unless strided."""
    file = io.BytesIO()
    buffers: list[pickle.PickleBuffer] = []

    def is_in_band(buffer: pickle.PickleBuffer) -> bool:
        if is_large := buffer.raw().nbytes >= _SMALLEST:
            buffers.append(buffer)
        return not is_large

    _Pickler(file, protocol=5, buffer_callback=is_in_band).dump(value)
    return Parcel(file.getvalue(), [np.frombuffer(part.raw(), np.uint8) for part in buffers])


def unpack(pickled: bytes, parts: Sequence[Array]) -> Any:
    """Unpickle what `pack` made. The large arrays in the result are views of `parts`."""
    return pickle.loads(pickled, buffers=parts)


def gather(parts: Sequence[Array], allocate: Callable[[int], Array]) -> list[Array]:
    """Aligned copies of the parts, in one allocation."""
    if not parts:
        return []
    starts = np.cumsum([0, *(len(part) + -len(part) % ALIGNMENT for part in parts)]).tolist()
    memory = allocate(starts[-1])
    copies = [memory[start:][: len(part)] for start, part in zip(starts, parts, strict=False)]
    for copy, part in zip(copies, parts, strict=True):
        copy[:] = part
    return copies


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: Any) -> Any:
        if type(value) in (np.ndarray, np.memmap) and value.nbytes and not value.dtype.hasobject:
            is_strided = value.ndim > 3 and not value.flags.c_contiguous
            if is_strided and (interleaved := np.moveaxis(value, -3, -1)).flags.c_contiguous:
                return np.moveaxis, (interleaved, -1, -3)  # it stays channels-last
            # NumPy's own way copies strided arrays and those of bfloat16 into the pickle.
            data = np.ascontiguousarray(value).reshape(-1).view(np.uint8)
            return _array, (pickle.PickleBuffer(data.data), value.dtype, value.shape)
        if is_torch(value) and _is_plain(value):
            import torch

            data = value.contiguous().reshape(-1).view(torch.uint8).numpy()
            return _tensor, (data, value.dtype, tuple(value.shape))
        if isinstance(value, BaseException):
            return _reduced_error(value)
        if isinstance(value, CodeType):  # cloudpickle drops the file's name, which errors show
            return marshal.loads, (marshal.dumps(value),)
        return super().reducer_override(value)


def _array(data: Any, dtype: np.dtype[Any], shape: tuple[int, ...]) -> Array:
    return np.frombuffer(data, np.uint8).view(dtype).reshape(shape)


def _is_plain(tensor: Any) -> bool:
    import torch

    is_dense = tensor.layout == torch.strided and not (tensor.is_quantized or tensor.is_nested)
    is_bare = type(tensor) is torch.Tensor and not (tensor.requires_grad or tensor.is_conj())
    return bool(is_dense and is_bare and tensor.is_cpu and tensor.nbytes >= _SMALLEST)


def _tensor(data: Array, dtype: Any, shape: tuple[int, ...]) -> Any:
    import torch

    return torch.from_numpy(data if data.flags.writeable else data.copy()).view(dtype).view(shape)


def _reduced_error(error: BaseException) -> tuple[Any, ...]:
    """Pickle an error with its cause and traceback, which plain pickling would drop."""
    frames = [
        (frame.f_code.co_filename, line, frame.f_code.co_name)
        for frame, line in traceback.walk_tb(error.__traceback__)
    ]
    links = (error.__cause__, error.__context__, error.__suppress_context__, frames)
    # As state, the links are restored after the error exists, so a chain may loop.
    return pickle.loads, (_pickled_alone(error),), links, None, None, _link


def _pickled_alone(error: BaseException) -> bytes:
    """The error without its chain, in the most faithful form that survives pickling."""
    for form in (error, _WithoutInit(error, vars(error)), _WithoutInit(error, {})):
        try:
            pickled: bytes = cloudpickle.dumps(form)
            if str(pickle.loads(pickled)) == str(error):
                return pickled
        except Exception:
            continue
    return pickle.dumps(RuntimeError(traceback.format_exception_only(error)[0].strip()))


class _WithoutInit:
    """Pickles as an error that is made without calling its `__init__`."""

    def __init__(self, error: BaseException, attributes: dict[str, Any]) -> None:
        self._recipe = _error_without_init, (type(error), error.args), attributes

    def __reduce__(self) -> tuple[Any, ...]:
        return self._recipe


def _error_without_init(kind: type[BaseException], arguments: tuple[Any, ...]) -> BaseException:
    error = kind.__new__(kind)
    error.args = arguments
    return error


def _link(error: BaseException, links: tuple[Any, Any, bool, _Frames]) -> None:
    """Give an unpickled error its cause, its context and a traceback with the original lines."""
    error.__cause__, error.__context__, error.__suppress_context__, frames = links
    for file, line, function in reversed(frames):
        code = _stub.__code__.replace(co_filename=file, co_name=function, co_firstlineno=line or 0)
        frame = FunctionType(code, {})().gi_frame
        error.__traceback__ = TracebackType(error.__traceback__, frame, -1, line or 0)


def _stub() -> Iterator[None]:
    """Supplies frames for rebuilt tracebacks: an unstarted generator's frame has no caller."""
    yield
