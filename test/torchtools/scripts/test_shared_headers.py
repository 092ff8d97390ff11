"""Kernels as Inductor writes them, each in a cache of its own, compiled by the real g++."""

import os
import shutil

import pytest

FILE = "inductor/test_kernels.py"
TESTS = """
import shutil, tempfile
HEADER = "#pragma once\\nstruct Once { int answer = ANSWER; };\\n"

def compile(body, *flags):
    cache = Path(tempfile.mkdtemp())
    header = cache / ("c" + "a" * 51 + ".h")
    header.write_text(HEADER)
    (cache / "kernel.cpp").write_text(f'\\n#include "{header}"\\nextern "C" int kernel() {{ {body} }}')
    command = ["g++", cache / "kernel.cpp", "-shared", "-fPIC", "-Wall", *flags, "-lm", "-o", cache / "kernel.so"]
    return subprocess.run(command, capture_output=True, text=True), cache / "kernel.so"

def count_headers():
    return len(list(Path(tempfile.gettempdir()).glob("shared-headers/*/*.gch")))

def test():
    built = [compile("return Once().answer;", "-DANSWER=1")[1].read_bytes() for _ in range(3)]
    note(f"headers {count_headers()}, different {len(set(built))}")
    calls = (HERE / "calls").read_text().splitlines()[-3:]
    note(f"{['-include' in call for call in calls]}")
    note(f"other flags {ctypes.CDLL(compile('return Once().answer;', '-DANSWER=2')[1]).kernel()}")
    note(f"error {'undeclared_name' in compile('return undeclared_name;', '-DANSWER=1')[0].stderr}")
    note(f"warning {'unused' in compile('int unused; return 0;', '-DANSWER=1')[0].stderr}")
    assert not count_headers()
"""


@pytest.mark.skipif(not shutil.which("g++"), reason="needs g++")
def test_a_header_is_shared_for_equal_flags_and_not_when_a_failure_is_confirmed(suite):
    suite.write("test_other.py", "")
    suite.write(FILE, TESTS)
    logging = suite.folder / "bin/g++"
    logging.parent.mkdir()
    logging.write_text(f'#!/bin/sh\necho "$@" >> {suite.folder}/calls\nexec {shutil.which("g++")} "$@"')
    logging.chmod(0o755)
    finished = suite.run("--only", FILE, PATH=f"{logging.parent}:{os.environ['PATH']}")
    always = ["other flags 2", "error True", "warning True"]
    assert suite.notes()[:5] == ["headers 1, different 1", "[False, False, True]", *always]
    assert suite.notes()[5:10] == ["headers 0, different 1", "[False, False, False]", *always]
    assert finished.code == 0


# Like ccache, it runs the first g++ on $PATH that is not itself.
SEARCHING = """#!/bin/sh
[ "$SEARCHED" ] && echo "called again" && exit
export SEARCHED=1
IFS=:
for folder in $PATH; do
    [ "$folder/g++" != "$0" ] && [ -x "$folder/g++" ] && exec "$folder/g++" "$@"
done
"""


def test_a_compiler_that_searches_the_path_does_not_find_our_wrapper(suite):
    suite.write("test_other.py", "")
    suite.write(FILE, "def test(): note(subprocess.check_output(['g++', '--version'], text=True).strip())")
    for name, text in {"cache": SEARCHING, "real": "#!/bin/sh\necho compiler"}.items():
        program = suite.folder / name / "g++"
        program.parent.mkdir()
        program.write_text(text)
        program.chmod(0o755)
    suite.run("--only", FILE, PATH=f"{suite.folder}/cache:{suite.folder}/real:{os.environ['PATH']}")
    assert suite.notes() == ["compiler"]
