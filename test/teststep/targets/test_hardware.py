import os

import pytest

from easybuild.teststep.targets.hardware import detect_hardware

MEMINFO = "MemTotal: 268435456 kB\nMemAvailable: 134217728 kB\n"
LAYOUTS = {
    "v2, with the limit on the job above our task": {
        "proc/self/cgroup": "0::/slurm/job_1/step_0\n",
        "sys/fs/cgroup/slurm/job_1/step_0/memory.max": "max",
        "sys/fs/cgroup/slurm/job_1/step_0/cpu.max": "max 100000",
        "sys/fs/cgroup/slurm/job_1/cpu.max": "250000 100000",
        "sys/fs/cgroup/slurm/job_1/memory.max": str(8 << 30),
        "sys/fs/cgroup/slurm/job_1/memory.stat": f"anon {1 << 30}\nfile {6 << 30}\n",
    },
    "v1": {
        "proc/self/cgroup": "4:memory:/job\n3:cpu,cpuacct:/job\n",
        "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us": "-1",
        "sys/fs/cgroup/cpu,cpuacct/job/cpu.cfs_quota_us": "300000",
        "sys/fs/cgroup/cpu,cpuacct/job/cpu.cfs_period_us": "100000",
        "sys/fs/cgroup/memory/job/memory.limit_in_bytes": str(8 << 30),
        "sys/fs/cgroup/memory/job/memory.stat": f"total_rss {1 << 30}\n",
    },
}


def detect(root, files, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(16)))
    for name, text in {"proc/meminfo": MEMINFO, **files}.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    found = detect_hardware(root)
    return found.cpus, found.memory_mb, found.free_memory_mb


@pytest.mark.parametrize("layout", LAYOUTS)
def test_cgroup_limits_count(tmp_path, monkeypatch, layout):
    assert detect(tmp_path, LAYOUTS[layout], monkeypatch) == (3, 8192, 7168)


def test_without_a_cgroup_the_affinity_mask_counts(tmp_path, monkeypatch):
    assert detect(tmp_path, {}, monkeypatch) == (16, 262144, 131072)
