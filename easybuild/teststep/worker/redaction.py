"""Takes the environment's secrets out of messages, since reports are posted in public."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping

HIDDEN = "[hidden]"

_SECRET_NAME = re.compile(
    r"TOKEN(?!IZER)|SECRET|PASSW|PASSPHRASE|CREDENTIAL|COOKIE|WEBHOOK|LICEN[CS]E|APIKEY"
    r"|(?<![A-Z])(KEY|PASS|PAT|AUTH|JWT)S?(?![A-Z])|_PWD",
    re.IGNORECASE,
)
_URL_PASSWORD = re.compile(r"://(?:[^/\s:@]*:)?([^/\s]+)@")
_RANDOM_WORD = re.compile(r"(?=[A-Za-z]*\d)(?=\d*[A-Za-z])[A-Za-z\d]{20,}")
# Hiding a value like `1` or `true` would garble every message.
_SHORTEST = 6
# Messages are cut short, and pytest drops the middle of long values. So much of either end is recognised.
_END = 8


def find_secrets(environment: Mapping[str, str]) -> list[str]:
    found = {secret for name, value in environment.items() for secret in _secrets_in(name, value)}
    as_printed = {form for secret in found for form in (secret, repr(secret)[1:-1])}
    return sorted((secret for secret in as_printed if len(secret) >= _SHORTEST), key=len, reverse=True)


def _secrets_in(name: str, value: str) -> Iterator[str]:
    yield from _URL_PASSWORD.findall(value)
    if _SECRET_NAME.search(name) and not (os.path.isabs(value) and os.path.exists(value)):
        yield from map(str.strip, value.splitlines())
    elif not os.path.isabs(value):
        yield from _RANDOM_WORD.findall(value)


def redact(text: str, secrets: list[str]) -> str:
    spans = sorted(span for secret in secrets for span in _spans(text, secret))
    pieces, done = [], 0
    for start, end in spans:
        if start >= done:
            pieces += [text[done:start], HIDDEN]
        done = max(done, end)
    return "".join([*pieces, text[done:]])


def _spans(text: str, secret: str) -> Iterator[tuple[int, int]]:
    for start in _places(text, secret[:_END]):
        yield start, start + _shared_length(text[start:], secret)
    for start in _places(text, secret[-_END:]):
        end = start + len(secret[-_END:])
        yield end - _shared_length(text[:end][::-1], secret[::-1]), end


def _shared_length(one: str, other: str) -> int:
    return next((place for place, (a, b) in enumerate(zip(one, other)) if a != b), min(len(one), len(other)))


def _places(text: str, part: str) -> Iterator[int]:
    place = -1
    while (place := text.find(part, place + 1)) >= 0:
        yield place
