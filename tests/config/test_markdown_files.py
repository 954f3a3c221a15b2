"""Reading tasks/NAME.md and tools/NAME.md, as people save them."""

import random
import subprocess

import pytest

from pytest_clivsmcp import Call, SetupError, Shell
from pytest_clivsmcp.config.experiment import load_experiment
from pytest_clivsmcp.config.placeholders import fill_command
from pytest_clivsmcp.config.server_files import load_servers
from pytest_clivsmcp.config.task_file import load_task
from pytest_clivsmcp.model.script import Reply
from pytest_clivsmcp.records.result import claim_in
from pytest_clivsmcp.run.markdown_task import _contains, _play

YAML_TOOL = "---\ntype: cli\nhelpers: [sleep]\nenv:\n  PORT: 8080\n---\n# Title\n\n---\nUse it.\n"
JSON_TOOL = (
    '---\n{\n\t"type": "cli",\n\t"helpers": ["sleep"],\n\t"env": {"PORT": "8080"}\n}\n---\n'
    "# Title\n\n---\nUse it.\n"
)
SAVED_AS = {
    "plain": lambda text: text,
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "bom": lambda text: "\ufeff" + text,
    "both": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "blank lines": lambda text: "\n\n" + text.replace("---\n", "--- \n", 2),
}


@pytest.fixture
def folder(tmp_path):
    for part in ("tools", "tasks"):
        (tmp_path / part).mkdir()
    (tmp_path / "experiment.toml").touch()
    (tmp_path / "tools/sh.md").write_text("A shell.")
    return tmp_path


def tool(folder, text, name="mux"):
    (folder / f"tools/{name}.md").write_bytes(text.encode())
    return load_experiment(folder).arms[name]


def task(folder, text):
    (folder / "tasks/t.md").write_bytes(text.encode())
    return load_task(folder / "tasks/t.md", load_experiment(folder))


@pytest.mark.parametrize("saved", SAVED_AS.values(), ids=SAVED_AS)
@pytest.mark.parametrize("text", [YAML_TOOL, JSON_TOOL], ids=["yaml", "json"])
def test_a_tool_reads_alike_however_it_was_saved(folder, text, saved):
    arm = tool(folder, saved(text))
    assert (arm.kind, arm.commands, arm.helpers) == ("cli", ["mux"], ["sleep"])
    assert (arm.env, arm.sheet) == ({"PORT": "8080"}, "# Title\n\n---\nUse it.")


def test_a_file_with_no_front_matter_is_all_body(folder):
    assert tool(folder, "# Mux\n\n---\ntype: mcp\n---\n").kind == "cli"
    assert task(folder, "Print {{ .Name }} and {{end}}.").prompt == "Print {{ .Name }} and {{end}}."


def test_an_mcp_tool_has_its_servers_in_its_front_matter(folder):
    servers = '{"term": {"command": "npx", "args": ["tsx", "index.ts", "--mcp"]}}'
    arm = tool(folder, f'---\n{{"type": "mcp", "cleanup": "x", "mcpServers": {servers}}}\n---\nHi')
    assert (arm.kind, arm.commands, arm.cleanup) == ("mcp", [], "x")
    assert load_servers(folder / arm.config, folder)["term"].args == ["tsx", "index.ts", "--mcp"]


def test_readmes_and_drafts_are_not_arms(folder):
    for name in ("README.md", "_draft.md", ".#sh.md"):
        (folder / "tools" / name).write_text("---\nbroken")
    assert list(load_experiment(folder).arms) == ["sh"]


def test_an_arm_cannot_be_in_two_places(folder):
    (folder / "experiment.toml").write_text('[arms.SH]\nkind = "baseline"')
    with pytest.raises(SetupError, match=r"SH in .*experiment.toml and sh in .*sh.md"):
        load_experiment(folder)


@pytest.mark.parametrize(
    ("front", "message"),
    [
        ('{\n"type": "cli",\n}', "line 4: .*not valid JSON"),
        ("type: cli\n  helpers: [a]", "line 3: the front matter is broken"),
        ('type: cli\ncleanup: "never closed\nhelpers: []', "line 3: the front matter is broken"),
        ("type: cli\ntype: mcp", "line 3: .*type is given twice"),
        ("just words", "line 2: .*KEY: VALUE"),
        ("helpers: &a [x]\nforbid: *a", "starts with !, & or . needs quotes"),
        ("type: cli\nmcpservers: {}", "line 3: unknown key mcpservers: did you mean 'mcpServers'"),
        ("helpers: []\ntype: shell", "line 3: type: give 'baseline', 'cli'"),
        ("type: mcp", "line 2: an mcp tool needs `mcpServers`"),
        ("type: cli\nmodel: x", "line 3: model belongs at the top of experiment.toml"),
        ("type: cli\nmax_turns: many", "line 3: max_turns: give a whole number"),
        ("type: cli\ncleanup: \x07", "line 3: .*control character"),
    ],
)
def test_a_broken_tool_is_named_with_its_line(folder, front, message):
    with pytest.raises(SetupError, match=rf"mux\.md, .*{message}"):
        tool(folder, f"---\n{front}\n---\nBody".replace("\n", "\r\n"))


