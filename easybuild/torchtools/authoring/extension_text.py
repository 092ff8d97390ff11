"""Points an extension of an existing easyconfig to other wheels, with as few changes as possible."""

from __future__ import annotations

import ast
import re

from packaging.utils import canonicalize_name
from packaging.version import Version

from easybuild.tools.build_log import EasyBuildError
from easybuild.torchtools.authoring import formatting
from easybuild.torchtools.authoring.editor import Editor, LayoutError
from easybuild.torchtools.authoring.wheels import ARCHITECTURES, Wheel, Wheels, get_first
from easybuild.torchtools.easyconfigs.stack import Stack, find_source_file, parse_easyconfig


def evaluate(text: str, architecture: str = "") -> Stack:
    try:
        return parse_easyconfig(text, architecture=architecture)
    except (EasyBuildError, ValueError) as error:
        raise LayoutError(" ".join(str(getattr(error, "msg", error)).split())) from None


def name_source_files(text: str, wheels: Wheels) -> dict[str, Wheel]:
    """Return the wheels by the file names that the easyconfig has for them, which may have `%2B` for `+`."""
    files = {}
    for architecture, wheel in wheels.items():
        stack, name = evaluate(text, architecture), canonicalize_name(wheel.name)
        file = find_source_file(stack, name, architecture)
        if file.replace("%2B", "+") != wheel.file or stack.extensions[name].version != wheel.version:
            raise LayoutError(f"the extension {name} does not name {wheel.file}")
        files[file] = wheel
    return files


def update_extension(editor: Editor, wheels: Wheels) -> None:
    """Change the version, files, URL and checksums. Raise LayoutError if that does not give the right result."""
    name = canonicalize_name(get_first(wheels).name)
    before = editor.text
    if _find_option(editor, name, "patches") or not (checksums := _find_option(editor, name, "checksums")):
        raise LayoutError(f"the extension {name} has patches, or no checksums")
    digests = set(re.findall(r"\b[0-9a-f]{64}\b", editor.get_source(checksums)))
    is_unchanged = digests == {wheel.digest for wheel in wheels.values()}
    if any(evaluate(editor.text).extensions[name].version != wheel.version for wheel in wheels.values()):
        editor.replace(editor.find_entries("exts_list")[name].elts[1], formatting.format_version(wheels))
    with_version = editor.text
    try:
        if not is_unchanged:
            _update_files(editor, name, wheels)
            _quote_download(editor, name, wheels)
        files = name_source_files(editor.text, wheels)
        evaluate(editor.text)  # An easyconfig for another architecture must still be readable on this one.
    except LayoutError:
        editor.text = with_version
        _spell_out_files(editor, name, wheels)
        files = name_source_files(editor.text, wheels)
    if is_unchanged and editor.text == before:
        return
    _set_option(editor, name, "checksums", formatting.format_checksums(files, formatting.INDENT * 2))
    # PyTorch's index has its own copies of other packages, but not all versions, and not always the same bytes.
    if name == "torch":
        _set_option(editor, name, "source_urls", formatting.format_torch_urls(wheels, "PYPI_SOURCE"))
    elif _find_option(editor, name, "source_urls") or has_default_url(editor):
        _set_option(editor, name, "source_urls", "[PYPI_SOURCE]")


def has_default_url(editor: Editor) -> bool:
    defaults = editor.find_assignment("exts_default_options")
    return defaults is not None and "source_urls" in editor.get_source(defaults)


def _find_option(editor: Editor, name: str, key: str) -> ast.expr | None:
    options = editor.find_entries("exts_list")[name].elts[-1]
    if not isinstance(options, ast.Dict):
        return None
    return next((value for each, value in zip(options.keys, options.values) if getattr(each, "value", "") == key), None)


def _set_option(editor: Editor, name: str, key: str, source: str) -> None:
    if value := _find_option(editor, name, key):
        editor.replace(value, source)
    elif value := _find_option(editor, name, "checksums"):
        editor.replace(value, f"{editor.get_source(value)},\n{formatting.INDENT * 2}{key!r}: {source}")


