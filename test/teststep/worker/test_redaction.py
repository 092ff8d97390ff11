import pytest

from easybuild.teststep.worker.redaction import find_secrets, redact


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
