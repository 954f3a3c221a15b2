"""Putting the servers of Codex's config.toml and of opencode.json into Claude Code's terms.

A table keeps any value of the wrong type, for `Server` to refuse. Its `unread` lists the keys that
have no meaning in a trial, so that the user can be told.
"""

import re
from fnmatch import fnmatchcase
from typing import Any

from .servers import ToolFilter, safe_name

Table = dict[str, Any]

_CODEX_KEYS = ("command", "args", "env", "cwd", "url", "enabled", "enabled_tools", "disabled_tools")
_OPENCODE_KEYS = ("cwd", "url", "headers", "enabled", "disabled")
# A trial has its own values for these, and the user's would lead out of the sandbox.
_TRIALS_OWN = re.compile(r"PATH|HOME|TMPDIR|SHELL|(?i:(?:https?|all|no)_proxy)")


def from_codex(given: Table) -> Table:
    """Translate one [mcp_servers.NAME] table. Raise ValueError for what cannot be translated."""
    given = dict(given)
    table = {key: given.pop(key) for key in _CODEX_KEYS if key in given}
    if "bearer_token" in given:
        raise ValueError("Codex refuses `bearer_token`: name a variable in `bearer_token_env_var`")

    optional = []
    env = dict(_take(table, "env", dict))
    for entry in _take(given, "env_vars", list):
        name = entry.get("name") if isinstance(entry, dict) else entry
        reference = _reference(name, "env_vars", optional=True)
        if name not in env and not _TRIALS_OWN.fullmatch(str(name)):
            env[name] = reference
            optional.append(name)

    headers = dict(_take(given, "http_headers", dict))
    for header, name in _take(given, "env_http_headers", dict).items():
        reference = _reference(name, "env_http_headers", optional=True)
        headers[header] = reference.replace(":-", f":-{headers.get(header, '')}")
        optional.append(header)
    if "bearer_token_env_var" in given:
        token = _reference(given.pop("bearer_token_env_var"), "bearer_token_env_var")
        headers["Authorization"] = f"Bearer {token}"

    table |= {"env": env, "headers": headers, "optional": optional, "unread": list(given)}
    return _with_own_variables(table)


def is_opencodes(table: object) -> bool:
    """Whether a server that stands under "mcp" is written for OpenCode, and not for VS Code."""
    if not isinstance(table, dict):
        return False
    return table.get("type") in ("local", "remote") or isinstance(table.get("command"), list)


def from_opencode(given: Table, name: str, config: Table) -> Table:
    """Translate one server of `config`. Raise ValueError for what cannot be translated."""
    given = _with_our_variables(given)
    table = {key: given.pop(key) for key in _OPENCODE_KEYS if key in given}
    if given.pop("type", "local") not in ("local", "remote"):
        raise ValueError('`type` must be "local" or "remote"')
    if "env" in given:
        raise ValueError("OpenCode passes `env` over: call it `environment`")
    if "args" in given:
        raise ValueError("OpenCode passes `args` over: put the arguments in `command`")
    command = _take(given, "command", list)
    if command:
        table |= {"command": command[0], "args": command[1:]}
    table["env"] = _take(given, "environment", dict)
    # OpenCode tries HTTP and then SSE, where the other agents have to be told.
    if re.search(r"/sse/?(\?|$)", str(table.get("url"))):
        table["type"] = "sse"
    if given.get("oauth") is False:
        del given["oauth"]
    table["unread"] = list(given)
    table["tool_filter"] = _opencode_filter(config, safe_name(name))
    return _with_own_variables(table)


def _opencode_filter(config: Table, server: str) -> ToolFilter | None:
    """Gather the rules that show or hide a server's tools, for the agent that OpenCode starts."""
    agents = _take(dict(config), "agent", dict) | _take(dict(config), "agents", dict)
    default_agent = _take(agents, str(config.get("default_agent", "build")), dict)
    rules: list[tuple[str, object]] = []
    for section in (dict(config), dict(default_agent)):
        for pattern, is_on in _take(section, "tools", dict).items():
            if not isinstance(is_on, bool):
                raise ValueError(f"{pattern} in `tools` must be true or false, with no quotes")
            rules.append((pattern, "allow" if is_on else "deny"))
        if isinstance(section.get("permission"), str):
            section["permission"] = {"*": section["permission"]}
        for pattern, effect in _take(section, "permission", dict).items():
            rules.append((pattern, effect.get("*") if isinstance(effect, dict) else effect))
        for rule in _take(section, "permissions", list):  # since version 2
            if isinstance(rule, dict) and rule.get("resource", "*") == "*":
                rules.append((str(rule.get("action")), rule.get("effect")))

    prefix = f"{server}_"
    own_rules = []
    for pattern, effect in rules:
        if pattern == server or (pattern.endswith("*") and fnmatchcase(prefix, pattern)):
            own_rules = [("*", effect != "deny")]
        elif pattern.startswith((prefix, "*", "?")):
            own_rules.append((pattern, effect != "deny"))
    if all(is_shown for _, is_shown in own_rules):
        return None
    return ToolFilter(prefix=prefix, rules=own_rules)


def _take(table: Table, key: str, kind: type) -> Any:
    """Remove a list or a table from `table`, and return it. It is empty if it was left out."""
    value = table.pop(key, None)
    if value is None:
        return kind()
    if not isinstance(value, kind):
        wanted = "a list, in square brackets" if kind is list else "keys with their values"
        raise ValueError(f"for `{key}`, give {wanted}")
    return value


def _reference(name: object, key: str, *, optional: bool = False) -> str:
    """Return ${NAME}. The error does not quote the name, as people put the secret itself there."""
    if not (isinstance(name, str) and re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII)):
        raise ValueError(f"in `{key}`, give the name of a variable, with no $ and not its value")
    return f"${{{name}:-}}" if optional else f"${{{name}}}"


def _with_our_variables(value: Any) -> Any:
    """Turn OpenCode's {env:NAME} into ${NAME}, in every string of a JSON value."""
    if isinstance(value, dict):
        return {key: _with_our_variables(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_with_our_variables(item) for item in value]
    if not isinstance(value, str):
        return value
    file = re.search(r"\{file:[^}]+\}", value)
    if file:  # we could not tell whether to redact its text
        raise ValueError(
            f"{file[0]} is not read: put its text in a variable, and write {{env:NAME}}"
        )
    return re.sub(r"\$?\{env:([^}]*)\}", lambda found: _reference(found[1], "{env:...}"), value)


def _with_own_variables(table: Table) -> Table:
    """Give a ${NAME} in an argument the value from the server's own `env`.

    These agents leave it as it is, for a shell or a program such as mcp-remote to fill in.
    """

    def own_value(found: re.Match[str]) -> str:
        return str(table["env"].get(found[1], found[0]))

    arguments = table.get("args")
    if isinstance(arguments, list):
        table["args"] = [
            re.sub(r"\$\{(\w+)\}", own_value, word) if isinstance(word, str) else word
            for word in arguments
        ]
    return table
