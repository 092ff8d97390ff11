"""build.json: the inputs of a kept build, and the digests of its files."""

from __future__ import annotations

import hashlib
import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from secrets import token_hex

from easybuild.teststep.errors import InputError, check_format
from easybuild.teststep.worker.redaction import find_secrets, redact

FORMAT = 2
COMPILE_AGAIN = "compile again without --test-step-resume."
_ASSIGNMENT = re.compile(r"""(\w+)=["']?([^\s"']+)""")
_HASH_ROUNDS = 200_000

# The inputs of a build: by kind, such as "patches", and then by name.
Inputs = Mapping[str, Mapping[str, str]]


@dataclass(frozen=True)
class Manifest:
    """The names of the fields are those of the stored format. Format 1 has the first three, with secrets in clear."""

    created: str
    inputs: Inputs
    # The digest of each file of the installation, by its path there.
    files: Mapping[str, str]
    # For each input with a hidden secret, a salted hash of the true value.
    hashes: Inputs = field(default_factory=dict)
    # The temporary prefix in which the installation was made.
    made_in: str = ""
    # The `files` that are executable, and those that had byte code. None if that was not recorded.
    executables: Sequence[str] | None = None
    compiled: Sequence[str] | None = None
    # By their paths in the build folder: the digests of the kept files, and the files that the compile removed.
    build_files: Mapping[str, str] = field(default_factory=dict)
    removed_files: Sequence[str] = ()
    output_digest: str = ""
    # For a build that is kept in its folders: the build folder, the node, and why it cannot be resumed, if so.
    build_folder: str = ""
    host: str = ""
    problem: str = ""

    @classmethod
    def read(cls, path: Path) -> Manifest:
        try:
            fields = json.loads(path.read_text())
            check_format(path, "format", fields.pop("format"), FORMAT)
            return cls(**fields)
        except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
            raise InputError(f"{path} is damaged ({error}), so {COMPILE_AGAIN}") from None

    def write(self, path: Path) -> None:
        path.write_text(json.dumps({"format": FORMAT, **asdict(self)}, indent=1))

    def describe_changes(self, now: Inputs, is_partial: bool = False) -> Iterator[str]:
        """Yield a line for each input that differs, without secrets. `is_partial` compares only shared kinds."""
        for kind in {**self.inputs, **now}:
            if is_partial and not (kind in self.inputs and kind in now):
                continue
            old, new = self.inputs.get(kind, {}), now.get(kind, {})
            for name in {**old, **new}:
                if name not in old or name not in new:
                    yield f"{kind}: {name} {'is new' if name in new else 'is gone'}"
                elif not self._is_same(kind, name, new[name]):
                    secrets = collect_secrets(now) + collect_secrets(self.inputs)
                    before, after = (_describe_value(text, secrets) for text in (old[name], new[name]))
                    if before == after:
                        yield f"{kind}: {name} has changed in its hidden part"
                    else:
                        yield f"{kind}: {name} was {before}, and is now {after}"

    def _is_same(self, kind: str, name: str, value: str) -> bool:
        if stored := self.hashes.get(kind, {}).get(name):
            return stored == _hash(value, stored.partition(":")[0])
        return value == self.inputs[kind][name]


def _describe_value(text: str, secrets: list[str]) -> str:
    # This is how all releases have stored an option without a value.
    return "not set" if text == "'None'" else redact(text, secrets)


def hide_secrets(inputs: Inputs) -> tuple[Inputs, Inputs]:
    """Return the `inputs` and the `hashes` of a manifest."""
    secrets = collect_secrets(inputs)
    hidden = {kind: {name: redact(text, secrets) for name, text in named.items()} for kind, named in inputs.items()}
    hashes = {
        kind: {name: _hash(text, token_hex(16)) for name, text in named.items() if text != hidden[kind][name]}
        for kind, named in inputs.items()
    }
    return hidden, hashes


def collect_secrets(inputs: Inputs) -> list[str]:
    """Return the secrets of the environment, and those that only the inputs show, as in NAME=VALUE before a command."""
    secrets = find_secrets(os.environ)
    for named in inputs.values():
        for name, text in named.items():
            secrets += find_secrets({name if name.startswith("$") else "": text.strip("'")})
            secrets += find_secrets(dict(_ASSIGNMENT.findall(text)))
    return sorted(set(secrets))


def _hash(text: str, salt: str) -> str:
    return f"{salt}:{hashlib.pbkdf2_hmac('sha256', os.fsencode(text), salt.encode(), _HASH_ROUNDS).hex()}"
