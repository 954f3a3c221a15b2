"""A twin's command: which call its words make, and what it shows of a reply."""

import base64
import json
import random

import pytest

import twin_calls
from pytest_clivsmcp.agents.runners import _without_substitutions
from pytest_clivsmcp.sandbox import twin_main as twin

ZIP = {"properties": {"a": {"type": "string"}, "b": {"$ref": "#/properties/a"}}}
LOOP = {"properties": {"a": {"anyOf": [{"$ref": "#/properties/a"}, {"type": "string"}]}}}
EITHER = {"properties": {"a": {"type": ["string", "integer"]}, "on": {"type": "boolean"}}}


def test_any_call_can_be_typed_as_flags_or_as_json():
    rng = random.Random(25)
    for _ in range(3000):
        schema, arguments = twin_calls.call(rng)
        flags = {name: flag for flag, name in twin.flags(schema).items()}
        words = []
        for name, value in arguments.items():
            word = value if isinstance(value, str) else json.dumps(value)
            joined = "=" not in name and rng.random() < 0.3
            words += [f"--{flags[name]}={word}"] if joined else [f"--{flags[name]}", word]
        for typed in (words, [json.dumps(arguments)]):
            # As JSON, since Python holds that 1 == True.
            assert json.dumps(twin.read_arguments(schema, typed)) == json.dumps(arguments), typed


@pytest.mark.parametrize(
    ("schema", "words", "arguments"),
    [
        (ZIP, "--b 20095 --a -x", {"b": "20095", "a": "-x"}),
        (LOOP, "--a 5", {"a": "5"}),
        (EITHER, "--on --a 007", {"on": True, "a": "007"}),
        (EITHER, "--a 7 --on False", {"a": 7, "on": False}),
        (EITHER, '--on {"a":"7"}', {"on": True, "a": "7"}),
        (EITHER, "--guessed 5", {"guessed": 5}),  # the server judges it, as in the other arm
        (EITHER, "--on -h", None),
    ],
)
def test_words_mean_what_the_schema_says(schema, words, arguments):
    assert twin.read_arguments(schema, words.split()) == arguments


@pytest.mark.parametrize(
    ("words", "phrase"),
    [
        ("--a 1 --a 2", "given twice"),
        ("--on maybe", "--on takes JSON of the type boolean"),
        ("--a", "needs a value"),
        ("word", "follows no flag"),
    ],
)
def test_words_that_make_no_call_are_refused(words, phrase):
    with pytest.raises(twin.UsageError, match=phrase):
        twin.read_arguments(EITHER, words.split())


def test_tools_that_would_share_a_name_can_each_be_called():
    listed = [{"name": name} for name in ("get_it", "getIt", "get-it-2")]
    names = {name: tool["name"] for name, tool in twin.subcommands(listed).items()}
    assert names == {"get-it-3": "get_it", "get-it": "getIt", "get-it-2": "get-it-2"}
    assert twin.find_tool({"tools": listed}, "get_it") == {"name": "get_it"}


@pytest.mark.parametrize(
    ("agent", "is_error", "marks"),
    [
        ("claude", False, "file uri data"),
        ("claude", True, "text uri"),
        ("codex", True, "text file uri data"),
        ("opencode", False, "text file"),
    ],
)
def test_it_shows_the_parts_of_a_reply_that_the_agent_would(tmp_path, agent, is_error, marks):
    blocks = [
        {"type": "text", "text": "MARK_text"},
        {"type": "resource", "resource": {"uri": "f://a", "text": "MARK_file"}},
        {"type": "resource_link", "uri": "f://MARK_uri", "name": "a"},
    ]
    reply = {"content": blocks, "structuredContent": {"MARK_data": 1}, "isError": is_error}
    text = "\n".join(twin.as_text(block, tmp_path) for block in twin.shown_blocks(reply, agent))
    assert twin_calls.marks_in(text) == [f"MARK_{mark}" for mark in marks.split()]


def test_codex_is_not_shown_the_same_data_twice():
    texts = [{"type": "text", "text": text} for text in ('{\n  "a": 1\n}', "b")]
    reply = {"content": texts, "structuredContent": {"result": [{"a": 1}, "b"]}}
    assert twin.shown_blocks(reply, "codex") == [
        {"type": "text", "text": '{"result":[{"a":1},"b"]}'}
    ]


def test_what_is_not_text_is_saved(tmp_path):
    body = {"uri": "f://a", "mimeType": "image/png", "blob": twin_calls.PNG}
    text = twin.as_text({"type": "resource", "resource": body}, tmp_path)
    (file,) = tmp_path.glob("*.png")
    assert text == f"[Resource at f://a] image/png saved to {file}"
    assert file.read_bytes() == base64.b64decode(twin_calls.PNG)


def test_the_skill_keeps_what_a_schema_says_at_its_top():
    schema = {"type": "object", "anyOf": [{"properties": {"to": {}}, "required": ["to"]}]}
    text = "\n".join(twin.describe_tool({"inputSchema": schema}))
    assert text == '- `--to`\nAlso: {"anyOf":[{"properties":{"to":{}},"required":["to"]}]}'


def test_only_what_claude_code_would_fill_in_is_escaped():
    escaped = _without_substitutions(r"$1 $defs \$2 ${CLAUDE_SKILL_DIR}")
    assert escaped == "\\$1 $defs \\$\u20602 $\u2060{CLAUDE_SKILL_DIR}"
