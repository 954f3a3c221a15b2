"""The pinned OpenCode, and the files and variables that make it one arm."""

import json
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...config.servers import Server
from ...records.base import SetupError
from ...sandbox.toolcache import npm_package
from .. import ollama
from ..configs import KEY_VARIABLE, install_skill, shell_setup, undoing
from ..launch import Launch
from .stream import NEUTRAL_NAMES, own_prefix

PACKAGE = "opencode-ai"
PINNED_VERSION = "1.19.5"

_SWITCHED_OFF = (
    *("MODELS_FETCH", "AUTOUPDATE", "DEFAULT_PLUGINS", "LSP_DOWNLOAD"),
    *("CLAUDE_CODE", "EXTERNAL_SKILLS", "PROJECT_CONFIG"),
)
_PROVIDERS = {"claude": "anthropic", "gpt": "openai", "gemini": "google"}
# These reach the network or ask the user. Its stream does not count a subagent's tokens.
_NEVER_ALLOWED = ("webfetch", "websearch", "codesearch", "question", "task")
COMPATIBLE = "@ai-sdk/openai-compatible"


def version_of(pins: Mapping[str, str]) -> str:
    return pins.get(PACKAGE, PINNED_VERSION)


def pinned_opencode(pins: Mapping[str, str]) -> Path:
    return (npm_package(PACKAGE, version_of(pins)) / ".bin" / "opencode").resolve()


@dataclass(frozen=True)
class Model:
    """Its provider's key and address are in PROVIDER_API_KEY and PROVIDER_BASE_URL."""

    provider: str
    name: str

    @classmethod
    def of(cls, text: str) -> "Model":
        provider, slash, name = text.partition("/")
        if slash:
            return cls(provider, name)
        if provider := _PROVIDERS.get(text.partition("-")[0], ""):
            return cls(provider, text)
        raise SetupError(f"OpenCode needs the model's provider: give --model PROVIDER/{text}")

    def variable(self, ending: str) -> str:
        return f"{re.sub(r'[^A-Z0-9]', '_', self.provider.upper())}_{ending}"

    def setting(self, ending: str) -> str:
        return os.environ.get(self.variable(ending), "").strip()

    def key(self) -> str:
        return ollama.key() if self.provider == "ollama" else self.setting("API_KEY")

    def url(self) -> str:
        """Empty for the provider's usual address."""
        if self.provider == "ollama":
            return f"{ollama.address()}/v1"
        return self.setting("BASE_URL").rstrip("/")

    def provider_table(self, rehearsal_url: str | None) -> dict[str, Any]:
        url = rehearsal_url or self.url()
        if self.provider == "anthropic" and url and not url.endswith("/v1"):
            url += "/v1"  # Claude Code takes the same variable without it
        options: dict[str, Any] = {"apiKey": f"{{env:{KEY_VARIABLE}}}"}
        if url:
            options["baseURL"] = url
        if self.provider == "ollama":  # it can be silent for long while it reads a prompt
            options |= {"headerTimeout": False, "chunkTimeout": False}
        is_compatible = rehearsal_url or (url and self.provider not in _PROVIDERS.values())
        table = {"options": options, "models": {self.name: {}}}
        return table | {"npm": COMPATIBLE} if is_compatible else table


def write_setup(launch: Launch, rehearsal_url: str | None) -> dict[str, str]:
    """Returns its variables. The tool under test may be an OpenCode too, so none is passed on."""
    model, root = Model.of(launch.model), launch.folder.setup / "opencode"
    variables = {name: "" for name in launch.env if name.startswith("OPENCODE_")} | {
        **{f"OPENCODE_DISABLE_{name}": "1" for name in _SWITCHED_OFF},
        **{f"XDG_{part}_HOME": str(root / part) for part in ("CONFIG", "DATA", "CACHE", "STATE")},
        "OPENCODE_PURE": "1",
        "OPENCODE_PRINT_LOGS": "1",
        "OPENCODE_LOG_LEVEL": "WARN",
        KEY_VARIABLE: "rehearsal" if rehearsal_url else model.key(),
    }
    trials_own = undoing(launch, [*variables, "BASH_ENV"])
    folder = root / "CONFIG" / "opencode"
    # With these in place it does not install its plugin package.
    (folder / "node_modules").mkdir(parents=True, exist_ok=True)
    lock = {"packages": {"": {"dependencies": {"@opencode-ai/plugin": "*"}}}}
    (folder / "package-lock.json").write_text(json.dumps(lock))
    install_skill(launch, folder / "skills")
    servers = {name: _server(s, trials_own, launch.timeout) for name, s in launch.servers.items()}
    config = {
        **dict.fromkeys(("autoupdate", "snapshot", "lsp", "formatter"), False),
        **dict.fromkeys(("model", "small_model"), f"{model.provider}/{model.name}"),
        "share": "disabled",
        "enabled_providers": [model.provider],
        "provider": {model.provider: model.provider_table(rehearsal_url)},
        "permission": _permissions(launch),
        "mcp": servers,
    }
    # It would fill in {env:NAME} and {file:PATH} wherever they stand.
    text = re.sub(rf"\{{(?=file:|env:(?!{KEY_VARIABLE}))", r"\\u007b", json.dumps(config))
    (folder / "opencode.json").write_text(text)
    variables["BASH_ENV"] = str(shell_setup(launch, trials_own))
    return variables | launch.unhiding_env


def _permissions(launch: Launch) -> dict[str, Any]:
    """A tool that is denied is not offered. The last rule that matches wins."""
    tools, prepared_arm = launch.arm.tools, launch.prepared_arm
    allowed = [own for own, neutral in NEUTRAL_NAMES.items() if neutral in tools]
    allowed += ["edit"] * ("Edit" in tools) + [f"{own_prefix(name)}*" for name in launch.servers]
    outside = {"*": "allow"}
    if prepared_arm.confinement.startswith("deny-rules"):
        hidden = (path for path in prepared_arm.hidden if not launch.workdir.is_relative_to(path))
        outside |= {f"{path}/*": "deny" for path in sorted(hidden) if path.is_dir()}
    rules: dict[str, Any] = {"*": "deny"} | dict.fromkeys(allowed, "allow")
    if launch.arm.has_default_tools:
        rules = {"*": "allow"} | dict.fromkeys(_NEVER_ALLOWED, "deny")
    else:
        rules["skill"] = _skill_permission(launch)
    return rules | {"external_directory": outside, "doom_loop": "allow"}


def _skill_permission(launch: Launch) -> dict[str, str] | str:
    """One of its own skills would add to the tokens of arms with this tool only."""
    if launch.surface.skill:
        return {"*": "deny", launch.surface.skill: "allow"}
    if has_skill_tool(launch):
        # The tool is offered as long as some name is allowed.
        return {"*": "deny", "no-such-skill": "allow"}
    return "deny"


def has_skill_tool(launch: Launch) -> bool:
    if launch.prepared_arm.experiment.terms.has_first_setup:
        return bool(launch.surface.skill)
    return "Skill" in launch.arm.tools


def _server(server: Server, trials_own: dict[str, str], seconds: float) -> dict[str, Any]:
    table = {"timeout": round(1000 * seconds)}
    if server.url:
        return table | {
            "type": "remote",
            "url": server.url,
            "headers": server.headers,
            "oauth": False,
        }
    server = server.without_cwd()
    local = {"command": [server.command, *server.args], "environment": trials_own | server.env}
    return table | {"type": "local"} | local
