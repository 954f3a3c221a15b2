"""Reading a Markdown file whose front matter is YAML or JSON, with errors that name the line."""

import itertools
import json
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from ..records.base import SetupError, read_user_file

MARKDOWN_SUFFIXES = (".md", ".markdown")

_OPENING = re.compile(r"\s*---(?:ya?ml|json)?[ \t]*\n")
_CLOSING = re.compile(r"^(?:---|\.\.\.)[ \t]*(?:\n|\Z)", re.M)
_OTHER_OPENING = r"\s*(\+\+\+|;;;|---toml)[ \t]*\n"
# In the next three, KEY stands for the keys that give a kind of file's front matter away.
# Front matter whose opening line is missing or mistyped: such a key, with no code block above it,
# and then a line of dashes.
_UNOPENED_FRONT_MATTER = r'(?m)(?:(?!```).*\n)*?([ \t{]*"?KEY"?:).*\n(?:.*\n)*?[-\u2013\u2014]+ *$'
# A whole file within a code fence, as it is copied from a chat, perhaps after a line or two.
_FENCED_FILE = (
    r"(?:.*\n){0,4}?[ \t]*(`{3,}|~{3,}).*\n\s*(?:---|\+\+\+).*\n(?:.*\n)*?"
    r'[ \t{\[]*"?KEY(?:"? *[:=]|\])'
)
# A code block at the very top that holds front matter, or such a key in its place.
_FENCED_KEYS = r'\s*(`{3,}|~{3,}).*\n(?:\s*---[ \t]*\n|(?:(?!\1).*\n)*?[ \t{]*"?KEY"? *[:=])'
_CHARACTERS_SEARCHED = 20_000

_JSON_START = re.compile(r'\s*\{\s*["}]')
# As in `Closes #12` or `Closes #{{number}}`.
_UNINTENDED_COMMENT = re.compile(r"[ \t]+#[\d{]")
_IN_CURLY_QUOTES = re.compile("[\u201c\u2018].*[\u201d\u2019]")
_CONTROL_CHARACTER = re.compile("[\b\f\v\a]")
_NUMBER = re.compile(r"-?(0|[1-9]\d{0,17})(\.\d+)?", re.ASCII)
_THOUSANDS = re.compile(r"\D?[1-9]\d{0,2},\d{3}(\.\d+)?", re.ASCII)
_COLON = re.compile(r"\s*:")
_CONSTANTS = {"true": True, "false": False, "null": None, "": None}


@dataclass(frozen=True)
class Document:
    """A file's front matter as `keys`, and the `body` below it.

    `front_matter` is its text, after a blank line for each line above it in the file, so that line
    numbers match the file's. It is empty if the file has none.
    """

    file: Path
    keys: dict[str, Any]
    body: str
    front_matter: str = ""

    @property
    def keys_with_values(self) -> dict[str, Any]:
        """A copy of `keys` without those that were left empty."""
        return {key: value for key, value in self.keys.items() if value is not None}

    def error(self, location: Sequence[int | str], problem: str) -> SetupError:
        """Make the error for a problem with a key. It names the file and the key's line.

        `location` is the keys and list indexes that lead to the key.
        """
        return SetupError(f"{self.file}, line {self._line_of(location)}: {problem}")

    def _line_of(self, location: Sequence[int | str]) -> int:
        """Return the line number of a key, or else that of the nearest key that holds it."""
        lines_above = len(self.front_matter) - len(self.front_matter.lstrip("\n"))
        try:
            node = yaml.compose(self.front_matter.replace("\t", " "), yaml.BaseLoader)
        except yaml.YAMLError:  # JSON allows a little that YAML does not
            node = None
        for part in location:
            entry = _find_entry(node, part)
            # A part may not be in the file, such as the index of a lone item that is not in a list.
            if entry is not None:
                start, node = entry
                lines_above = start.start_mark.line
        return lines_above + 1


def _find_entry(node: yaml.Node | None, part: int | str) -> tuple[yaml.Node, yaml.Node] | None:
    """Find a key or a list index. Return the node with which its entry starts, and its value."""
    if isinstance(node, yaml.MappingNode):
        for key, value in reversed(node.value):  # in JSON, the last of two equal keys counts
            if key.value == part:
                return key, value
    if isinstance(node, yaml.SequenceNode) and isinstance(part, int) and part < len(node.value):
        return node.value[part], node.value[part]
    return None


