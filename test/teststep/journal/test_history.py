from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from easybuild.teststep.history import History, load_timings
from easybuild.teststep.lists.manifest import find_manifest
from easybuild.teststep.planning.timings import FileTimings
from easybuild.teststep.targets.hardware import Hardware

NODE = Hardware("x86_64", "Some CPU", 8, 1000, 1000)


def one(name, seconds=1.0):
    return {"test_a.py": FileTimings(0.5, {name: (seconds, 10)})}


def test_concurrent_runs_lose_nothing(tmp_path):
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda number: History(tmp_path, "PyTorch", "2.7.1", NODE).add(one(str(number))), range(40)))
    history = History(tmp_path, "PyTorch", "2.7.1", NODE)
    history.add(one("last"))
    assert len(history.load()["test_a.py"].tests) == 41
    assert len(list(history.folder.iterdir())) == 1


def test_versions_and_hardware_are_kept_apart(tmp_path):
    History(tmp_path, "PyTorch", "2.7.1", NODE).add(one("x"))
    login = History(tmp_path, "PyTorch", "2.7.1", replace(NODE, processor="Another"))
    assert History(tmp_path, "PyTorch", "2.8.0", NODE).load() == login.load() == {}
    assert login.load_any_hardware() == one("x")


def test_a_damaged_part_costs_a_warning_and_is_kept(tmp_path):
    history = History(tmp_path, "PyTorch", "2.7.1", NODE)
    history.add(one("x"))
    (history.folder / "0.json.gz").write_bytes(b"\x1f\x8b cut")
    history.add(one("y"))
    assert set(history.load()["test_a.py"].tests) == {"x", "y"}
    assert "0.json.gz" in history.warnings[0]
    assert (history.folder / "0.json.gz").exists()


def test_the_sites_timings_go_over_the_shipped_ones(tmp_path):
    history = History(tmp_path, "PyTorch", "2.7.1", NODE)
    shipped = load_timings(history, find_manifest("PyTorch"))
    file = next(file for file, entry in shipped.items() if len(entry.tests) > 1)
    first, second, *_ = shipped[file].tests
    history.add({file: FileTimings(1.0, {first: (1234.0, 1)})})
    merged = load_timings(history, find_manifest("PyTorch"))[file]
    assert merged.seconds(first) == 1234.0
    assert merged.seconds(second) == shipped[file].seconds(second)
