"""Takes the environment's secrets out of messages and names, since reports are posted in public."""

from __future__ import annotations

import base64
import functools
import json
import os
import re
import shlex
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from urllib.parse import quote, quote_plus, unquote

HIDDEN = "[hidden]"

_SECRET_NAME = re.compile(
    r"TOKEN(?!IZER)|SECRET|PASSW|PASSPHRASE|CREDENTIAL|COOKIE|WEBHOOK|LICEN[CS]E|APIKEY"
    r"|(?<![A-Z])(KEY|PASS|PAT|AUTH|JWT)S?(?![A-Z])|_PWD",
    re.IGNORECASE,
)
_PASSWORD_NAME = re.compile(r"(PASSW(OR)?D|PASSPHRASE|_PASS|_PWD)$", re.IGNORECASE)
# Such a variable says where a secret is kept, or how it is used.
_SETTING_NAME = re.compile(r"_(FILES?|PATH|DIR|SOCK|SERVERS?|HOST|PORT|USER|USERNAME|TYPE|METHOD)$", re.IGNORECASE)
_LICENCE_NAME = re.compile("LICEN[CS]E", re.IGNORECASE)
_COMMIT_NAME = re.compile(r"COMMIT|REVISION|(?<![A-Z])SHA(?![A-Z])", re.IGNORECASE)

_URL_LOGIN = re.compile(r"://([^\s:/]*):(?!\d+/)([^\s/]+|(?:(?!://)\S)+)@")
_BARE_LOGIN = re.compile(r"""(?<![^\s=,;"'])([^\s:/=,;"']+):([^\s/]+)@(?!sha\d+:)""")
# curl and pip take a proxy without a scheme, and people do not escape its password.
_PROXY_LOGIN = re.compile(r"^(?:\w+://)?([^:]*):(?!//)(.+)@")
_URL_USER = re.compile(r"https?://([^\s:/@]+)@")
_URL = re.compile(r"\w+://[^/]*/?(.*)")
# As in a URL's query, a connection string, or Java's options.
_ASSIGNMENT = re.compile(r"""(?:token|secret|passw(?:or)?d|api[-_]?key)=["']?([^\s&;"']+)""", re.IGNORECASE)
_LICENCE_SERVERS = re.compile(r"\d*@[\w.-]+(?:[:;,]\d*@[\w.-]+)*")
_USUAL_PATH = re.compile(r"~?/[a-z][a-z\d_.-]+/[\w./ -]*|~/\S*")
_PATH_IN_VALUE = re.compile(r"""(?<![^\s=:,;"'])(?:-[IL])?(/(?!/)[^\s:,;]*)""")
_RANDOM_WORD = re.compile(r"(?<![A-Za-z\d])(?=[A-Za-z]*\d)(?=\d*[A-Za-z])[A-Za-z\d]{20,}")
_LOOKS_RANDOM = re.compile(r"\d|[A-Z].*[A-Z]")

# Hiding a value like `1` or `true` everywhere would garble every message.
_SHORTEST = 6
# Shorter text may be a part of an ordinary name.
_DISTINCTIVE = 12
# Messages are truncated, and pytest drops the middle of long values. This many characters of an end are matched.
_END = 8
# Marks the part to hide in a secret that counts only in its context. No variable can contain this character.
_MARK = "\0"


def find_secrets(environment: Mapping[str, str]) -> list[str]:
    """Return what `redact` has to hide, in each form in which it may be printed."""
    paths = [path for value in environment.values() for path in _PATH_IN_VALUE.findall(value)]
    found: set[str] = set()
    for name, value in environment.items():
        found.update(_find_in_variable(name, value))
        # A job's identifier is also the name of its folder.
        found.update(word for word in _find_random_words(name, value) if not _names_a_folder(word, paths))
    return sorted(found)


def _find_in_variable(name: str, value: str) -> Iterator[str]:
    for user, password in _find_logins(name, value):
        yield from _list_password_forms(password)
        yield from _list_forms(base64.b64encode(os.fsencode(unquote(f"{user}:{password}"))).decode().rstrip("="))
    # A token may stand in the place of the user.
    for user in _URL_USER.findall(value):
        yield from _list_forms(user) if len(user) >= _DISTINCTIVE else [_add_context("://", user, "@")]
    for assigned in _ASSIGNMENT.findall(value):
        yield from _list_forms(assigned)
        yield from _list_forms(unquote(assigned))
    if not _SECRET_NAME.search(name) or _SETTING_NAME.search(name) or not value.strip() or _is_location(name, value):
        return
    if _PASSWORD_NAME.search(name) and len(value) < _SHORTEST:
        yield from _list_password_forms(value)
        yield from (_add_context(name + between, value, "") for between in ("=", "': '", '": "'))
    for line in map(str.strip, value.splitlines()):
        url = _URL.fullmatch(line)
        yield from _list_forms(url[1] if url else line)


def _find_logins(name: str, value: str) -> list[tuple[str, str]]:
    if name.lower().endswith("proxy") and value.count("://") < 2:
        return _PROXY_LOGIN.findall(value)
    if _LICENCE_SERVERS.fullmatch(value) or _is_location(name, value):
        return []
    return _URL_LOGIN.findall(value) + _BARE_LOGIN.findall(value)


def _is_location(name: str, value: str) -> bool:
    """Return True if the value only lists paths and licence servers. They need not exist on this machine."""
    parts = filter(None, map(str.strip, re.split("[:;,]", value)))
    if _LICENCE_NAME.search(name):
        return all(_is_path(part) or _LICENCE_SERVERS.fullmatch(part) or part.endswith(".lic") for part in parts)
    return value.startswith(("/", "~/")) and all(map(_is_path, parts))