def markdown_files(folder: Path) -> list[Path]:
    """Return the folder's Markdown files, sorted, apart from a README and drafts."""
    files = []
    for file in folder.glob("*"):
        is_readme = file.stem.lower() == "readme"
        is_draft = file.name.startswith(("_", "."))  # editors' own files start with a dot too
        if is_readme or is_draft or not file.is_file():
            continue
        if file.name.lower().endswith(".md.txt"):  # as some editors save NAME.md
            raise SetupError(f"{file} would be ignored: rename it to {file.stem}")
        if file.suffix.lower() in MARKDOWN_SUFFIXES:
            files.append(file)
    return sorted(files)


def read_document(file: Path) -> Document:
    """Read a Markdown file. One with no front matter is all body."""
    text = read_user_file(file)
    opening = _OPENING.match(text)
    if opening is None:
        _refuse_unopened_front_matter(
            file, text, fenced="checks|rehearsal|mcpServers", unopened="checks|values|mcpServers"
        )
        return Document(file, {}, text.strip())
    opening_line = opening[0].count("\n")
    closing = _CLOSING.search(text, opening.end())
    if closing is None:
        raise SetupError(f"{file}, line {opening_line}: this front matter has no closing ---")
    front_matter = "\n" * opening_line + text[opening.end() : closing.start()]
    keys = _read_keys(file, front_matter, opening_line)
    return Document(file, keys, text[closing.end() :].strip(), front_matter)


def refuse_misplaced_skill_keys(file: Path, text: str) -> None:
    """Refuse a SKILL.md whose name and description an agent would take for part of its body."""
    if not re.match(r"\s*---[ \t]*\n", text):
        _refuse_unopened_front_matter(file, text, fenced="description", unopened="description")


def _refuse_unopened_front_matter(file: Path, text: str, fenced: str, unopened: str) -> None:
    """Refuse keys that would be taken for the body, which would give the agent a task's checks.

    `fenced` and `unopened` match the keys to look for within a code fence, and outside one.
    """
    in_fence = "it is in a code fence: begin the file with a line of just ---"
    for pattern, keys, reason in (
        (_OTHER_OPENING, "", "it must be YAML or JSON, between two lines of just ---"),
        (_FENCED_FILE, fenced, in_fence),
        (_FENCED_KEYS, fenced, in_fence),
        (_UNOPENED_FRONT_MATTER, unopened, "it must open with a line of just ---, at the very top"),
    ):
        found = re.match(pattern.replace("KEY", f"(?:{keys})"), text[:_CHARACTERS_SEARCHED])
        if found:
            raise _broken(file, text.count("\n", 0, found.start(1)) + 1, reason)


def _read_keys(file: Path, front_matter: str, opening_line: int) -> dict[str, Any]:
    """Parse the front matter, and turn each way in which that can fail into a `SetupError`."""
    try:
        keys = _parse(front_matter)
    except json.JSONDecodeError as error:
        raise _broken(file, error.lineno, f"it is not valid JSON: {error.msg}") from None
    except yaml.MarkedYAMLError as error:
        line = _line_of_yaml_error(error, front_matter) or opening_line
        raise _broken(file, line, str(error.problem)) from None
    except yaml.reader.ReaderError as error:
        line = front_matter.count("\n", 0, error.position) + 1
        raise _broken(file, line, "it holds a control character") from None
    except RecursionError:
        raise _broken(file, opening_line + 1, "it is nested too deeply") from None
    if not isinstance(keys, dict):
        raise _broken(file, opening_line + 1, "it must be lines of KEY: VALUE")
    return keys


def _line_of_yaml_error(error: yaml.MarkedYAMLError, front_matter: str) -> int | None:
    mark = error.problem_mark
    is_at_end = mark is None or mark.index >= len(front_matter.rstrip())
    # An unclosed quote or bracket is noticed only at the end. The context is where it was opened.
    if is_at_end and error.context_mark:
        mark = error.context_mark
    return mark.line + 1 if mark else None


def _broken(file: Path, line: int, reason: str) -> SetupError:
    return SetupError(f"{file}, line {line}: the front matter is broken: {reason}")