def _update_files(editor: Editor, name: str, wheels: Wheels) -> None:
    sources = _find_option(editor, name, "sources") or _find_option(editor, name, "source_tmpl")
    if sources is None:
        return
    for node in editor.follow(sources):
        if isinstance(node, ast.Dict) and node.keys and getattr(node.keys[0], "value", "") in ARCHITECTURES:
            _update_file_choice(editor, node, wheels)
            return
        if isinstance(node, (ast.Constant, ast.JoinedStr)) and ".whl" in (source := editor.get_source(node)):
            editor.replace(node, _adapt_file_name(source, get_first(wheels)))
            return


def _spell_out_files(editor: Editor, name: str, wheels: Wheels) -> None:
    sources = _find_option(editor, name, "sources")
    # The options of an extension that was built from source do not fit a wheel.
    if sources is None or not any("whl" in editor.get_source(each).lower() for each in editor.follow(sources)):
        raise LayoutError(f"the extension {name} is not a wheel")
    if name == "torch":
        set_torch_variable(editor, wheels)
        source = f"{{{', '.join(formatting.format_torch_source(wheels))}}}"
    else:
        source = formatting.format_file_choice(wheels, formatting.INDENT * 2)
    _set_option(editor, name, "sources", f"[{source}]")


def set_torch_variable(editor: Editor, wheels: Wheels) -> None:
    editor.set_parameter("local_torch", formatting.format_file_choice(wheels, ""), "toolchain", gap="\n")


def _quote_download(editor: Editor, name: str, wheels: Wheels) -> None:
    """Give the download its own name: the URL needs `%2B` for `+`, and new versions of pip refuse that in a file."""
    sources = _find_option(editor, name, "sources")
    if not formatting.needs_quoting(wheels) or (sources and "download_filename" in editor.get_source(sources)):
        return
    if not isinstance(sources, ast.List) or not sources.elts or isinstance(sources.elts[0], (ast.Dict, ast.BinOp)):
        raise LayoutError(f"the source of {name} is not a plain file name")
    file, indent = editor.get_source(sources.elts[0]), formatting.INDENT * 2
    lines = [f"'download_filename': {file}.replace('+', '%2B'),", f"'filename': {file},"]
    editor.replace(sources.elts[0], "\n".join(["{", *(f"{indent}    {each}" for each in lines), indent + "}"]))


def _update_file_choice(editor: Editor, choice: ast.Dict, wheels: Wheels) -> None:
    old = {getattr(key, "value", ""): value for key, value in zip(choice.keys, choice.values)}
    new = {
        architecture: _adapt_file_name(editor.get_source(old.get(architecture, choice.values[0])), wheel)
        for architecture, wheel in sorted(wheels.items())
    }
    if old.keys() == new.keys():
        for architecture in reversed(old):  # From the end, so that the positions of the others stay valid.
            editor.replace(old[architecture], new[architecture])
        return
    line = editor.text.split("\n")[choice.lineno - 1]
    indent = line.removesuffix(line.lstrip())
    editor.replace(choice, "\n".join(["{", *(f"{indent}    {key!r}: {new[key]}," for key in new), indent + "}"]))


def _adapt_file_name(source: str, wheel: Wheel) -> str:
    """Return the source of a string with the wheel's version, build tag and platform. Variables and templates stay."""
    version = Version(wheel.version)
    local = f"+{version.local}" if version.local else ""
    build_tag = f"-{wheel.build_tag}" if wheel.build_tag else ""

    def adapt_version(match: re.Match[str]) -> str:
        return f"{match[1]}{version.public if match[2][0].isdigit() else match[2]}{local}{build_tag}-"

    source = re.sub(r"^(f?['\"][^-]+-)([^-]+?)(?:(?:%2B|\+)[^-]+)?-(?:\d[^-]*-)?", adapt_version, source)
    return re.sub(r"-(many)?linux[\w.]*\.whl", f"-{wheel.file.rpartition('-')[2]}", source)
