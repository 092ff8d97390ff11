"""Usage: imports.py MODULE... Imports them in that order, and prints each that fails."""

import importlib
import sys

for name in sys.argv[1:]:
    try:
        importlib.import_module(name)
    except Exception as error:
        print(f"failed: {name}: {type(error).__name__}: {error}".replace("\n", " "))
