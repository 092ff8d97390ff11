"""Find shared libraries and read their dynamic sections, without needing binutils on the target."""

from __future__ import annotations

import mmap
import struct
from pathlib import Path

SHT_DYNAMIC = 6
DT_RPATH, DT_RUNPATH = 15, 29


def list_mapped_libraries() -> list[Path]:
    mappings = (line.split(None, 5) for line in Path("/proc/self/maps").read_text().splitlines())
    paths = {Path(fields[5]) for fields in mappings if len(fields) == 6 and ".so" in fields[5]}
    return sorted(path for path in paths if path.is_file())


def is_elf64(path: Path) -> bool:
    with open(path, "rb") as file:
        return file.read(5) == b"\x7fELF\x02"


def read_search_paths(path: Path) -> list[str]:
    """Return the folders in the RPATH and RUNPATH of a 64-bit ELF file."""
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        order = "<" if data[5] == 1 else ">"
        (table,) = struct.unpack_from(order + "Q", data, 0x28)
        entry_size, count = struct.unpack_from(order + "HH", data, 0x3A)
        sections = [struct.unpack_from(order + "IIQQQQI", data, table + i * entry_size) for i in range(count)]
        folders = []
        for _, kind, _, _, offset, size, link in sections:
            if kind != SHT_DYNAMIC:
                continue
            strings = sections[link][4]
            for tag, value in struct.iter_unpack(order + "qQ", data[offset : offset + size]):
                if tag in (DT_RPATH, DT_RUNPATH):
                    start = strings + value
                    folders += data[start : data.find(b"\0", start)].decode(errors="replace").split(":")
        return folders
