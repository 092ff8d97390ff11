import base64
import json
import shlex
from urllib.parse import quote, quote_plus

import pytest
from hypothesis import given
from hypothesis import strategies as st

from easybuild.teststep.worker.redaction import HiddenNames, find_secrets, redact


@pytest.mark.parametrize(
    ("name", "value", "text", "expected"),
    [
        ("HF_TOKEN", "correct horse", "a correct horse, b correct horse", "a [hidden], b [hidden]"),
        ("db_pass", "s3cret", "s3cret", "[hidden]"),
        ("AWS_SECRET_ACCESS_KEY", "/abc/def+ghi", "got /abc/def+ghi.", "got [hidden]."),
        ("API_KEY", "abcdefghijklmnopqrstuvwxyz", "'abcdefghij...qrstuvwxyz'", "'[hidden]...[hidden]'"),
        ("PASSWORD", "a\\b\\c\\d", repr("a\\b\\c\\d"), "'[hidden]'"),
        ("SSH_KEY", "first line\nsecond line", repr("first line\nsecond line"), "'[hidden]\\n[hidden]'"),
        ("https_proxy", "http://me:p@ssword@proxy:80", "http://me:p@ssword@proxy:80", "http://me:[hidden]@proxy:80"),
        ("ANY_NAME", "x_a1B2c3D4e5F6g7H8i9J0k1", "x_a1B2c3D4e5F6g7H8i9J0k1", "x_[hidden]"),
    ],
)
def test_a_secret_is_hidden_however_it_is_printed(name, value, text, expected):
    assert redact(text, find_secrets({name: value})) == expected


def test_what_helps_to_understand_a_failure_stays(tmp_path):
    environment = {
        "TOKEN_FILE": str(tmp_path),
        "USE_TOKEN": "1",
        "TOKENIZERS_PARALLELISM": "disabled",
        "PYTHONPATH": "relative/folder",
        "PWD": "/gone/since",
        "LD_LIBRARY_PATH": "/opt/openblas-a1b2c3d4e5f6g7h8i9j0k1l2/lib",
        "LOADEDMODULES": "GCCcore/12.3.0:PyTorch/2.7.1-foss-2023a-CUDA-12.1.1",
    }
    assert redact(str(environment), find_secrets(environment)) == str(environment)


@pytest.mark.parametrize(
    ("name", "template", "secret"),
    [
        ("https_proxy", "me:{}@proxy:3128", "Tr0ub4dor"),
        ("ALL_PROXY", "me@corp.example:{}@proxy:3128", "a/b c"),
        ("http_proxy", "CORP\\me:{}@proxy", "x"),
        ("CURL_OPTIONS", "-s --proxy me:{}@proxy:3128", "pw"),
        ("PIP_INDEX_URL", "https://me:{}@host/simple", "pw1"),
        ("PIP_INDEX_URL", "https://me:{}@host/simple", "ab/cd"),
        ("INDEXES", "https://a:{0}@one/x,https://b:{0}@two/tool@1.0", "pw1"),
        ("CACHE", "redis://:{}@host:6379/0", "1234"),
        ("REMOTE", "https://{}@host/x.git", "t0ken"),
        ("DOWNLOAD", "https://host/x?a=1&access_token={}&b=2", "abc-def"),
        ("JAVA_OPTS", "-Xmx1g -Dhttp.proxyPassword={} -ea", "hunter2"),
        ("CHAT_WEBHOOK", "https://host/{}", "services/abc/def"),
        ("DB_PASSWORD", "{}", "pw1"),
        ("DB_PASSWORD", "{}", "1234@home"),
        ("LICENSE_KEY", "{}", "/9xQ/abc+123"),
    ],
)
def test_only_the_secret_part_of_a_variable_is_hidden(name, template, secret):
    value, expected = template.format(secret), template.format("[hidden]")
    secrets = find_secrets({name: value})
    assert redact(f"{name}={value}", secrets) == f"{name}={expected}"
    assert redact(repr({name: value}), secrets) == repr({name: expected})