def _parse(front_matter: str) -> object:
    """Parse JSON or YAML, whichever the text is."""
    if _JSON_START.match(front_matter):
        keys = json.loads(front_matter)
        with suppress(yaml.scanner.ScannerError, yaml.parser.ParserError, yaml.reader.ReaderError):
            _refuse_split_values(yaml.compose(front_matter.replace("\t", " "), yaml.BaseLoader))
        return keys
    for token in yaml.scan(front_matter, yaml.BaseLoader):
        _refuse_pitfall(token, front_matter)
    root = yaml.compose(front_matter, yaml.BaseLoader)
    if root is None:
        return {}
    keys = _value_of(root)
    _refuse_split_values(root)
    return keys


def _refuse_split_values(node: yaml.Node | None) -> None:
    """Refuse a value within brackets that a comma has cut in two, such as 1,500."""
    if isinstance(node, yaml.MappingNode):
        for key, value in node.value:
            has_no_value = not _COLON.match(key.end_mark.buffer, key.end_mark.pointer)
            if node.flow_style and has_no_value:
                raise _yaml_error(key, f"{key.value} has no value: text with a comma needs quotes")
            _refuse_split_values(value)
    if not isinstance(node, yaml.SequenceNode):
        return
    pairs = list(itertools.pairwise(node.value))
    touching = [(a, b) for a, b in pairs if b.start_mark.index == a.end_mark.index + 1]
    for first, second in touching:
        if not all(
            isinstance(item, yaml.ScalarNode) and not item.style for item in (first, second)
        ):
            continue
        written = f"{first.value},{second.value}"
        # [5,50,500] has no space anywhere, and is three numbers.
        stands_out = len(touching) < len(pairs) or second.value[:1] == "0"
        if _THOUSANDS.fullmatch(written) and stands_out:
            raise _yaml_error(
                first,
                f"{written} would be two items: write {first.value}{second.value}, or put a space "
                "after the comma",
            )
    for item in node.value:
        _refuse_split_values(item)


def _refuse_pitfall(token: yaml.Token, front_matter: str) -> None:
    """Refuse valid YAML that would silently be read as something other than what was meant."""
    if isinstance(token, yaml.TagToken | yaml.AnchorToken | yaml.AliasToken):
        raise _yaml_error(token, "a value that starts with !, & or * needs quotes")
    if not isinstance(token, yaml.ScalarToken):
        return
    if token.plain and _UNINTENDED_COMMENT.match(front_matter, token.end_mark.index):
        raise _yaml_error(token, "# starts a comment here: put the whole value in quotes")
    if token.plain and _IN_CURLY_QUOTES.fullmatch(token.value):
        raise _yaml_error(token, "this value is in curly quotes: use straight ones")
    if _CONTROL_CHARACTER.search(token.value):
        raise _yaml_error(
            token, "a backslash in double quotes makes a control character: use single quotes"
        )


def _value_of(node: yaml.Node) -> object:
    """Turn a YAML node into Python values.

    YAML's own types are not used: they would read `no` as false, 007 as 7 and 12:30 as 750.
    """
    if isinstance(node, yaml.ScalarNode):
        is_text = bool(node.style)  # in quotes, or a block
        return node.value if is_text else _unquoted_value(node.value)
    if isinstance(node, yaml.SequenceNode):
        return [_value_of(item) for item in node.value]
    table = {}
    for key, value in node.value:
        if not isinstance(key, yaml.ScalarNode):  # YAML reads {{name}} as a table used as a key
            raise _yaml_error(key, "a value that starts with {{ needs quotes")
        if key.value in table:
            raise _yaml_error(key, f"{key.value} is given twice")
        table[key.value] = _value_of(value)
    return table


def _unquoted_value(text: str) -> object:
    """Read true, false, null, or a number that would be written back the same. The rest is text."""
    if _NUMBER.fullmatch(text):
        number = json.loads(text)
        if json.dumps(number) == text:
            return number
    return _CONSTANTS.get(text, text)


def _yaml_error(culprit: yaml.Node | yaml.Token, reason: str) -> yaml.MarkedYAMLError:
    """Make an error like the parser's own, so that it is reported with its line."""
    return yaml.MarkedYAMLError(problem=reason, problem_mark=culprit.start_mark)
