"""Imports a package, and records what that loads. origins.py runs this under the dynamic loader's trace."""

from __future__ import annotations

import importlib
import json
import os
import sys
from typing import Any


def main(output: str, request_text: str) -> None:
    request = json.loads(request_text)

    def note(**facts: Any) -> None:
        with open(output, "a") as file:
            print(json.dumps(facts), file=file)

    def on_event(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "ctypes.dlopen" and arguments[0]:
            frame = sys._getframe(1)
            while frame.f_back and f"{os.sep}ctypes{os.sep}" in frame.f_code.co_filename:
                frame = frame.f_back
            note(opened=os.fsdecode(arguments[0]), by=frame.f_code.co_filename)

    sys.addaudithook(on_event)
    try:
        importlib.import_module(request["package"])
        note(imports=True)
    finally:
        note(modules=sorted({name.partition(".")[0] for name in sys.modules}))
    note(providers=_find_providers(request["package"], request["symbols"]))
    os._exit(0)


def _find_providers(package: str, symbols: list[str]) -> dict[str, str]:
    """Return the file that provides each symbol. Globally loaded libraries come before the package's own."""
    import ctypes

    class SymbolInfo(ctypes.Structure):
        _fields_ = (("file", ctypes.c_char_p), *((name, ctypes.c_void_p) for name in ("base", "name", "address")))

    modules = [module for name, module in list(sys.modules.items()) if name.partition(".")[0] == package]
    files = (getattr(module, "__dict__", {}).get("__file__") for module in modules)
    scopes = [ctypes.CDLL(file) for file in (None, *(file for file in files if str(file).endswith(".so")))]
    found, info = {}, SymbolInfo()
    for symbol in symbols:
        function = next((getattr(scope, symbol) for scope in scopes if hasattr(scope, symbol)), None)
        if function and scopes[0].dladdr(function, ctypes.byref(info)):
            found[symbol] = os.path.realpath(os.fsdecode(info.file))
    return found
