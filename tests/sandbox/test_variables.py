"""Each variable and secret goes only where it is meant to."""

import json
import os
import shutil

import pytest

from helpers import plant
from pytest_clivsmcp.config.experiment import load_experiment
from pytest_clivsmcp.run.prepare_arms import suited_to_model
from pytest_clivsmcp.sandbox.environment import installer_environment, load_env_files
from pytest_clivsmcp.sandbox.prepared_arm import ArmEnvironment, PreparedArm, arm_notices

OURS = [
    "GITHUB_CONTROLLER_TOKEN",
    "GITHUB_AGENT_TOKEN_RW",
    "OPENAI_API_KEY",
    "OPENROUTER_API_KEY",
    "ANTHROPIC_FOUNDRY_API_KEY",
    "LAB_API_KEY",
]
ENV_FILE = "".join(f"{name}=value\n" for name in [*OURS, "NOTES_TOKEN", "NPM_TOKEN", "LEVEL"])


def test_an_env_file_gives_a_server_none_of_our_credentials(project):
    project.write(".env", ENV_FILE)
    project.server(command="server", envFile=".env")
    experiment = suited_to_model(load_experiment(project.experiment), "opencode", "lab/alpha")
    arm = PreparedArm(experiment, experiment.arms["mcp"], "off", frozenset())
    assert set(ArmEnvironment(arm, {}).servers()["notes"].env) == {
        "NOTES_TOKEN",
        "NPM_TOKEN",
        "LEVEL",
    }
    assert ", ".join(OURS) in arm_notices(arm)[0]


def test_an_installer_gets_only_a_registrys_token(tmp_path, monkeypatch):
    monkeypatch.setattr(
        os, "environ", dict(os.environ, REGISTRY_TOKEN="value", NPM_API_KEY="value")
    )
    plant(tmp_path / ".env", ENV_FILE)
    load_env_files(tmp_path, tmp_path)
    given = {name for name, value in installer_environment().items() if value == "value"}
    assert given == {"REGISTRY_TOKEN", "NPM_API_KEY", "NPM_TOKEN", "LEVEL"}


@pytest.mark.slow
@pytest.mark.parametrize("workers", ["0", "1"])
def test_each_experiment_has_its_own_env_file(stubbed, workers, monkeypatch):
    monkeypatch.setenv("FROM_SHELL", "shell")
    shutil.copytree(stubbed.experiment, stubbed.root / "other")
    for name in ("notes", "other"):
        plant(stubbed.root / name / ".env", f"WHOSE={name}\nONLY_{name}=1\nFROM_SHELL=file")
        plant(
            stubbed.root / name / f"test_{name}.py",
            f"""import os
AT_IMPORT = os.environ["WHOSE"]
def test_a(trial):
    assert trial.run("{{}}").answer
    assert [name for name in os.environ if name.startswith("ONLY_")] == ["ONLY_{name}"]
    assert [AT_IMPORT, os.environ["WHOSE"], os.environ["FROM_SHELL"]] == {[name, name, "shell"]}
""",
        )
    done = stubbed.pytest("notes", "other", "--arm", "mcp", "--trials", "2", "-n", workers)
    assert "4 passed" in done.out


@pytest.mark.slow
def test_redact_applies_a_plugins_scrubber(stubbed):
    stubbed.write("scrub.py", "")
    stubbed.configure('plugins = ["stub_agent", "scrub"]')
    stubbed.tasks("def test_a(trial): ask(trial)")
    stubbed.run("--arm", "mcp")
    transcript = stubbed.folder() / "transcripts/mcp/a/1.jsonl"
    with transcript.open("a") as file:
        print(json.dumps({"private": "CANARY"}), file=file)
    scrubber = "lambda event: None if 'private' in event else event"
    stubbed.write("scrub.py", f"def pytest_clivsmcp_scrubber(): return {scrubber}")
    stubbed.cli("redact", stubbed.folder())
    assert "CANARY" not in transcript.read_text()


@pytest.mark.slow
def test_no_text_of_an_agent_is_a_command_to_ci(stubbed, monkeypatch):
    monkeypatch.setenv("CI", "true")
    stubbed.tasks("""
        TEXT = "x\\n::error::a\\n  ::add-mask::b ##" + "[error]c " + "word " * 16 + "::stop::d"

        def test_a(trial):
            answer = ask(trial, answer=TEXT, calls=[("Bash", {"command": TEXT}, TEXT)]).answer
            print(answer)
            pytest.fail(answer)
    """)
    outputs = [
        stubbed.run("--arm", "skill").out,
        stubbed.cli("report", stubbed.folder(), "--format", "md").out,
        stubbed.cli("audit", "--follow", stubbed.folder()).out,
    ]
    for output in outputs:
        assert "add-mask" in output
        assert "##[" not in output
        assert not [line for line in output.splitlines() if line.lstrip().startswith("::")]
