"""Ranks that are forks see what ranks of `spawn` see. The stand-in for torch notes each of its imports."""

import json
import subprocess

import pytest

from easybuild.torchtools.builds.probe import SCRIPTS

RANKS = """
import json, multiprocessing, random, threading
import torch
SPAWN = multiprocessing.get_context("spawn")
note(f"file as {__name__}")

def run_ranks(target, *arguments):
    ranks = [SPAWN.Process(target=target, args=arguments, name=f"rank {number}") for number in range(2)]
    for rank in ranks:
        rank.start()
    for rank in ranks:
        rank.join()
    return [rank.exitcode for rank in ranks]

def report(ask):
    note("saw " + json.dumps(ask()))

def observe(ask):
    assert run_ranks(report, ask) == [0, 0]
"""
MAIN = "\nif __name__ == '__main__':\n    unittest.main()\n"
FILE = "distributed/test_ranks.py"


@pytest.fixture
def ranks(suite):
    def run(source, file=FILE, package=""):
        with open(suite.folder / "tested/torch/__init__.py", "a") as text:
            text.write("def initial_seed(): return 1\nimport os\nFIRST_PID = os.getpid()\n" + package)
        suite.write("test_other.py", "")
        suite.write(file, RANKS + source + MAIN)
        return suite.run("--only", file)

    return run


def seen(suite):
    return [json.loads(line[4:]) for line in suite.notes() if line.startswith("saw ")]


def test_ranks_import_the_file_once_and_see_what_spawn_gives_them(suite, ranks):
    source = """
sys.path.append("/added/by/the/import")
random.seed(5)

def look():
    import gc, multiprocessing
    return {
        "variables": [os.environ.get(name) for name in ("MASTER_PORT", "RANK", "PARENT")],
        "is_child": os.getppid() == multiprocessing.parent_process().pid,
        "folder": os.path.basename(os.getcwd()),
        "added": sys.path.count("/added/by/the/import"),
        "script": os.path.basename(sys.argv[0]),
        "random": random.random(),
        "changed": CHANGED,
        "collects": gc.isenabled(),
        "method": multiprocessing.get_start_method(),
        "name": multiprocessing.current_process().name[:4],
    }
CHANGED = False

def echo(pipe):
    pipe.send(pipe.recv() + 1)

class Test(unittest.TestCase):
    def test_1(self):
        global CHANGED
        CHANGED = True
        os.chdir(HERE / "tree")
        os.environ.update(MASTER_PORT="1", RANK="0")
        observe(look)
    def test_2(self):
        del os.environ["RANK"]
        os.putenv("MASTER_PORT", "2")
        observe(look)
    def test_3(self):
        ours, theirs = SPAWN.Pipe()
        ours.send(1), ours.send(1)
        rank = SPAWN.Process(target=echo, args=(theirs,))
        rank.start()
        assert ours.recv() == 2
        rank.join()
        assert run_ranks(sys.exit, 7) == [7, 7]
        assert run_ranks(signal.raise_signal, 9) == [-9, -9]
"""
    assert ranks(source).code == 0
    assert suite.notes().count("file as __mp_main__") == 1
    ours = seen(suite)

    (suite.folder / "notes").unlink()
    subprocess.run([suite.python, suite.tests / FILE], check=True)
    assert suite.notes().count("file as __mp_main__") == 9
    assert ours == seen(suite)
    assert [each["variables"][:2] for each in ours] == [["1", "0"]] * 2 + [["2", None]] * 2


CHANGES = {
    "$OMP_PLACES has changed": ("os.environ['OMP_PLACES'] = 'cores'", "'OMP_PLACES' in torch.ALL_AT_START", True),
    "$RANK has changed": ("os.environ['RANK'] = '3'", "torch.RANK_AT_IMPORT", "3"),
    "a limit or another setting": ("os.umask(0o17)", "os.umask(0)", 0o17),
}


