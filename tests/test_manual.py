"""The names that the manual's tables show exist, so a program that follows it keeps working."""

import dataclasses
import inspect
import json
import random
import re

import pytest

import made_up
import pytest_clivsmcp
from helpers import CASES, ROOT
from pytest_clivsmcp import hookspecs
from pytest_clivsmcp.agents.pins import CLAUDE, CODEX, OPENCODE
from pytest_clivsmcp.cli import COMMANDS, main
from pytest_clivsmcp.config.arm import ArmKeys
from pytest_clivsmcp.config.experiment import DEFAULT_MODEL, TopKeys
from pytest_clivsmcp.records.result import Result

RUN = CASES / "releases/85ea9ed"


def page(name):
    """A page of docs/, or an example's README."""
    if (ROOT / "experiments" / name).is_dir():
        return (ROOT / "experiments" / name / "README.md").read_text()
    return (ROOT / f"docs/{name}.md").read_text()


def table(name, after):
    """The rows of the first table that follows these words, each as its cells."""
    text = page(name).split(after, 1)[1]
    lines = re.search(r"(?m)^\|[-:|]+\n((?:\|.*\n)+)", text)[1].splitlines()
    return [re.split(r"(?<!\\)\|", line)[1:-1] for line in lines]


def names(cell):
    return re.findall(r"`([\w-]+)", cell)


def first_column(name, after):
    return {each for row in table(name, after) for each in names(row[0])}


def attributes(cls):
    found = {*dir(cls), *getattr(cls, "model_fields", ())}
    if dataclasses.is_dataclass(cls):
        found |= {field.name for field in dataclasses.fields(cls)}
    return found | set(re.findall(r"self\.(\w+)(?::.*)? = ", inspect.getsource(cls)))


def printed(capsys, *arguments):
    main([str(argument) for argument in arguments])
    return json.loads(capsys.readouterr().out)


def test_the_pytest_options(project):
    usage = " ".join(project.pytest("--help").out.split())
    rows = table("reference", "## pytest options")
    assert {names(row[0])[0] for row in rows} == set(re.findall(r"--clivsmcp-([\w-]+)", usage))
    short = {names(row[0])[0] for row in rows if "yes" in row[1]}
    assert short == set(re.findall(r"; also --([\w-]+)", usage))


def test_the_commands_and_their_flags(capsys):
    rows = {names(row[0])[0]: row for row in table("reference", "## The clivsmcp command")}
    assert set(rows) == set(COMMANDS)
    for command, (synopsis, meaning) in rows.items():
        with pytest.raises(SystemExit):
            main([command, "--help"])
        flags = set(re.findall(r"--[\w-]+", capsys.readouterr().out))
        assert set(re.findall(r"--[\w-]+", synopsis + meaning)) <= flags, command
        if command in ("doctor", "verify-arms", "footprint", "judge"):
            assert {"--agent", "--model", "--claude", "--confine"} <= flags, command


def test_the_hooks_and_their_arguments():
    shown = {row[0].strip("` ") for row in table("reference", "## Hooks")}
    declared = set()
    for name, hook in vars(hookspecs).items():
        if name.startswith("pytest_clivsmcp_"):
            declared.add(f"{name}({', '.join(inspect.signature(hook).parameters)})")
    assert shown == declared


def test_the_types_and_their_attributes():
    shown = {"Trial": first_column("tasks", "| On `trial`")}
    shown["SandboxRepo"] = first_column("github", "| On `github_repo`")
    for kinds, members in table("reference", "| Type |"):
        for name in names(kinds):
            shown[name] = set(names(members))
    for name, members in shown.items():
        assert name in pytest_clivsmcp.__all__
        assert members <= attributes(getattr(pytest_clivsmcp, name)), name


def test_every_example_imports_names_that_exist():
    text = "".join(file.read_text() for file in [ROOT / "README.md", *ROOT.glob("docs/*.md")])
    lists = re.findall(r"from pytest_clivsmcp import (.+)", text)
    imported = set(re.findall(r"\w+", " ".join(lists))) | {"CLAIM_RULE"}
    assert {"Shell", "Readiness"} < imported <= set(pytest_clivsmcp.__all__)
    for name in pytest_clivsmcp.__all__:
        assert getattr(pytest_clivsmcp, name)


