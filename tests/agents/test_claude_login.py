"""The user's choice of provider and gateway reaches Claude Code, or the run is refused."""

import json
from pathlib import Path

import pytest

from helpers import plant
from pytest_clivsmcp import SetupError
from pytest_clivsmcp.agents.claude.login import login_notices, users_login

SSO_PROFILE = "[profile work]\nsso_session = corp\nregion = eu-west-1\n"


@pytest.fixture
def login(monkeypatch):
    def with_variables(**variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, str(value))
        return users_login(confined=True)

    return with_variables


@pytest.mark.parametrize(
    "variables",
    [
        {"CLAUDE_CODE_USE_FOUNDRY": "1", "ANTHROPIC_FOUNDRY_RESOURCE": "r", "AZURE_TENANT_ID": "t"},
        {"CLAUDE_CODE_USE_MANTLE": "1", "CLAUDE_CODE_SKIP_MANTLE_AUTH": "1", "AWS_REGION": "r"},
        {"CLAUDE_CODE_USE_ANTHROPIC_AWS": "true", "ANTHROPIC_AWS_WORKSPACE_ID": "w"},
        {"CLAUDE_CODE_USE_VERTEX": "1", "CLOUD_ML_REGION": "r"},
        {"ANTHROPIC_AUTH_TOKEN": "t", "CLAUDE_CODE_DISABLE_EXPERIMENTAL_BETAS": "1"},
        {"ANTHROPIC_AUTH_TOKEN": "t", "ANTHROPIC_DEFAULT_HAIKU_MODEL": "m", "ANTHROPIC_BETAS": "b"},
    ],
)
def test_settings_are_passed_on(login, variables):
    assert login(**variables, ANTHROPIC_MODEL="a-preference").variables == variables


def test_a_client_certificate_is_passed_on_and_shown(login, tmp_path):
    file = plant(tmp_path / "client.pem")
    found = login(ANTHROPIC_API_KEY="k", CLAUDE_CODE_CLIENT_CERT=file)
    assert (found.variables, found.files) == ({"CLAUDE_CODE_CLIENT_CERT": str(file)}, [file])


@pytest.mark.parametrize(
    ("variables", "phrase"),
    [
        ({"CLAUDE_CODE_USE_GATEWAY": "1", "ANTHROPIC_API_KEY": "k"}, "USE_GATEWAY is set"),
        ({"ANTHROPIC_PROFILE": "work"}, "ANTHROPIC_PROFILE is not supported"),
        ({"ANTHROPIC_API_KEY": "k", "CLAUDE_CODE_CLIENT_KEY": "/absent"}, "is not a file"),
        ({"CLAUDE_CODE_USE_BEDROCK": "1", "AWS_PROFILE": "work"}, "export-credentials"),
    ],
)
def test_what_cannot_be_passed_on_is_refused(login, variables, phrase):
    plant(Path.home() / ".aws/config", SSO_PROFILE)
    with pytest.raises(SetupError, match=phrase):
        login(**variables)


def test_exported_aws_keys_win_over_a_profile_whose_region_stays(login):
    plant(Path.home() / ".aws/config", SSO_PROFILE)
    found = login(CLAUDE_CODE_USE_BEDROCK=1, AWS_PROFILE="work", AWS_ACCESS_KEY_ID="k").variables
    assert (found.get("AWS_PROFILE"), found["AWS_REGION"]) == (None, "eu-west-1")
    assert login(AWS_PROFILE="another").variables["AWS_PROFILE"] == "another"


@pytest.mark.parametrize(
    ("settings", "name"),
    [
        ({"apiKeyHelper": "get-key"}, "apiKeyHelper"),
        ({"env": {"CLAUDE_CODE_USE_BEDROCK": "1"}}, "CLAUDE_CODE_USE_BEDROCK"),
    ],
)
def test_an_account_in_the_users_settings_is_never_passed_over_in_silence(login, settings, name):
    plant(Path.home() / ".claude/settings.json", json.dumps(settings))
    with pytest.raises(SetupError, match=f"does not read {name}"):
        login()
    login(ANTHROPIC_API_KEY="k")
    assert login_notices()[0].startswith(name)