@pytest.mark.parametrize(
    "spell",
    [
        str,
        quote,
        quote_plus,
        lambda text: quote(quote(text, safe=""), safe=""),
        lambda text: repr(text.encode())[2:-1],
        lambda text: json.dumps(text)[1:-1],
        lambda text: shlex.quote(text)[1:-1],
        lambda text: text.encode("unicode_escape").decode(),
        lambda text: base64.b64encode(f"me:{text}".encode()).decode().rstrip("="),
    ],
)
def test_a_password_is_hidden_in_each_spelling(spell):
    password = "pä'ss /w@rd\\é"
    secrets = find_secrets({"https_proxy": f"http://me:{quote(password, safe='')}@proxy"})
    assert redact(f"got {spell(password)}!", secrets) == "got [hidden]!"


@pytest.mark.parametrize(
    ("environment", "text"),
    [
        ({"INTEL_LICENSE_FILE": "/opt/intel/licenses:/gone/licenses"}, "/opt/intel/mkl and /usr/share/licenses"),
        ({"TOOL_LICENSE": "/software/tool/license.dat"}, "/software/tool/bin/x /software/numpy"),
        ({"TOOL_LICENSE": "27000@lic1.example.org:27000@lic2.example.org:/apps/a/b"}, "x:27000@lic1.example.org"),
        ({"FLEXLM": "27000@one:27001@two"}, "27000@one:27001@two"),
        ({"LICENSE_SERVER": "lic.example.org"}, "lic.example.org"),
        ({"SSH_AUTH_SOCK": "/tmp/ssh-gone/agent.1"}, "/tmp/ssh-other"),
        ({"CLOUD_CREDENTIALS": "/home/somebody/key.json"}, "/home/somebody/venv"),
        ({"CHAT_WEBHOOK": "https://hooks.example.org/abc123xyz"}, "see https://example.org"),
        ({"https_proxy": "me:test@proxy"}, "test_a.py::test[test] is a test"),
        ({"DB_PASSWORD": "a"}, "a failure in a.py"),
        ({"DATABASE": "postgres://postgres:postgres@db"}, "test_postgres.py::test_postgres_reads"),
        ({"DB_PASSWORD": "password123"}, "test_password: wrong password"),
        ({"REMOTE": "ssh://builder@host/x", "AUTH_USER": "builder"}, "/home/builder/venv"),
        ({"IMAGE": "debian:bookworm@sha256:12"}, "bookworm"),
        ({"REGISTRY": "https://host:8443/packages/@scope"}, "https://host:8443/packages/@scope"),
        ({"CFLAGS": "-O2 -I/opt/blas-a1b2c3d4e5f6g7h8i9j0k1l2/include"}, "/opt/blas-a1b2c3d4e5f6g7h8i9j0k1l2/lib"),
        ({"CI_COMMIT_SHA": "0123456789abcdef" * 2}, "2.7.0a0+git01234567"),
    ],
)
def test_ordinary_text_is_not_garbled(environment, text):
    assert redact(text, find_secrets(environment)) == text


def test_an_identifier_that_names_a_folder_is_no_secret(tmp_path):
    folder = tmp_path / "a1b2c3d4e5f6g7h8i9j0k1"
    folder.mkdir()
    assert redact(str(folder), find_secrets({"JOB": folder.name, "TMPDIR": str(folder)})) == str(folder)


PIECES = st.lists(st.sampled_from(["[hidden]", "hidden", "abcdef", "A1b2C3d4", "...", "[", "]", ":", "@", " ", "%00"]))


@given(PIECES.map("".join), PIECES.map("".join), PIECES.map("".join))
def test_redacting_twice_changes_nothing(token, password, between):
    secrets = find_secrets({"TOKEN": token, "https_proxy": f"me:{password}@proxy"})
    once = redact(between.join(["", token, password, token[:9]]), secrets)
    assert redact(once, secrets) == once


def test_names_that_differ_only_in_their_secrets_stay_apart():
    names = HiddenNames(find_secrets({"A_TOKEN": "first-1", "B_TOKEN": "second-2"}))
    given = ["t[first-1]", "t[second-2]", "t[other]", "t[first-1]"]
    assert list(map(names.hide, given)) == ["t[[hidden]]", "t[[hidden]] #2", "t[other]", "t[[hidden]]"]
