"""Started by path as `python boot.py MODULE ARGUMENT...`; calls that worker module's `main`.

The package is loaded under a private name, so that nothing of ours shadows a module of the target.
"""

import importlib
import importlib.util
import os
import sys

if __name__ == "__main__":
    folder = os.path.dirname(os.path.realpath(__file__))
    sys.path[:] = [entry for entry in sys.path if os.path.realpath(entry) != folder]
    spec = importlib.util.spec_from_file_location("_teststep_worker", os.path.join(folder, "__init__.py"))
    if spec is None:
        sys.exit(f"cannot load {folder}")
    sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    importlib.import_module(f"{spec.name}.{sys.argv[1]}").main(*sys.argv[2:])
