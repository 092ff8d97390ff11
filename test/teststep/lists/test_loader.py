import codecs
import json

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from easybuild.teststep.errors import InputError
from easybuild.teststep.lists import yaml_nodes
from easybuild.teststep.lists.loader import load_list
from easybuild.teststep.lists.manifest import find_manifest

SUITE = find_manifest("PyTorch")
CLEAN = "groups:\n  - name: café\n    tests:\n      - test_complex\n      - test_dlpack\n"
SAME = {
    "clean": CLEAN.encode(),
    "windows": codecs.BOM_UTF8 + CLEAN.replace("\n", "\r\n").encode(),
    "old mac": CLEAN.replace("\n", "\r").encode(),
    "powershell": CLEAN.encode("utf-16"),
    "utf-16 unmarked": CLEAN.encode("utf-16-le"),
    "utf-16 big-endian": codecs.BOM_UTF16_BE + CLEAN.encode("utf-16-be"),
    "utf-32": CLEAN.encode("utf-32"),
    "latin-1": CLEAN.encode("cp1252"),
    "from a web page": CLEAN.replace(" ", "\u00a0").replace("dlpack", "dlpack\u200b").encode(),
    "letter case": b"Groups:\n- NAME: a\n  Tests: [test_complex.PY, test_dlpack]\n  Required: Yes\n",
    "empty entries": b"---\ngroups:\n-\n- name: a\n  exclude:\n  tests:\n"
    b"  - ' test_complex '\t\n  -\n  - ''\n  - test_dlpack\n...\n",
    "only names": b"- test_complex\n- test_dlpack  # why\n",
    "one per line": b"# mine\ntest_complex\n\n  test_dlpack.py  ",
    "pasted paths": b"- ./test/test_complex.py\n- test\\test_dlpack.py\n",
    "json": json.dumps(["test_complex", "test_dlpack"]).encode(),
    "an anchor used twice": b"groups:\n- {name: &a a, tests: [&a test_complex, test_dlpack], exclude: [*a]}\n",
    "anchors": b"groups:\n- &first {name: a, tests: test_complex}\n- {<<: *first, name: b, tests: [test_dlpack]}\n",
}
ONE = "groups:\n  - name: a\n    tests: [test_a]\n"
# text: (line, a part of the message)
ERRORS = {
    "# nothing yet\n": (None, "lists no tests"),
    ONE + "    tests: [test_b]\n": (4, "given twice"),
    ONE + "    timout: 2m\n": (4, "Did you mean 'timeout'"),
    ONE + "    timeout: soon\n": (4, "not a duration"),
    ONE + "    required: maybe\n": (4, "neither true nor false"),
    ONE + "    threads: 0\n": (4, "1 or more"),
    ONE + "    when: {arch: x68_64}\n": (4, "Did you mean 'x86_64'"),
    ONE + "    when: {version: newest}\n": (4, "not a range of versions"),
    ONE + "    needs: {gpu: 2}\n": (4, "Did you mean 'gpus'"),
    ONE + "    exclude:\n      - *large*\n": (5, "leading *"),
    ONE + "    exclude:\n      - *large\n": (5, "leading *"),
    ONE + "  - name: a\n    tests: [test_b]\n": (4, "Rename one"),
    ONE + "  - name: b\n": (4, "is empty"),
    ONE + "known_failures:\n  - test: test_a\n": (5, "no 'reason'"),
    ONE + "---\n" + ONE: (5, "second YAML document"),
    ONE + "include: [minimall.yml]\n": (4, "Did you mean 'minimal.yml'"),
    ONE + "include: [list.yml]\n": (4, "loop"),
    "format: 2\nnew_key: 1\n": (1, "format 2 is newer"),
    "groups:\n\t- name: a\n": (2, "tab"),
    "groups:\n  - name: a\n    commands:\n      - echo a: b\n": (4, "quotes"),
    "- name: a\n  tests: [test_a]\n": (1, "'groups:'"),
    "- test_a test_b\n": (1, "its own entry"),
    "test_a, test_b\n": (1, "its own entry"),
    "- test_a\n  - test_b\n": (1, "its own entry"),
    "- !!python/object/apply:os.getpid []\n": (1, "tags"),
    "- &a [*a]\n": (1, "anchor"),
    "- test_a\n- \x07\n": (2, "control character"),
    "[" * 30 + "]" * 30: (1, "nested"),
    "[" * 5000: (1, "nest"),
}


