"""DLPack producers and capsule inspection, written with ctypes from the DLPack specification."""

import ctypes
from ctypes import POINTER, c_char_p, c_int32, c_int64, c_uint8, c_uint16, c_uint32, c_uint64, c_void_p, py_object

LEGACY, VERSIONED = b"dltensor", b"dltensor_versioned"
READ_ONLY, IS_COPIED = 1, 2
CPU, CUDA = 1, 2
INT, UINT, FLOAT, BFLOAT, COMPLEX, BOOL = 0, 1, 2, 4, 5, 6

Deleter = ctypes.CFUNCTYPE(None, c_void_p)


class DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        ("device_type", c_int32),
        ("device_id", c_int32),
        ("ndim", c_int32),
        ("code", c_uint8),
        ("bits", c_uint8),
        ("lanes", c_uint16),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", c_uint64),
    )


class Managed(ctypes.Structure):
    _fields_ = (("tensor", DLTensor), ("context", c_void_p), ("deleter", Deleter))


class ManagedVersioned(ctypes.Structure):
    _fields_ = (
        ("major", c_uint32),
        ("minor", c_uint32),
        ("context", c_void_p),
        ("deleter", Deleter),
        ("flags", c_uint64),
        ("tensor", DLTensor),
    )


def python_api(name, result, *arguments):
    return ctypes.PYFUNCTYPE(result, *arguments)((name, ctypes.pythonapi))


new_capsule = python_api("PyCapsule_New", py_object, c_void_p, c_char_p, c_void_p)
capsule_name = python_api("PyCapsule_GetName", c_char_p, py_object)
capsule_pointer = python_api("PyCapsule_GetPointer", c_void_p, py_object, c_char_p)
rename_capsule = python_api("PyCapsule_SetName", ctypes.c_int, py_object, c_char_p)


def contents(capsule):
    """The struct in a capsule, which the caller must keep alive."""
    name = capsule_name(capsule)
    return (ManagedVersioned if name == VERSIONED else Managed).from_address(capsule_pointer(capsule, name))


class Exporter:
    """Offers an array through DLPack alone."""

    def __init__(self, array):
        self._array = array

    def __dlpack__(self, **options):
        return self._array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self._array.__dlpack_device__()


class LegacyExporter(Exporter):
    """A producer from before DLPack 1.0, which rejects `max_version`."""

    def __dlpack__(self, stream=None):
        return self._array.__dlpack__(stream=stream)


class Producer:
    """Exports a float32 buffer in a hand-made capsule, and counts the calls of its deleter."""

    # A consumer may hold the struct after a test has dropped its producer.
    _alive = []  # noqa: RUF012

    def __init__(self, buffer, shape, strides=None, *, versioned=True, flags=0, major=1, **fields):
        self._alive.append(self)
        self.buffer, self.deleted, self.streams = buffer, 0, []
        tensor = DLTensor(data=buffer.ctypes.data, device_type=CPU, ndim=len(shape), code=FLOAT, bits=32, lanes=1)
        tensor.shape = (c_int64 * len(shape))(*shape)
        if strides is not None:
            tensor.strides = (c_int64 * len(strides))(*strides)
        for name, value in fields.items():
            setattr(tensor, name, value)
        self.managed = ManagedVersioned(major=major, flags=flags) if versioned else Managed()
        self.managed.tensor, self.managed.deleter = tensor, Deleter(self._delete)
        self.capsule = new_capsule(ctypes.addressof(self.managed), VERSIONED if versioned else LEGACY, None)

    def _delete(self, _):
        self.deleted += 1

    def __dlpack__(self, *, stream=None, **_):
        self.streams.append(stream)
        return self.capsule

    def __dlpack_device__(self):
        return self.managed.tensor.device_type, 0
