"""An experiment for the user's own tool, from the commands that start it."""

import json
import re

from jinja2 import Environment, PackageLoader, StrictUndefined

from .cli_arm import add_cli_arm
from .draft import Draft
from .mcp_arm import add_mcp_config


def draft_experiment(name: str, cli_command: str | None, mcp_server: str | None) -> Draft:
    """Draft an experiment with a baseline, an arm for each form of the tool, and a first task."""
    draft = Draft(name)
    cli_arm = None
    if cli_command:
        cli_arm = add_cli_arm(draft, cli_command)
    mcp_config = None
    if mcp_server:
        mcp_config = add_mcp_config(draft, mcp_server.strip())

    variables = {
        "name": name,
        "skill": _skill_name(name),
        "cli": cli_arm,
        "config": mcp_config,
        "npm": [f"{package}@{version}" for package, version in draft.npm_pins.items()],
    }
    paths_by_template = {"experiment.toml": "experiment.toml", "example.md": "tasks/example.md"}
    if cli_arm is not None:
        paths_by_template["SKILL.md"] = "skill/SKILL.md"
    templates = _template_environment()
    for template, path in paths_by_template.items():
        draft.texts[path] = templates.get_template(template).render(variables)
    return draft


def _skill_name(tool_name: str) -> str:
    """Return the name in the form that a skill needs: My_Tool becomes my-tool."""
    hyphenated = re.sub(r"[^a-z0-9]+", "-", tool_name.lower())
    return hyphenated.strip("-") or "tool"


def _template_environment() -> Environment:
    """Return a Jinja environment that reads the files in templates/."""
    environment = Environment(
        loader=PackageLoader(__package__),
        undefined=StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
        # Tasks have {{placeholders}} of their own.
        variable_start_string="<<",
        variable_end_string=">>",
    )
    environment.filters["quoted"] = _quoted
    return environment


def _quoted(value: object) -> str:
    """Write a string or a list as JSON, which TOML and YAML can both read."""
    return json.dumps(value, ensure_ascii=False)