@pytest.mark.parametrize(
    ("front", "message"),
    [
        ("size: [5, 5]", "line 2: size: give a whole number from 1, or a list of different"),
        ("size: 5, 50", "line 2: size: give a whole number from 1"),
        ("size: 0", "line 2: size: give a whole number from 1"),
        ("size: [5, 50]", "line 2: the task has several sizes, but no {{size}} is in the prompt"),
        ("size: 5\nvalues: {size: 3}", "line 3: {{size}} is the task's `size`"),
        ("setup: echo {{answer}}", "line 2: {{answer}} is not in `values`"),
        ("checks:\n- command: |\n    cat <<'E'\n    {{answer}}", "line 3: .*CLIVSMCP_ANSWER"),
        ("tier: 1\ncheck: []", "line 3: unknown key check: did you mean 'checks'"),
        ("checks:\n- file: a\n- file: b\n  equal: x", "line 5: unknown key equal: .*'equals'"),
        ("checks:\n- file: a\n  equals: {{x}}", "line 4: .*starts with {{ needs quotes"),
        ("checks:\n- file: a\n  equals:", "line 3: .*`equals` is empty"),
        ("checks:\n- equals: x", "line 3: .*give one of file, answer, command"),
        ("checks:\n- answer:", "line 3: .*say what the answer must be"),
        ("checks:\n- file: ../a", "line 3: .*inside the working folder"),
        ("checks:\n- answer: {matches: '('}", "line 3: .*not a regular expression"),
        ("values: {city: [a]}\nchecks: {answer: '{{cty}}'}", "line 3: .*did you mean 'city'"),
        ("values: {größe: [a]}\nchecks: {answer: '{{grüße}}'}", "line 3: .*did you mean 'größe'"),
        ("values:\n  n: {integer: [9, 1]}", "line 3: .*lowest, highest"),
        ("values: {n: [1]}\nrehearsal: {cli: {answer: '{{n}}'}}", "line 3: .*only the prompt"),
        ("tier: 1\nfiles: [nowhere.c]", "line 3: nowhere.c is neither beside the task"),
        ("files: [.]", "line 2: . holds this task"),
        ("arms: [shh]", "line 2: 'shh' is not an arm: did you mean 'sh'"),
        ("checks:\n- command: ! grep x a", "line 3: .*starts with !"),
        ("checks:\n- answer: Closes #12", "line 3: .*# starts a comment"),
        ("checks:\n- answer: \u201cblue\u201d", "line 3: .*curly quotes"),
        ('checks:\n- answer: {matches: "\\bx"}', "line 3: .*use single quotes"),
        ("checks:\n- command: sh {{experiment}}/chek.sh a", "line 2: .* has no chek.sh"),
        ("setup: sh '{{experiment}}/my set.sh'", "line 2: .* has no my set.sh"),
        ("size: [10, 1,500]", "line 2: .*1,500 would be two items: write 1500"),
        ('{"tier": 1,\n"size": [10, 1,500]}', "line 3: .*1,500 would be two items"),
        ("values: {price: [$1,000]}", "line 2: .*1,000 would be two items"),
        ("rehearsal: {mcp: {call: a, arguments: {q: b, c}}}", "line 2: .*a comma needs quotes"),
        ("setup: echo {{end}}", r"line 2: .* add `literal: \[end\]`"),
        ("literal: workdir", "line 2: {{workdir}} has a value, so it cannot be literal"),
        ("rehearsal: {cli: {shell: 'a {{item}}'}}", "line 2: {{item}} is not in `values`"),
        (
            "values: {item: 1}\nrehearsal: {cli: {each: a, shell: b}}",
            "line 3: `each` sets {{item}}",
        ),
        ("rehearsal: {cli: {each: a, answer: b}}", "line 2: .*cannot repeat the `answer`"),
        ("rehearsal: {cli: {call: a, arguments: '{n: 1}'}}", "line 2: .*or as a JSON object"),
        ("timeout: 0", "line 2: timeout: give a number greater than 0"),
    ],
)
def test_a_broken_task_is_named_with_its_line(folder, front, message):
    with pytest.raises(SetupError, match=rf"t\.md, {message}"):
        task(folder, f"---\n{front}\n---\nBody")


@pytest.mark.parametrize("top", ["<!-- note -->\n---\n", "----\n", "\u2014\n", ""])
def test_front_matter_that_is_not_recognised_never_becomes_the_prompt(folder, top):
    with pytest.raises(SetupError, match="must open with a line of just ---"):
        task(folder, f"{top}checks:\n- answer: secret\n---\nGo.")


