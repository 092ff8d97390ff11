"""Usage: hdf5.py FOLDER

Writes and reads a file with HDF5. The reference is the file's own bytes, which Python reads without HDF5.
"""

import ctypes
import glob
import os
import struct
import sys
import tempfile

TRUNCATE, READ_ONLY, DEFLATE = 2, 0, 1
VALUES = [number * 0.25 - 100 for number in range(6000)]


def fail(detail):
    sys.exit(f"{detail}\nFAULT: HDF5 does not store data correctly.")


def call(name, *arguments):
    function = getattr(library, name)
    function.restype = Id if "create" in name or "open2" in name or name == "H5Fopen" else ctypes.c_int
    result = function(*arguments)
    if result < 0:
        fail(f"{name} has failed.")
    return Id(result)


def find_constant(*names):
    return next(Id.in_dll(library, name) for name in names if hasattr(library, name))


def write(path):
    """Write the values twice: plainly in the other byte order, and compressed. Return where the first ones are."""
    file, size = call("H5Fcreate", path, TRUNCATE, DEFAULT, DEFAULT), (ctypes.c_uint64 * 1)(len(VALUES))
    space, offsets = call("H5Screate_simple", 1, size, None), []
    packed = call("H5Pcreate", find_constant("H5P_CLS_DATASET_CREATE_ID_g", "H5P_CLS_DATASET_CREATE_g"))
    call("H5Pset_chunk", packed, 1, (ctypes.c_uint64 * 1)(512))
    call("H5Pset_shuffle", packed)
    if library.H5Zfilter_avail(DEFLATE) > 0:
        call("H5Pset_deflate", packed, 6)
    library.H5Dget_offset.restype = ctypes.c_uint64
    for name, layout in ((b"plain", DEFAULT), (b"packed", packed)):
        data = call("H5Dcreate2", file, name, find_constant("H5T_IEEE_F64BE_g"), space, DEFAULT, layout, DEFAULT)
        call("H5Dwrite", data, DOUBLE, DEFAULT, DEFAULT, DEFAULT, (ctypes.c_double * len(VALUES))(*VALUES))
        offsets.append(library.H5Dget_offset(data))
        call("H5Dclose", data)
    call("H5Fclose", file)
    return offsets[0]


def read(path, name):
    file, values = call("H5Fopen", path, READ_ONLY, DEFAULT), (ctypes.c_double * len(VALUES))()
    data = call("H5Dopen2", file, name, DEFAULT)
    call("H5Dread", data, DOUBLE, DEFAULT, DEFAULT, DEFAULT, values)
    call("H5Dclose", data)
    call("H5Fclose", file)
    return list(values)


paths = sorted(glob.glob(os.path.join(glob.escape(sys.argv[1]), "lib*/libhdf5.so")))
if not paths:
    print("NOT TESTED: the module has no libhdf5.so")
    sys.exit(77)
# The temporary folder may be on a file system without locks.
os.environ["HDF5_USE_FILE_LOCKING"] = "FALSE"
library, version = ctypes.CDLL(paths[0]), [ctypes.c_uint() for _ in range(3)]
library.H5open()
library.H5get_libversion(*map(ctypes.byref, version))
Id = ctypes.c_int64 if (version[0].value, version[1].value) >= (1, 10) else ctypes.c_int
DEFAULT, DOUBLE = Id(0), find_constant("H5T_NATIVE_DOUBLE_g")
with tempfile.TemporaryDirectory() as folder:
    path = os.path.join(folder, "data.h5").encode()
    offset = write(path)
    with open(path, "rb") as stored:
        content = stored.read()
    expected = struct.pack(f">{len(VALUES)}d", *VALUES)
    if not content.startswith(b"\x89HDF\r\n\x1a\n") or content[offset : offset + len(expected)] != expected:
        fail("The bytes in the file are not the values that were written.")
    for dataset in (b"plain", b"packed"):
        if read(path, dataset) != VALUES:
            fail(f"The {dataset.decode()} dataset is read back with other values.")
