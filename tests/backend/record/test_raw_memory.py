"""A braid tensor's `data_ptr()` is no address. Whatever would read it gives eager's answer or raises."""

import ctypes
import io
import tempfile

import numpy as np
import pytest
import torch
from support.device import DEVICE

pytestmark = [pytest.mark.braid_only, pytest.mark.cpu_target, pytest.mark.filterwarnings("ignore")]


def in_old_format(x, file):
    torch.save(x, file, _use_new_zipfile_serialization=False)
    file.seek(0)
    return torch.load(file)


def swapped(x):
    x.untyped_storage().byteswap(torch.float32)
    return x.view(torch.int32)


def inside_grad(read):
    return lambda x: torch.func.grad(lambda y: (y * float(read(x, y.detach())[1])).sum())(x)


def sizes_on(x, *sizes):
    return torch.tensor(sizes).to(x.device)


WORKING = {
    "old format in memory": lambda x: in_old_format(x, io.BytesIO()),
    "old format in a file": lambda x: in_old_format(x, tempfile.TemporaryFile()),  # noqa: SIM115
    "storage bytes": lambda x: torch.tensor(x.untyped_storage().tolist()),
    "byteswap": swapped,
    "a list of scalars": lambda x: torch.tensor([x[0], x[1]]),
    "lazy clone": torch._lazy_clone,
    "a constant's array inside vmap": lambda x: torch.vmap(lambda y: y * float(x.numpy()[1]))(x),
    "a constant's array inside grad": inside_grad(lambda x, y: x.tolist()),
    "batch sizes": lambda x: torch._pad_packed_sequence(x.view(4, 1), torch.tensor([2, 2]), False, 0.0, 2)[0],
}
MAY_RAISE = {
    "numpy inside grad": inside_grad(lambda x, y: y.numpy()),
    "dlpack inside grad": inside_grad(lambda x, y: np.from_dlpack(y)),
    "numpy inside functionalize": torch.func.functionalize(lambda y: torch.tensor((y + 1).numpy())),
    "apply_": lambda x: x.neg().apply_(abs),
    "batch sizes on the device": lambda x: torch._pad_packed_sequence(x.view(4, 1), sizes_on(x, 2, 2), False, 0.0, 2)[
        0
    ],
    "a generator's state": lambda x: torch.Generator().set_state(torch.get_rng_state().to(x.device)).get_state(),
    "sobol": lambda x: torch._sobol_engine_initialize_state_(torch.zeros(2, 30, dtype=torch.long, device=x.device), 2),
    "a host tensor on its storage": lambda x: torch.ones(4).set_(x.untyped_storage()),
    "places to split": lambda x: torch.ones(4).tensor_split(x.long())[1],
}


@pytest.mark.parametrize("name", [*WORKING, *MAY_RAISE])
def test_a_reader_works_or_raises(name):
    read = {**WORKING, **MAY_RAISE}[name]
    try:
        result = read(torch.arange(1.0, 5.0).to(DEVICE) * 1).cpu()
    except (RuntimeError, TypeError, BufferError):
        assert name in MAY_RAISE
    else:
        assert torch.equal(result, read(torch.arange(1.0, 5.0)))


@pytest.mark.skipif(not hasattr(torch.Tensor, "__dlpack_c_exchange_api__"), reason="this torch has no such table")
def test_dlpacks_exchange_table_gives_the_backing_memory():
    class Managed(ctypes.Structure):
        _fields_ = (
            ("header", ctypes.c_int64 * 4),
            ("data", ctypes.POINTER(ctypes.c_float)),
            ("device", ctypes.c_int32),
        )

    pointer_in = ctypes.PYFUNCTYPE(ctypes.POINTER(ctypes.c_void_p), ctypes.py_object, ctypes.c_char_p)
    table = pointer_in(("PyCapsule_GetPointer", ctypes.pythonapi))(
        torch.Tensor.__dlpack_c_exchange_api__, b"dlpack_exchange_api"
    )
    export = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.POINTER(ctypes.POINTER(Managed)))(table[3])
    for device in (DEVICE, "cpu"):
        x, managed = torch.arange(4.0).to(device) * 2, ctypes.POINTER(Managed)()
        assert export(x, managed) == 0
        assert (managed[0].device, managed[0].data[:4]) == (x.__dlpack_device__()[0], [0, 2, 4, 6])
        ctypes.CFUNCTYPE(None, ctypes.c_void_p)(managed[0].header[2])(managed)  # the deleter