def load(folder, content, name="list.yml"):
    path = folder / name
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return load_list(path, SUITE)


def test_only_a_software_that_names_its_folder_of_tests_has_it_dropped(tmp_path):
    path = tmp_path / "list.yml"
    path.write_text("- test/test_a.py")
    files = [load_list(path, shipped).groups[0].tests[0].file for shipped in (SUITE, None)]
    assert files == ["test_a", "test/test_a"]


@pytest.mark.parametrize("kind", SAME)
def test_lists_as_people_save_them(tmp_path, kind):
    groups = load(tmp_path, SAME[kind]).groups
    assert [selector.file for group in groups for selector in group.tests] == ["test_complex", "test_dlpack"]
    assert groups[0].name in ("café", "a", "list")


@pytest.mark.parametrize("text", ERRORS, ids=[part for _, part in ERRORS.values()])
def test_errors_name_the_file_the_line_and_the_cause(tmp_path, text):
    line, part = ERRORS[text]
    with pytest.raises(InputError) as raised:
        load(tmp_path, text)
    assert str(raised.value).startswith(f"{tmp_path / 'list.yml'}" + (f", line {line}:" if line else ":"))
    assert part in str(raised.value)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "cp1252"])
@pytest.mark.parametrize("name", ["€", "“q”", "Müller"])
def test_a_short_file_is_not_misread(tmp_path, encoding, name):
    assert load(tmp_path, f"- {name}".encode(encoding)).groups[0].tests[0].file == name


def test_bytes_that_are_no_text_are_refused(tmp_path):
    with pytest.raises(InputError, match=r"line 2: .*not text in a known encoding"):
        load(tmp_path, b"test_a\n\x81\x8d\n")
    with pytest.raises(InputError, match=r"line 2: .*not text in a known encoding"):
        load(tmp_path, "test_a\n".encode("utf-16") + b"test_b\n")


@pytest.mark.parametrize("start", [b"", codecs.BOM_UTF8])
@pytest.mark.parametrize("comment", ["é", "café au lait", "\u00a0Müller", "€"])
def test_a_comment_in_another_encoding_changes_nothing_else(tmp_path, start, comment):
    text = "groups: [{name: a, commands: [echo größer 日本]}]  # "
    mixed = load(tmp_path, start + text.encode() + comment.encode("cp1252"))
    assert mixed.groups[0].commands == ("echo größer 日本",)
    assert mixed.digest == load(tmp_path, text + comment).digest


