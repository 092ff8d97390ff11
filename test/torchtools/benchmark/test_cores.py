from easybuild.torchtools.benchmark.cores import Usage, order_by_core


def test_second_hardware_threads_come_last(tmp_path):
    for cpu, siblings in enumerate(["0-1", "0-1", "2-3", "2-3"]):
        folder = tmp_path / f"sys/devices/system/cpu/cpu{cpu}/topology"
        folder.mkdir(parents=True)
        (folder / "thread_siblings_list").write_text(siblings)
    assert order_by_core({0, 1, 2, 3}, tmp_path) == ([0, 2, 1, 3], 2)
    assert order_by_core({1, 2, 3, 9}, tmp_path) == ([1, 2, 9, 3], 3)


def test_our_own_work_is_not_counted_as_that_of_others():
    start = Usage(total=100, busy=50, ours=1)
    assert Usage(total=120, busy=68, ours=14).others_share_since(start) == 0.25
    assert start.others_share_since(start) is None