def test_the_keys_of_an_experiment():
    shared = first_column("arms", "| In either place")
    top = first_column("arms", "| Only at the top level")
    assert shared | top | {"arms"} == set(TopKeys.model_fields)
    own = first_column("arms", "| Only in an arm")
    own |= set(re.findall(r"(?m)^(\w+) = ", page("fix")))
    assert shared | own == set(ArmKeys.model_fields)


def test_the_fields_of_a_result():
    assert first_column("formats", "### A result") == set(Result.model_fields)


def assert_keys_shown(rows, found):
    """Each key is there. Where the manual spells out an entry as {a, b}, so are those keys."""
    for keys, meaning in rows:
        assert set(names(keys)) <= set(found)
        spelt_out = re.match(r" (?:the same rows)?`\{(.*?)\}`", meaning)
        if spelt_out:
            (key,) = names(keys)
            entry = found[key][0] if isinstance(found[key], list) else found[key]
            assert set(spelt_out[1].split(", ")) <= set(entry), key


def test_the_json_of_a_report(tmp_path, capsys):
    results = made_up.simulated(random.Random(1), tasks=2, trials=2, unclean=0)
    sized = []
    for each in results:
        size = {"t0": 5, "t1": 50}[each.task]
        sized.append(each.model_copy(update={"task": f"t-{size}", "size": size}))
    sized.append(made_up.result("mcp", "failed"))
    found = printed(capsys, "report", RUN, "--format", "json")
    with_sizes = printed(capsys, "report", made_up.store(tmp_path, sized), "--format", "json")
    found |= {key: with_sizes[key] for key in ("sizes", "findings")}
    assert_keys_shown(table("formats", "## The report's JSON"), found)
    (row,) = [
        row for row in table("formats", "## The report's JSON") if names(row[0]) == ["verdicts"]
    ]
    assert set(names(row[1])) <= set(found["verdicts"][0])


def test_the_json_of_a_comparison(capsys):
    found = printed(capsys, "compare", RUN, RUN, "--format", "json")
    assert_keys_shown(table("formats", "## The JSON of compare"), found)


def test_the_json_of_an_audit_names_its_figures_as_a_result_does(capsys):
    found = printed(capsys, "audit", RUN / "transcripts/skill/shelf/1.jsonl", "--json")
    stored = json.loads((RUN / "results/skill/shelf/1.json").read_bytes())
    keys = "claim turns tokens models start_context peak_context backoff_seconds tool_calls"
    for key in [*keys.split(), "in_surface", "single_command", "used", "parts", "skill_used"]:
        assert found[key] == stored[key], key
    assert found["cost_usd"] == pytest.approx(stored["cost_usd"])
    assert (found["error"], found["ending"], found["judged_as"]) == (None, "completed", "cli")


def test_the_pins_and_the_default_model():
    for pin in (CLAUDE, CODEX, OPENCODE):
        assert f"`{pin.package}` {pin.version}" in page("agents")
    assert f"Default `{DEFAULT_MODEL}`" in page("arms")
    for file in ROOT.glob("experiments/*/experiment.toml"):
        assert f'model = "{DEFAULT_MODEL}"' in file.read_text()


def prose(file):
    return re.sub(r"(?ms)^```.*?^```", "", file.read_text())


def anchors(file):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"(?m)^#+ (.+)", prose(file))
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_every_link_leads_to_a_file_and_a_heading():
    files = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("experiments/*/README.md")]
    links = [(file, link) for file in files for link in re.findall(r"\]\((.+?)\)", prose(file))]
    assert len(links) > 100
    broken = []
    for file, link in links:
        if link.startswith("https://"):
            continue
        path, _, anchor = link.partition("#")
        target = file.parent / path if path else file
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(f"{file.relative_to(ROOT)}: {link}")
    assert broken == []