@pytest.mark.parametrize("mark", ["", "\ufeff"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_the_digest_does_not_depend_on_the_encoding(tmp_path, encoding, mark):
    assert load(tmp_path, (mark + CLEAN).encode(encoding)).digest == load(tmp_path, CLEAN.encode("cp1252")).digest


def test_values_stay_as_typed(tmp_path):
    (group,) = load(tmp_path, "groups:\n- {name: no, commands: [true], timeout: 10:00, when: {version: 2.10}}").groups
    assert group.name == "no"
    assert group.commands == ("true",)
    assert group.timeout == 600
    assert "2.10.1" in group.when.version
    assert "2.1.0" not in group.when.version


def test_includes_look_beside_the_file_then_among_shipped_lists(tmp_path):
    (tmp_path / "other.yml").write_text("- test_other")
    before = load(tmp_path, "include: [minimal.yml, other.yml, other.yml]\n" + ONE, "minimal.yml")
    assert [group.name for group in before.groups] == [
        *(group.name for group in load_list(SUITE.folder / "minimal.yml", SUITE).groups),
        "other",
        "a",
    ]
    (tmp_path / "other.yml").write_text("- test_changed")
    assert load_list(tmp_path / "minimal.yml", SUITE).digest != before.digest


def test_limits(tmp_path):
    bomb = "a0: &a0 [x, x, x, x, x, x, x, x, x, x]\n"
    bomb += "".join(f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 10)}]\n" for n in range(1, 12))
    with pytest.raises(InputError, match="fewer aliases"):
        load(tmp_path, bomb)
    with pytest.raises(InputError, match="larger than 4 MB"):
        load(tmp_path, "#" * (yaml_nodes.MAX_BYTES + 1))
    for number in range(30):
        (tmp_path / f"{number}.yml").write_text(f"include: {number + 1}.yml")
    with pytest.raises(InputError, match="20 deep"):
        load_list(tmp_path / "0.yml", SUITE)
    assert (
        len(load(tmp_path, "".join(f"- test_nn::TestNN::test_{n}\n" for n in range(20_000))).groups[0].tests) == 20_000
    )


@pytest.mark.parametrize(
    "uses",
    [
        "- {name: b, commands: [" + "*long, " * 20 + "]}",
        "- {name: b, commands: [" + "*list, " * 20 + "]}",
        "- {name: b, <<: [" + "*group, " * 20 + "]}",
    ],
    ids=["value", "list", "merge key"],
)
def test_a_long_value_cannot_be_multiplied_by_aliases(tmp_path, uses):
    with pytest.raises(InputError, match=r"line 3: .* 16 MB .*fewer aliases"):
        load(tmp_path, f"groups:\n- &group {{name: a, commands: &list [&long {'x' * 2**20}]}}\n{uses}")


def test_included_files_share_the_limit(tmp_path):
    for name in "ab":
        commands = f"[&long {'x' * 2**20}{', *long' * 9}]"
        assert load(tmp_path, f"groups:\n- name: {name}\n  commands: {commands}", f"{name}.yml").groups
    with pytest.raises(InputError, match=r"b.yml, line 3: .* 16 MB"):
        load(tmp_path, "include: [a.yml, b.yml]")


def test_nesting_by_aliases_is_a_plain_error(tmp_path):
    chain = ", ".join(f"&a{n + 1} [*a{n}]" for n in range(400))
    with pytest.raises(InputError, match="one value is expected"):
        load(tmp_path, f"exclude: [&a0 [x], {chain}]")


WORDS = st.from_regex(r"[a-z0-9_*]{1,8}", fullmatch=True) | st.sampled_from(["no", "1.10", "10:00", "null", "é"])


@given(
    st.dictionaries(WORDS, st.lists(WORDS, min_size=1, max_size=4), min_size=1, max_size=4),
    st.booleans(),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    st.sampled_from(["\n", "\r\n"]),
)
def test_what_yaml_writes_is_read_back(tmp_path_factory, groups, flow, encoding, line_end):
    content = {"groups": [{"name": name, "tests": tests} for name, tests in groups.items()]}
    text = yaml.safe_dump(content, default_flow_style=flow, allow_unicode=True).replace("\n", line_end)
    loaded = load(tmp_path_factory.getbasetemp(), text.encode(encoding))
    assert {group.name: [selector.text for selector in group.tests] for group in loaded.groups} == groups


@given(
    st.integers(0, len(CLEAN)),
    st.binary(max_size=4) | st.sampled_from([b"[", b"{", b": ", b"- ", b"&a ", b"*a", b"? ", b"'", b"|", b"<<: "]),
)
def test_a_damaged_list_is_read_or_refused_by_name(tmp_path_factory, position, damage):
    try:
        loaded = load(tmp_path_factory.getbasetemp(), CLEAN.encode()[:position] + damage + CLEAN.encode()[position:])
    except InputError as error:
        assert "list.yml" in str(error)
    else:
        assert loaded.groups