def _is_path(text: str) -> bool:
    """Return True for a text that looks like a path. A key in Base64 may begin with a slash too."""
    top = re.match("/[^/]+", text)
    return bool(_USUAL_PATH.fullmatch(text) or (top and os.path.exists(top[0])))


def _find_random_words(name: str, value: str) -> list[str]:
    if _COMMIT_NAME.search(name) and re.fullmatch(r"[\da-f]+", value):
        return []
    return _RANDOM_WORD.findall(_PATH_IN_VALUE.sub(" ", value))


def _names_a_folder(word: str, paths: Iterable[str]) -> bool:
    return any(word in path and os.path.exists(path) for path in paths)


def _list_password_forms(password: str) -> Iterator[str]:
    """Yield the forms of a password. A short one is hidden only between a user name and a host."""
    for plain in {password, unquote(password)}:
        yield from _list_forms(plain)
        for form in _list_spellings(plain):
            yield from (_add_context(":", form, "@"), _add_context("%3A", form, "%40"))


def _add_context(before: str, secret: str, after: str) -> str:
    return _MARK.join([before, secret.replace(_MARK, ""), after])


def _list_forms(secret: str) -> set[str]:
    return _list_spellings(secret) if len(secret) >= _SHORTEST and _MARK not in secret else set()


def _list_spellings(text: str) -> set[str]:
    """Return the text as it is, and as Python, pytest, JSON, a shell and a URL escape it."""
    data = text.encode(errors="surrogateescape")
    escaped = {text, repr(text)[1:-1], repr(data)[2:-1], json.dumps(text)[1:-1], text.encode("unicode_escape").decode()}
    quoted = {shlex.quote(f" {text}")[2:-1], quote(data), quote(data, safe=""), quote_plus(data)}
    return escaped | {repr(f"{each}'\"")[1:-4] for each in escaped} | quoted


def find_own_secrets() -> list[str]:
    return find_secrets(os.environ)


def redact(text: str, secrets: list[str]) -> str:
    """Return the text with HIDDEN for each secret. Redacting the result changes nothing."""
    anchors = _list_anchors(tuple(secrets))
    while found := [secret for anchor, secret in anchors if anchor in text]:
        hidden = _hide(text, [span for secret in set(found) for span in _find_spans(text, secret)])
        if hidden == text:
            break
        text = hidden
    return text


class HiddenNames:
    """Redacts the names of tests. Names that differ only in their secrets are numbered, so that they stay unique."""

    def __init__(self, secrets: list[str]) -> None:
        self._secrets = secrets
        self._given: dict[str, str] = {}
        self._counts: Counter[str] = Counter()

    def hide(self, name: str) -> str:
        if name not in self._given and (hidden := redact(name, self._secrets)) != name:
            self._counts[hidden] += 1
            self._given[name] = hidden if self._counts[hidden] == 1 else f"{hidden} #{self._counts[hidden]}"
        return self._given.get(name, name)


@functools.lru_cache(maxsize=4)
def _list_anchors(secrets: tuple[str, ...]) -> list[tuple[str, str]]:
    """Return each secret with texts of which one occurs wherever the secret does. This is a quick first check."""
    return [
        (anchor, secret)
        for secret in secrets
        for anchor in ([secret.replace(_MARK, "")] if _MARK in secret else {secret[:_END], secret[-_END:]})
    ]


def _hide(text: str, spans: list[tuple[int, int]]) -> str:
    # What is hidden already is replaced by itself, so a secret that is a part of HIDDEN does no harm.
    earlier = [(start, start + len(HIDDEN)) for start in _find_all(text, HIDDEN)]
    pieces, done = [], 0
    for start, end in sorted(spans + earlier):
        if start >= done:
            pieces += [text[done:start], HIDDEN]
        done = max(done, end)
    return "".join([*pieces, text[done:]])


def _find_spans(text: str, secret: str) -> Iterator[tuple[int, int]]:
    if _MARK in secret:
        before, inner, after = secret.split(_MARK)
        if inner:
            for start in _find_all(text, before + inner + after):
                yield start + len(before), start + len(before + inner)
    elif secret.isalpha() and len(secret) < _DISTINCTIVE:
        # The password `postgres` is no reason to rename test_postgres.
        yield from (found.span() for found in re.finditer(rf"(?:\b|(?<=\\[nt])){secret}\b", text))
    else:
        for start, end in _match_ends(text, secret):
            is_cut = text.startswith("...", end) or text.endswith("...", 0, start)
            if is_cut or end - start >= min(len(secret), _DISTINCTIVE) or _LOOKS_RANDOM.search(text, start, end):
                yield start, end


def _match_ends(text: str, secret: str) -> Iterator[tuple[int, int]]:
    for start in _find_all(text, secret[:_END]):
        yield start, start + _count_shared(text[start : start + len(secret)], secret)
    for start in _find_all(text, secret[-_END:]):
        end = start + len(secret[-_END:])
        yield end - _count_shared(text[max(0, end - len(secret)) : end][::-1], secret[::-1]), end


def _count_shared(one: str, other: str) -> int:
    return next((place for place, (a, b) in enumerate(zip(one, other)) if a != b), min(len(one), len(other)))


def _find_all(text: str, part: str) -> Iterator[int]:
    place = -1
    while (place := text.find(part, place + 1)) >= 0:
        yield place
