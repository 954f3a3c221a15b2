"""An experiment for the user's own tool, from the commands that start it."""

import json
import re

from jinja2 import Environment, PackageLoader, StrictUndefined

from ...sandbox import twin_main
from ...sandbox.skills import without_commands
from .cli_arm import add_cli_arm
from .draft import Draft
from .mcp_arm import add_mcp_config
from .twin import add_server_twin, read_cli_twin, with_help_that_fits


def draft_experiment(
    name: str, cli_command: str | None, mcp_server: str | None, *, twin: bool = False
) -> Draft:
    """Draft an experiment with a baseline, an arm for each form of the tool, and a first task.

    With `twin`, the form that is not given is generated from the one that is.
    """
    draft = Draft(name)
    skill = _skill_name(name)
    paths_by_template = {"experiment.toml": "experiment.toml", "example.md": "tasks/example.md"}
    variables: dict[str, object] = {"name": name, "skill": skill, "twin": None}
    cli_arm = None
    mcp_config = None
    if cli_command:
        cli_arm = add_cli_arm(draft, cli_command)
        paths_by_template["SKILL.md"] = "skill/SKILL.md"
    if mcp_server:
        mcp_config = add_mcp_config(draft, mcp_server.strip())

    if twin and mcp_config is not None:
        # The tool's bare name may be taken, as `time` and `git` are.
        cli_arm, tools = read_cli_twin(draft, mcp_config, command=f"{skill}-tools")
        variables |= {"twin": "skill", "tools": tools}
        paths_by_template["twin_skill.md"] = "skill/SKILL.md"
    elif twin and cli_arm is not None:
        cli_arm = with_help_that_fits(cli_arm)
        mcp_config, description = add_server_twin(draft, cli_arm)
        variables |= {"twin": "mcp", "description": description}
        paths_by_template["twin_server.py.in"] = "server.py"

    npm = [f"{package}@{version}" for package, version in draft.npm_pins.items()]
    variables |= {"cli": cli_arm, "config": mcp_config, "npm": npm}
    templates = _template_environment()
    for template, path in paths_by_template.items():
        draft.texts[path] = templates.get_template(template).render(variables)
    if cli_arm is not None:  # it quotes the tool
        draft.texts["skill/SKILL.md"] = without_commands(draft.texts["skill/SKILL.md"])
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
    environment.filters["subcommands"] = twin_main.subcommands
    environment.filters["describe_tool"] = twin_main.describe_tool
    return environment


def _quoted(value: object) -> str:
    """Write a string or a list as JSON, which TOML and YAML can both read."""
    return json.dumps(value, ensure_ascii=False)
