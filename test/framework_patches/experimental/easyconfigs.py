"""Helpers for the tests of experimental easyconfigs."""

import hashlib
import os

from test.support import installations
from test.support.eb import Site

FLAG = "--use-experimental-easyconfigs"
EXPERIMENTAL = "experimental = True\n"
ON_LIB = "dependencies = [('lib', '1.0')]\n"
MATURE_FOLDER, EXPERIMENTAL_FOLDER = "repo/easyconfigs", "repo/experimental/easyconfigs"
SBATCH = """\
#!/bin/bash
[ "$1" = --version ] && { echo "slurm 23.02.1"; exit; }
echo "$*" >> "$EASYBUILD_PREFIX/submitted"
while [ "$1" != --wrap ]; do shift; done
echo "($2) || exit" >> "$EASYBUILD_PREFIX/queue"
echo "Submitted batch job $(wc -l < "$EASYBUILD_PREFIX/queue")"
"""


class RepositorySite(Site):
    """A site whose robot path is laid out like the easyconfigs repository, with no easyconfig in its working folder."""

    def __post_init__(self):
        super().__post_init__()
        (self.folder / MATURE_FOLDER).mkdir(parents=True)
        self.environment["EASYBUILD_ROBOT_PATHS"] = str(self.folder / MATURE_FOLDER)

    def add(self, name, more="", folder=None, version="1.0", toolchain=None, easyblock="ConfigureMake", kind="tools"):
        written = self.easyconfig(name, version, more, easyblock)
        text = written.read_text().replace("'tools'", repr(kind))
        written.unlink()
        if toolchain:
            text = text.replace("SYSTEM", f"{{'name': {toolchain!r}, 'version': '12.3.0'}}", 1)
        folder = folder or (EXPERIMENTAL_FOLDER if EXPERIMENTAL in more else MATURE_FOLDER)
        ending = f"-{toolchain}-12.3.0" if toolchain else ""
        return self.write(f"{folder}/{name[0].lower()}/{name}/{name}-{version}{ending}.eb", text)

    def add_toolchains(self):
        """Provide GCC and its subtoolchain, as modules that keep the system's compiler."""
        bundle = {"version": "12.3.0", "easyblock": "Bundle", "kind": "compiler"}
        self.add("GCCcore", **bundle)
        self.add("GCC", "dependencies = [('GCCcore', '12.3.0')]\naltroot = altversion = 'GCCcore'\n", **bundle)
        self.environment["EASYBUILD_DISABLE_RPATH"] = "1"

    def use_hierarchy(self):
        self.environment["EASYBUILD_MODULE_NAMING_SCHEME"] = "HierarchicalMNS"
        self.environment["MODULEPATH"] = str(self.folder / "modules/all/Core")

    def use_environment_modules(self):
        prefix = installations.conda("environment-modules").prefix
        del self.environment["LMOD_CMD"]
        self.environment.update(
            MODULES_CMD=str(prefix / "libexec/modulecmd.tcl"),
            MODULESHOME=str(prefix),
            PATH=f"{self.environment['PATH']}{os.pathsep}{prefix / 'bin'}",
            EASYBUILD_MODULES_TOOL="EnvironmentModules",
            EASYBUILD_MODULE_SYNTAX="Tcl",
        )

    def use_mock_slurm(self):
        """Jobs wait in the file `queue`, in the order submitted."""
        for name, text in (("sbatch", SBATCH), ("scontrol", "#!/bin/sh\n")):
            self.write(f"slurm/{name}", text).chmod(0o755)
        self.environment["PATH"] = f"{self.folder / 'slurm'}{os.pathsep}{self.environment['PATH']}"

    def shell(self, script):
        function = 'module() { eval "$("${LMOD_CMD:-$MODULES_CMD}" bash "$@")"; }'
        return self.run(["bash", "-c", f"{function}\n{script}"]).stdout

    def installed(self):
        return sorted(f"{path.parent.name}/{path.name}" for path in self.folder.glob("software/[!.]*/*"))

    def written(self):
        """Return the content of everything that an installation may change."""
        return {
            str(path.relative_to(self.folder)): hashlib.sha256(path.read_bytes()).hexdigest()
            for folder in ("software", "modules", "build", "ebfiles_repo")
            for path in (self.folder / folder).rglob("*")
            if path.is_file()
        }

    def refusal(self, *arguments):
        written, installed = self.written(), self.installed()
        output = self.eb(*arguments, succeeds=False)
        assert self.written() == written
        assert self.installed() == installed
        return output
