"""Opens a page in a real browser."""

import os
import shutil
import subprocess
import tempfile

import pytest

FLAGS = ["--headless", "--disable-gpu", "--no-first-run", "--disable-background-networking", "--disable-sync"]


def chromium(page, *options):
    browser = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if browser is None:
        pytest.skip("needs Chromium")
    with tempfile.TemporaryDirectory() as profile:
        command = [browser, *FLAGS, "--disable-component-update", f"--user-data-dir={profile}", *options, page.as_uri()]
        command += ["--no-sandbox"] if os.geteuid() == 0 else []
        return subprocess.run(command, capture_output=True, text=True, check=True, timeout=300).stdout


def evaluate(page, script):
    """The text that `script` returns, run in a copy of the page once that has loaded."""
    copy = page.with_name("evaluated.html")
    ending = f"<script>document.body.textContent = '@@' + (() => {{ {script} }})() + '@@'</script>"
    copy.write_text(page.read_text(encoding="utf-8").replace("</body>", ending + "</body>"), encoding="utf-8")
    return chromium(copy, "--dump-dom").split("@@")[1]