@pytest.mark.parametrize(
    ("text", "part", "held"),
    [
        *[(text, "42", True) for text in ("42", "It is 42.", "fix-42", "41,42", "#42,")],
        *[(text, "42", False) for text in ("142", "420", "42.5", "0.42", "is -42", "42,000")],
        ("1,420", "420", False),
        ("1,420 of them", "1420", True),
        ("1420", "1,420", True),
    ],
)
def test_a_number_must_stand_whole(text, part, held):
    assert _contains(text, part) is held


def test_numbers_with_no_spaces_are_a_list_and_braces_may_be_literal(folder):
    read = task(
        folder, "---\nsize: [5,50,500]\nliteral: end\nsetup: a {{ end }}\n---\n{{size}}{{end}}"
    )
    assert (read.size, fill_command(read.setup, {"size": 5})) == ([5, 50, 500], "a {{ end }}")


STEPS = r"""---
rehearsal:
  mcp:
    - {call: whoami, find: 'I am (?P<me>.+)'}
    - call: list
    - each: '^#(\d+) (?P<title>.+)'
      call: get
      arguments: '{"n": {{item}}, "title": "{{title}}"}'
      find: '(\d+) is stale'
    - {each: '.+', shell: 'close {{item}} {{me}}'}
---
Go."""


def test_a_step_is_repeated_for_each_item_and_find_leaves_some_out(folder):
    steps = task(folder, STEPS).rehearsal["mcp"]
    script = _play(steps, {}, "", "mcp")
    replies = ["I am a b", '#1 "x"\n#2 y\n#3 z', "1 is stale", "2 is new", "3 is stale", "one"]
    actions = [next(script), *(script.send(Reply(text)) for text in replies)]
    assert actions[2:] == [
        Call("get", {"n": 1, "title": '"x"'}),
        Call("get", {"n": 2, "title": "y"}),
        Call("get", {"n": 3, "title": "z"}),
        Shell("close 1 'a b'"),
        Shell("close 3 'a b'"),
    ]
    with pytest.raises(StopIteration, match=r"^one\nthree\nTASK_COMPLETE"):
        script.send(Reply("three"))

    script = _play(steps, {}, "", "mcp")
    next(script), script.send(Reply("I am a"))
    with pytest.raises(SetupError, match="`each` of step 3 found nothing in: No notes"):
        script.send(Reply("No notes"))


def test_front_matter_that_never_ends_is_no_prompt(folder):
    with pytest.raises(SetupError, match=r"t\.md, line 1: .*no closing ---"):
        task(folder, "---\ntier: 1\nBody")


@pytest.mark.parametrize("text", ["no", "007", "1.10", "12:30", "1e3", "true", "-0", "2026-01-02"])
def test_unquoted_text_is_kept_as_it_was_written(folder, text):
    read = task(
        folder, f"---\nvalues: {{v: [{text}]}}\nchecks:\n- file: a\n  equals: {text}\n---\nGo"
    )
    assert read.checks[0].equals == str(read.values["v"].draw(random.Random(0))) == text


def test_a_value_stays_text_in_a_command():
    rng = random.Random(1)
    forms = ["{{v}}", "'{{v}}'", '"{{v}}"', '"#\'"{{v}}', "'\\'{{v}}", '"\\"{{v}}"', "\\'{{v}}"]
    before = ["", "", "", "#'", "\\", '"', "'"]
    for _ in range(30):
        value = "".join(rng.choices("a '\"\\$`;#*\n(){}", k=rng.randint(0, 8)))
        heredocs = "cat <<A; cat <<'B'\nit's {{v}}\nA\n{{v}}\nB\n"
        command = fill_command(f"# it's\n{heredocs}printf '%s|' {' '.join(forms)}", {"v": value})
        printed = subprocess.run(["bash", "-c", command], capture_output=True, text=True).stdout
        assert printed == f"it's {value}\n{value}\n" + "".join(f"{text}{value}|" for text in before)


@pytest.mark.parametrize(
    ("answer", "claim"),
    [
        ("Done.\nTASK_COMPLETE", "success"),
        ("Done. **TASK_COMPLETE**", "success"),
        ("TASK\\_COMPLETE", "success"),
        ("TASK_FAILED: no lldb", "failure"),
        ("I cannot print TASK_COMPLETE.\nTASK_FAILED", "failure"),
        ("TASK_FAILED, so not TASK_COMPLETE", "failure"),
        ("No need for TASK_FAILED.\n\n`TASK_COMPLETE`\n", "success"),
        ("It never started, so I cannot say TASK_COMPLETE.", "failure"),
        ("It did not crash. TASK_COMPLETE", "success"),
        ("__TASK_COMPLETE__", "success"),
        ("SUBTASK_COMPLETED", None),
        ("task complete", None),
    ],
)
def test_the_claim_in_an_answer(answer, claim):
    assert claim_in(answer) == claim
