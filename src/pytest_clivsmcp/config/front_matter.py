"""A Markdown file with front matter in YAML or JSON, and errors that name its lines."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from ..records.base import SetupError, read_user_file

_OPENING = re.compile(r"\s*---(?:ya?ml|json)?[ \t]*\n")
_CLOSING = re.compile(r"^(?:---|\.\.\.)[ \t]*(?:\n|\Z)", re.M)
_LOST_KEYS = re.compile(
    r'(?:(?!```).*\n)*?([ \t{]*"?(?:checks|values|mcpServers)"?:).*\n(?:.*\n)*?[-\u2013\u2014]+ *$',
    re.M,
)
_CONSTANTS = {"true": True, "false": False, "null": None, "": None}


@dataclass(frozen=True)
class Document:
    """`front` is the front matter's text, with a blank line for each line of the file above it."""

    file: Path
    keys: dict[str, Any]
    body: str
    front: str = ""

    def place(self, location: Sequence[int | str] = ()) -> str:
        """The file and line of a key, or else of the nearest that holds it."""
        line = len(self.front) - len(self.front.lstrip("\n"))
        try:
            node = yaml.compose(self.front.replace("\t", " "), yaml.BaseLoader)
        except yaml.YAMLError:  # JSON allows a little that YAML does not
            node = None
        for part in location:
            entries = []
            if isinstance(node, yaml.MappingNode):
                entries = [(key, value) for key, value in node.value if key.value == part]
            elif isinstance(node, yaml.SequenceNode) and isinstance(part, int):
                entries = [(item, item) for item in node.value[part : part + 1]]
            for key, value in entries:
                line, node = key.start_mark.line, value
        return f"{self.file}, line {line + 1}"


def markdown_files(folder: Path) -> list[Path]:
    """Less a README, and drafts or editors' files, whose names begin with _ or a dot."""
    files = (file for file in folder.glob("*.[mM][dD]") if file.is_file())
    return sorted(f for f in files if f.stem.lower() != "readme" and f.name[0] not in "._")


def read_document(file: Path) -> Document:
    text = read_user_file(file)
    if (opening := _OPENING.match(text)) is None:
        if lost := _LOST_KEYS.match(
            text, 0, 20_000
        ):  # or the agent would be given the task's checks
            line = text.count("\n", 0, lost.start(1)) + 1
            raise _broken(file, line, "it must open with a line of just ---, at the very top")
        return Document(file, {}, text.strip())
    above = opening[0].count("\n")
    if (closing := _CLOSING.search(text, opening.end())) is None:
        raise SetupError(f"{file}, line {above}: this front matter has no closing ---")
    front = "\n" * above + text[opening.end() : closing.start()]
    try:
        keys = _parse(front)
    except json.JSONDecodeError as error:
        raise _broken(file, error.lineno, f"it is not valid JSON: {error.msg}") from None
    except yaml.MarkedYAMLError as error:
        # An unclosed quote or bracket is met only at the end, far from its cause.
        at_end = error.problem_mark is None or error.problem_mark.index >= len(front.rstrip())
        mark = (at_end and error.context_mark) or error.problem_mark
        raise _broken(file, mark.line + 1 if mark else above, str(error.problem)) from None
    except yaml.reader.ReaderError as error:
        line = front.count("\n", 0, error.position) + 1
        raise _broken(file, line, "it holds a control character") from None
    except RecursionError:
        raise _broken(file, above + 1, "it is nested too deeply") from None
    if not isinstance(keys, dict):
        raise _broken(file, above + 1, "it must be lines of KEY: VALUE")
    return Document(file, keys, text[closing.end() :].strip(), front)


def _broken(file: Path, line: int, why: str) -> SetupError:
    return SetupError(f"{file}, line {line}: the front matter is broken: {why}")


def _parse(front: str) -> object:
    if re.match(r'\s*\{\s*["}]', front):
        return json.loads(front)
    for token in yaml.scan(front, yaml.BaseLoader):
        if why := _surprise(token, front):
            raise yaml.MarkedYAMLError(problem=why, problem_mark=token.start_mark)
    root = yaml.compose(front, yaml.BaseLoader)
    return {} if root is None else _value(root)


def _surprise(token: yaml.Token, front: str) -> str | None:
    """Where YAML would silently read something other than what was meant."""
    if isinstance(token, yaml.TagToken | yaml.AnchorToken | yaml.AliasToken):
        return "a value that starts with !, & or * needs quotes"
    if isinstance(token, yaml.ScalarToken) and token.plain:
        if re.compile(r"[ \t]+#[\d{]").match(front, token.end_mark.index):
            return "# starts a comment here: put the whole value in quotes"
        if re.fullmatch("[\u201c\u2018].*[\u201d\u2019]", token.value):
            return "this value is in curly quotes: use straight ones"
    if isinstance(token, yaml.ScalarToken) and re.search("[\b\f\v\a]", token.value):
        return "a backslash in double quotes makes a control character: use single quotes"
    return None


def _value(node: yaml.Node) -> object:
    """YAML's own types would read `no` as false, 007 as 7 and 12:30 as 750."""
    if isinstance(node, yaml.ScalarNode):
        return node.value if node.style else _plain(node.value)
    if isinstance(node, yaml.SequenceNode):
        return [_value(item) for item in node.value]
    table = {}
    for key, value in node.value:
        if not isinstance(key, yaml.ScalarNode):
            raise _refused(key, "a value that starts with {{ needs quotes")
        if key.value in table:
            raise _refused(key, f"{key.value} is given twice")
        table[key.value] = _value(value)
    return table


def _plain(text: str) -> object:
    """A number only if it would be written back the same."""
    if re.fullmatch(r"-?(0|[1-9]\d{0,17})(\.\d+)?", text, re.ASCII):
        number = json.loads(text)
        return number if json.dumps(number) == text else text
    return _CONSTANTS.get(text, text)


def _refused(node: yaml.Node, why: str) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=why, problem_mark=node.start_mark)
