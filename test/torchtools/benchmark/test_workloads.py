import re

import pytest

from easybuild.teststep.errors import InputError
from easybuild.torchtools.benchmark.workloads import FOLDER, load_workloads
from test.support.installations import ROOT

PATTERN = "kind: overlap, axes: {data: {}}, blocks:"


def load(folder, *entries):
    path = folder / "mine.yml"
    path.write_text("workloads:\n" + "".join(f"  - {entry}\n" for entry in entries))
    return load_workloads([str(path)])


def test_the_shipped_files_load_together_and_cover_every_kind():
    workloads = load_workloads([path.name for path in FOLDER.glob("*.yml")])
    numeric = {"gemm", "convolution", "attention", "elementwise", "lapack", "cnn", "transformer", "overlap"}
    assert {each.kind for each in workloads if each.device == "cuda"} == numeric
    assert {each.kind for each in workloads if each.device == "cpu"} == {*numeric, "import", "transport"}


def test_only_chooses_by_glob_and_keeps_the_files_order():
    chosen = load_workloads(["default", "default.yml"], ["cnn-*", "import"])
    assert [each.name for each in chosen] == ["import", "cnn-inference", "cnn-training"]


def test_what_is_left_out_has_a_default(tmp_path):
    plain, tuned = load(tmp_path, "{kind: gemm}", "{name: b, kind: gemm, size: 8, dtype: float64, time: 2s}")
    assert plain.name == "gemm"
    assert plain.parameters == {"size": 1024, "batch": 1}
    assert plain.tolerance == 1e-3
    assert tuned.parameters["size"] == 8
    assert tuned.tolerance == 1e-9
    assert tuned.seconds == 2


def test_a_pattern_keeps_the_spelling_of_variables_and_numbers_its_blocks(tmp_path):
    axes = "axes: {Data: {environment: {NCCL_ALGO: Ring, NCCL_MAX_NCHANNELS: 4}}}"
    blocks = "blocks: [{op: all_reduce, axis: Data, size: 4 MiB}, {op: all_reduce, axis: Data, size: 512}]"
    (pattern,) = load(tmp_path, f"{{kind: overlap, {axes}, {blocks}}}")
    assert pattern.axes["Data"].environment == {"NCCL_ALGO": "Ring", "NCCL_MAX_NCHANNELS": "4"}
    assert [(block.name, block.size) for block in pattern.blocks] == [("all_reduce", 2**22), ("all_reduce-2", 512)]


@pytest.mark.parametrize(
    ("entry", "complaint"),
    [
        ("{name: a}", "needs a `kind`"),
        ("{kind: gem}", "gemm"),
        ("{kind: gemm, sise: 4}", "Did you mean 'size'"),
        ("{kind: gemm, size: 0}", "'0'"),
        ("{kind: gemm, size: big}", "'big'"),
        ("{kind: gemm, dtype: int8}", "bfloat16"),
        ("{kind: gemm, tolerance: nan}", "not a number above 0"),
        ("{kind: gemm, name: ../up}", "cannot be a name"),
        ("{kind: import}", "already"),
        ("{kind: lapack, dtype: float16}", "LAPACK has no float16"),
        ("{kind: convolution, channels: 6, groups: 4}", "not a multiple"),
        ("{kind: overlap}", "needs `axes` and `blocks`"),
        (f"{{{PATTERN} [{{op: gemm, axis: date, size: 4}}]}}", "Did you mean 'data'"),
        (f"{{{PATTERN} [{{op: gemm, axis: data}}]}}", "needs `op`, `axis` and `size`"),
        ("{kind: overlap, axes: {a: {ranks: [0], stride: 2}}}", "either `ranks`"),
        ("{kind: transport, sizes: [4X]}", "not a size"),
        ("{kind: transport, sizes: [1G]}", "too large"),
        ("gemm", "a workload"),
    ],
)
def test_a_mistake_is_named_with_its_line(tmp_path, entry, complaint):
    with pytest.raises(InputError, match=r"mine\.yml(:|, line )3") as refusal:
        load(tmp_path, "{kind: import}", entry)
    assert complaint in str(refusal.value)


def test_choosing_nothing_is_refused(tmp_path):
    with pytest.raises(InputError, match="has no workloads"):
        load(tmp_path)
    with pytest.raises(InputError, match=r"Did you mean 'overlap\.yml'"):
        load_workloads(["overlaps.yml"])
    with pytest.raises(InputError, match="Did you mean 'attention'"):
        load_workloads(["default.yml"], ["atention"])


def test_the_manuals_examples_load(tmp_path):
    examples = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/comparing-builds.md").read_text(), re.S)
    for number, text in enumerate(examples):
        (tmp_path / f"{number}.yml").write_text(text)
    *_, pattern = load_workloads(sorted(map(str, tmp_path.glob("*.yml"))))
    groups = {name: axis.groups(pattern.processes) for name, axis in pattern.axes.items()}
    assert groups == {"compute": [[0, 1, 2, 3]], "tensor": [[0, 1], [2, 3]], "data": [[0, 2], [1, 3]]}


def test_a_file_of_the_first_release_opens():
    (workload,) = load_workloads([str(ROOT / "test/stored/first-release/workloads.yml")])
    assert workload.kind == "gemm"
