"""The user's choice of provider and gateway reaches Claude Code, or the run is refused."""

import json
import types
from pathlib import Path

import pytest

from helpers import plant
from pytest_clivsmcp import SetupError
from pytest_clivsmcp.agents.claude.login import (
    EXPOSE_CREDENTIALS,
    login_notices,
    users_gateway,
    users_login,
)

SSO_PROFILE = "[profile work]\nsso_session = corp\nregion = eu-west-1\n"


@pytest.fixture
def login(monkeypatch):
    monkeypatch.setenv(EXPOSE_CREDENTIALS, "1")
    arm = types.SimpleNamespace(is_confined=True, arm=types.SimpleNamespace(tools=["Bash"]))

    def with_variables(**variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, str(value))
        return users_login(arm)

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


@pytest.mark.parametrize(
    ("variables", "exposed"),
    [
        ({"CLAUDE_CODE_USE_BEDROCK": "1", "AWS_SECRET_ACCESS_KEY": "k"}, "cloud credentials"),
        ({"CLAUDE_CODE_USE_VERTEX": "1"}, "cloud credentials"),
        ({"ANTHROPIC_AUTH_TOKEN": "t"}, "ANTHROPIC_AUTH_TOKEN"),
        ({"ANTHROPIC_API_KEY": "k", "ANTHROPIC_CUSTOM_HEADERS": "X-Token: t"}, "X-Token"),
        ({"ANTHROPIC_API_KEY": "k", "ANTHROPIC_CUSTOM_HEADERS": "X-Team: t"}, None),
        ({"CLAUDE_CODE_OAUTH_TOKEN": "t"}, None),
        ({"CLAUDE_CODE_USE_VERTEX": "1", "CLAUDE_CODE_SKIP_VERTEX_AUTH": "1"}, None),
    ],
)
def test_a_credential_that_a_shell_could_read_needs_consent(login, variables, exposed):
    variables = variables | {EXPOSE_CREDENTIALS: ""}
    if exposed is None:
        assert not {"k", "t"} & set(login(**variables).variables.values())
    else:
        with pytest.raises(SetupError, match=f"{exposed}.*{EXPOSE_CREDENTIALS}=1"):
            login(**variables)


@pytest.mark.parametrize(
    ("url", "variables", "is_relayed"),
    [
        ("https://gateway.test", {"ANTHROPIC_API_KEY": "k"}, True),
        ("https://gateway.test", {"ANTHROPIC_AUTH_TOKEN": "t"}, True),
        ("https://api.anthropic.com/", {"ANTHROPIC_API_KEY": "k"}, False),
        ("", {"ANTHROPIC_API_KEY": "k"}, False),
        ("https://gateway.test", {"CLAUDE_CODE_OAUTH_TOKEN": "t"}, False),
        ("https://gateway.test", {"ANTHROPIC_AUTH_TOKEN": "sk-ant-oat01-t"}, False),
    ],
)
def test_only_a_gateways_key_passes_through_us(login, url, variables, is_relayed):
    hosts = login(ANTHROPIC_BASE_URL=url, **variables).hosts
    assert (users_gateway() is not None) == is_relayed
    assert ("gateway.test:443" in hosts) == ("gateway" in url)
