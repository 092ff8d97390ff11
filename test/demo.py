"""`make demo`: stock `eb` installs the official PyTorch wheel into build/demo, and tests it on the way."""

import os
import shlex
import subprocess
import sys
from pathlib import Path

from test.support import installations
from test.support.eb import lmod_environment

EASYCONFIG = f"PyTorch-{installations.WHEEL_VERSION}.eb"
MODULE = f"PyTorch/.{installations.WHEEL_VERSION}-EXPERIMENTAL"
IMPORT_TORCH = f"module load {MODULE} && python -c 'import torch; print(torch.__version__, torch.__file__)'"


def system_python(prefix):
    """The easyconfig is for the system's Python 3.11. Provide one that has only pip."""
    if not (prefix / "python" / "bin" / "pip").exists():
        subprocess.run([installations.python311(), "-m", "venv", prefix / "python"], check=True)
    return prefix / "python" / "bin"


def settings(prefix):
    """Return the settings that a site has in its profile."""
    tool = {"LMOD_CMD": os.environ["LMOD_CMD"]} if os.environ.get("LMOD_CMD") else lmod_environment()
    return {
        **tool,
        "PATH": os.pathsep.join([str(system_python(prefix)), str(Path(sys.executable).parent), os.environ["PATH"]]),
        "EB_PYTHON": sys.executable,
        "EASYBUILD_PREFIX": str(prefix),
        "EASYBUILD_SOURCEPATH": f"{prefix / 'sources'}:{installations.wheel_files()}",
        # The system's own settings could send the demo into its real software tree.
        "XDG_CONFIG_DIRS": str(prefix),
        "XDG_CONFIG_HOME": str(prefix),
        "MODULEPATH": str(prefix / "modules" / "all"),
        **({"EASYBUILD_ALLOW_USE_AS_ROOT_AND_ACCEPT_CONSEQUENCES": "1"} if os.geteuid() == 0 else {}),
    }


def write_profile(prefix):
    lines = [
        'module() { eval "$("$LMOD_CMD" bash "$@")"; }',
        'if [ -n "${LOADEDMODULES:-}" ]; then module --force purge; fi',
        'unset "${!EASYBUILD_@}"',
        *(f"export {name}={shlex.quote(value)}" for name, value in settings(prefix).items()),
    ]
    (prefix / "profile.sh").write_text("\n".join(lines) + "\n")
    return prefix / "profile.sh"


def run(profile, command):
    print(f"\n$ {command}", flush=True)
    return subprocess.run(["bash", "-c", f'source "$0" && {command}', profile], cwd=profile.parent).returncode


def main(prefix=installations.ROOT / "build" / "demo"):
    profile = write_profile(prefix)
    install = f"eb --use-experimental-easyconfigs --rebuild {EASYCONFIG}"
    code = run(profile, install) or run(profile, IMPORT_TORCH)
    if code == 0:
        print(f"\nTo continue by yourself, in bash: source {shlex.quote(str(profile))}")
        runs = prefix.glob(f"software/PyTorch/{installations.WHEEL_VERSION}-EXPERIMENTAL/easybuild/*-tests")
        code = run(profile, f"eb-pytorch check-policy {max(runs).relative_to(prefix)}")
    return code


if __name__ == "__main__":
    sys.exit(main())
