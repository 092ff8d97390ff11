"""Checks Python's compiled standard modules against published values. It also runs on Python 2.7."""

import binascii
import glob
import importlib
import os
import sys
import sysconfig

TEXT = b"123456789"
# What the programs gzip, bzip2 and xz make of it.
PACKED = {
    "zlib": "1f8b080000000000000333343236313533b7b004002639f4cb09000000",
    "bz2": "425a6839314159265359fc89191800000008003fe02000220d0c0832621e0def29c177245385090fc8919180",
    "lzma": "5d00000400ffffffffffffffff00188c82b6c411345c4ee7107de0fffd148000",
}
# A Python that loads such a module was built with it.
DEPENDENCIES = {
    "zlib": "ZLIB", "bz2": "BZIP2", "lzma": "XZ", "sqlite3": "SQLITE", "ctypes": "LIBFFI", "ssl": "OPENSSL",
    "readline": "LIBREADLINE",
}  # fmt: skip


def check_compression(module):
    packed = binascii.unhexlify(PACKED[module.__name__])
    unpacked = module.decompress(packed, 31) if module.__name__ == "zlib" else module.decompress(packed)
    return unpacked == TEXT and module.decompress(module.compress(TEXT * 5000)) == TEXT * 5000


def check_hashes(module):
    # The example of FIPS 180.
    return module.sha256(b"abc").hexdigest() == "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad"


def check_database(module):
    database = module.connect(":memory:")
    database.execute("create table numbers (n)")
    database.executemany("insert into numbers values (?)", [(n,) for n in range(1, 1001)])
    return database.execute("select sum(n * n) from numbers").fetchone() == (1000 * 1001 * 2001 // 6,)


def check_calls(module):
    numbers = (module.c_int * 4)(3, 1, 4, 2)
    pointer = module.POINTER(module.c_int)
    compare = module.CFUNCTYPE(module.c_int, pointer, pointer)(lambda one, other: one[0] - other[0])
    module.CDLL(None).qsort(numbers, module.c_size_t(4), module.c_size_t(module.sizeof(module.c_int)), compare)
    return list(numbers) == [1, 2, 3, 4]


def check_xml(module):
    parser, names = module.ParserCreate(), []
    parser.StartElementHandler = lambda name, values: names.append((name, values))
    parser.Parse("<a><b c='&lt;'/></a>", True)
    return names == [("a", {}), ("b", {"c": "<"})]


CHECKS = {
    "zlib": check_compression,
    "bz2": check_compression,
    "lzma": check_compression,
    "hashlib": check_hashes,
    "sqlite3": check_database,
    "ctypes": check_calls,
    "pyexpat": check_xml,
    "ssl": lambda module: len(module.SSLContext(getattr(module, "PROTOCOL_TLS_CLIENT", 2)).get_ca_certs()) == 0,
    "readline": lambda module: module.get_current_history_length() == 0,
    "decimal": lambda module: str(module.Decimal(2).sqrt()) == "1.414213562373095048801688724",
    "math": lambda module: abs(module.exp(1) - 2.718281828459045) + abs(module.sin(module.pi / 6) - 0.5) < 1e-14,
    "struct": lambda module: module.pack(">d", 1.5) == binascii.unhexlify("3ff8000000000000"),
    "unicodedata": lambda module: module.name(b"\xc3\xa9".decode("utf-8")) == "LATIN SMALL LETTER E WITH ACUTE",
}


def is_expected(name):
    """Return False for an optional module with which this Python was never built."""
    if name not in DEPENDENCIES:
        return True
    if name == "lzma" and sys.version_info[0] == 2:
        return False
    states = [sysconfig.get_config_var("MODULE_" + start + name.upper() + "_STATE") for start in ("", "_")]
    was_built = "yes" in states or not {name, "_" + name}.isdisjoint(compiled + list(sys.builtin_module_names))
    return was_built or "EBROOT" + DEPENDENCIES[name] in os.environ


if not os.path.realpath(sys.executable).startswith(os.path.realpath(os.environ["EBROOTPYTHON"]) + "/"):
    print("NOT TESTED: the module has no Python of its own")
    sys.exit(77)
folders = [folder for folder in sys.path if folder.endswith("lib-dynload")]
compiled = [os.path.basename(path).split(".")[0] for folder in folders for path in glob.glob(folder + "/*.so")]
for each in compiled:
    # A build keeps a module that it could not import under the second name.
    if not each.startswith(("_test", "xx", "_xx", "_ctypes_test")) and not each.endswith("_failed"):
        importlib.import_module(each)
for each in sorted(filter(is_expected, CHECKS)):
    if not CHECKS[each](importlib.import_module(each)):
        sys.exit("FAULT: Python's module " + each + " gives wrong results.")