@pytest.mark.parametrize("reason", CHANGES)
def test_a_change_that_a_fork_would_miss_gets_a_new_interpreter(suite, ranks, reason):
    change, question, answer = CHANGES[reason]
    package = "RANK_AT_IMPORT = os.environ.get('RANK')\nALL_AT_START = open('/proc/self/environ').read()"
    finished = ranks(f"def ask(): return {question}\ndef test():\n    {change}\n    observe(ask)\n", package=package)
    assert seen(suite) == [answer, answer]
    assert f"starting new interpreters instead of forks: {reason}" in finished.log(FILE[:-3])


def test_the_file_is_imported_again_when_a_variable_that_it_reads_changes(suite, ranks):
    ranks("""
AT_IMPORT = os.environ.get("WORLD_SIZE")
def ask(): return AT_IMPORT
def test():
    for size in "223":
        os.environ["WORLD_SIZE"] = size
        observe(ask)
""")
    assert seen(suite) == list("222233")
    assert suite.notes().count("file as __mp_main__") == 2


def test_a_file_that_starts_a_thread_is_imported_by_each_rank(suite, ranks):
    ranks("""
THREAD = threading.Thread(target=time.sleep, args=(600,), daemon=True)
THREAD.start()
def ask(): return [len(os.listdir("/proc/self/task")), torch.FIRST_PID == os.getpid()]
def test(): observe(ask)
""")
    assert seen(suite) == [[2, False], [2, False]]


def test_ranks_have_their_own_random_numbers_and_a_real_exit(suite, ranks):
    ranks("""
import atexit
if __name__ == "__mp_main__":
    atexit.register(note, "exit")
def ask(): return random.random()
def test(): observe(ask)
""")
    assert len(set(seen(suite))) == 2
    assert suite.notes().count("exit") == 2


@pytest.mark.parametrize(
    ("file", "answers"), [(FILE, [False, False, True, True]), ("distributed/test_launcher.py", [True] * 4)]
)
def test_a_failure_is_confirmed_with_new_interpreters_which_tests_of_launchers_always_get(suite, ranks, file, answers):
    finished = ranks(
        "def ask(): return torch.FIRST_PID == os.getpid()\ndef test():\n    observe(ask)\n    1 / 0\n", file
    )
    assert seen(suite) == answers
    assert finished.outcomes == {f"{file}::test": "failed"}


def test_real_ranks_share_a_seed_only_if_the_file_has_chosen_it(reference, tmp_path):
    script = SCRIPTS / "new_rank.py"
    program = f"""
import runpy, torch, numpy.random
def draw():
    states = torch.get_rng_state(), numpy.random.get_state()
    runpy.run_path({str(script)!r})
    drawn = torch.rand(4).tolist(), numpy.random.rand(4).tolist()
    torch.set_rng_state(states[0]), numpy.random.set_state(states[1])
    return drawn
for _ in range(2):
    print([one == other for one, other in zip(draw(), draw())])
    torch.manual_seed(1234), numpy.random.seed(1234)
"""
    output = subprocess.run([reference.python, "-c", program], capture_output=True, text=True, check=True).stdout
    assert output.splitlines() == ["[False, False]", "[True, True]"]


@pytest.mark.parametrize("holder", ["HELD", "Crashing.held", "torch.HELD"])
def test_a_rank_destroys_at_its_exit_what_the_file_and_the_modules_hold(suite, ranks, holder):
    source = f"""
HELD = []
class Crashing:
    held = []
    def __del__(self, exit=os._exit): exit(9)
def keep(): {holder}.append(Crashing())
def test(): note(str(run_ranks(keep)))
"""
    ranks(source, package="HELD = []")
    assert suite.notes()[-1] == "[9, 9]"


def test_a_temporary_file_of_the_import_outlives_each_rank(suite, ranks):
    ranks("""
import tempfile
TEMPORARY = tempfile.NamedTemporaryFile()
def ask(): return os.path.exists(TEMPORARY.name)
def test(): observe(ask), observe(ask)
""")
    assert seen(suite) == [True] * 4
