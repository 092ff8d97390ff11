"""Small software trees, laid out as EasyBuild does it, with real libraries and a real modules tool."""

import json
import sys
from dataclasses import dataclass

from test.support import installations
from test.support.eb import HEADER, Site
from test.teststep.general.building import library, program

LUA = {
    "start": 'local root = "{root}"\nconflict("{name}")\n',
    "load": 'depends_on("{}")\n',
    "use": 'prepend_path("MODULEPATH", "{}")\n',
    "path": 'prepend_path("{}", pathJoin(root, "{}"))\n',
    "end": 'setenv("EBROOT{variable}", root)\nsetenv("EBVERSION{variable}", "{version}")\n',
}
TCL = {
    "start": "#%Module\nset root {root}\nconflict {name}\n",
    "load": "if {{ ![ is-loaded {0} ] }} {{\n    module load {0}\n}}\n",
    "use": 'module use "{}"\n',
    "path": "prepend-path\t{}\t\t$root/{}\n",
    "end": 'setenv\tEBROOT{variable}\t\t"$root"\nsetenv\tEBVERSION{variable}\t\t"{version}"\n',
}
SEARCH_PATHS = {"PATH": "bin", "LD_LIBRARY_PATH": "lib", "PYTHONPATH": "lib/python3/site-packages", "PERL5LIB": "perl"}


@dataclass
class Checked:
    code: int
    output: str
    report: dict

    @property
    def verdicts(self):
        return {each["name"]: each["verdict"] for each in self.report["modules"]}

    def find_cause(self, module):
        (cause,) = (each for each in self.report["causes"] if module in each["modules"])
        return cause

    def list_checks(self, module):
        (entry,) = (each for each in self.report["modules"] if each["name"] == module)
        return {check["id"]: check["outcome"] for check in entry["checks"]}


def check_tree(site, *options, folder="tree-check", before=(), **variables):
    command = [sys.executable, "-m", "easybuild.teststep", "check-tree", *options, "--output-dir", folder]
    done = site.run([*before, *map(str, command)], **variables)
    report = site.folder / folder / "report.json"
    return Checked(done.returncode, done.stdout, json.loads(report.read_text()) if report.is_file() else {})


def use_environment_modules(site):
    (command,) = installations.conda("environment-modules").prefix.glob("**/modulecmd.tcl")
    del site.environment["LMOD_CMD"]
    site.environment.update(MODULES_CMD=str(command))


class ToyTree:
    def __init__(self, folder, syntax=LUA):
        self.site, self.syntax = Site(folder, environment={"MODULEPATH": ""}), syntax
        self.prefix, self.software, self.modules = folder, folder / "software", folder / "modules/all"

    def root(self, name):
        return self.software / name / "1"

    def module_file(self, name, level="", version="1"):
        return self.modules / level / name / (f"{version}.lua" if self.syntax is LUA else version)

    def add(self, name, *dependencies, more="", files=(), commands=(), level="", opens="", version="1", **values):
        """Write a module with its easyconfig, and return its folder."""
        root, syntax = self.root(name), self.syntax
        text = HEADER.format(name=name, version="1", easyblock=values.pop("easyblock", "ConfigureMake"))
        values.update(sanity_check_paths={"files": list(files), "dirs": ["easybuild"]})
        values.update(sanity_check_commands=list(commands), dependencies=[(each, "1") for each in dependencies])
        text += "".join(f"{key} = {value!r}\n" for key, value in values.items())
        self.site.write(root / f"easybuild/{name}-1.eb", text + more)
        lines = [syntax["start"].format(root=root, name=name), *(syntax["load"].format(f"{d}/1") for d in dependencies)]
        lines += [syntax["use"].format(self.modules / opens)] if opens else []
        lines += [syntax["path"].format(*pair) for pair in SEARCH_PATHS.items()]
        lines.append(syntax["end"].format(variable=name.upper().replace("-", "MIN"), version="1"))
        self.site.write(self.module_file(name, level, version), "".join(lines))
        return root

    def add_library(self, name, *dependencies, body="", **values):
        """Add a module whose library has the function NAME_answer, which calls that of each dependency."""
        root = self.add(name, *dependencies, files=[f"lib/lib{name}.so"], **values)
        path = library(root / f"lib/lib{name}.so.1", *self._format_code(f"{name}_answer", dependencies, body))
        (root / f"lib/lib{name}.so").symlink_to(path.name)
        return path

    def add_program(self, name, *dependencies, body="", **values):
        root = self.add(name, *dependencies, files=[f"bin/{name}"], **{"commands": [name], **values})
        code = self._format_code("main", dependencies, body)
        return program(root / "bin" / name, *code, "-Wl,--allow-shlib-undefined")

    def add_script(self, name, text, *dependencies, **values):
        root = self.add(name, *dependencies, files=[f"bin/{name}"], **{"commands": [name], **values})
        path = self.site.write(root / "bin" / name, text)
        path.chmod(0o755)
        return path

    def _format_code(self, function, dependencies, body):
        declarations = "".join(f"int {each}_answer(void);" for each in dependencies)
        calls = "".join(f" + {each}_answer()" for each in dependencies)
        needed = [self.root(each) / f"lib/lib{each}.so" for each in dependencies]
        return f"{declarations} int {function}(void) {{ {body} return 0{calls}; }}", *needed

    def check(self, *options, **keywords):
        return check_tree(self.site, self.prefix, *options, **keywords)
