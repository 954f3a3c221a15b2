"""`clivsmcp verify-arms`: start each arm as a trial would, and show what the agent was given."""

import argparse

from .._util.signals import interrupt_on_termination
from ..records.tools import Definition
from ..records.transcript import AvailableTools
from ..report.blocks import wrap
from ..sandbox.prepared_arm import PreparedArm
from . import ABOUT_ARM
from .arguments import add_agent_options, add_design, add_experiment, add_names
from .arms import NOT_STARTED, find_faults, find_notices, load_hooks, preparation_for_chosen_arms

SUMMARY = "start each arm as a trial does, free of charge"
DESCRIPTION = (
    "Start the agent in each arm as a trial does, and list the MCP servers, skills and tools that "
    f"it was given. It calls no model. Exits with 1 if an arm is faulty. {ABOUT_ARM}"
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_experiment(parser)
    add_names(parser, "--arm", "only these arms")
    add_agent_options(parser)
    add_design(parser)


def main(arguments: argparse.Namespace) -> int:
    preparation = preparation_for_chosen_arms(arguments)
    with interrupt_on_termination():
        readiness = load_hooks(preparation.experiment).prepare(preparation)
    print(f"{readiness.name} {readiness.version or ''} with {readiness.model}")

    exit_code = 0
    for prepared_arm in preparation.prepared_arms:
        faults = find_faults(preparation, prepared_arm, readiness)
        _print_arm(prepared_arm, faults, readiness.offers.get(prepared_arm.label))
        for definition in readiness.definitions.get(prepared_arm.label, []):
            if definition.kind == "mcp":
                print("\n".join(wrap(_signature(definition), indent="    ")))
        if faults:
            exit_code = 1
    for notice in find_notices(preparation, readiness):
        print(f"\n{notice}")
    return exit_code


def _print_arm(
    prepared_arm: PreparedArm, faults: list[str], available: AvailableTools | None
) -> None:
    state = "FAULTY" if faults else "ok"
    lines = [f"fault: {fault}" for fault in faults]
    if available is not None:
        lines += [f"server {server}: {status}" for server, status in available.servers.items()]
        lines += [f"skill: {skill}" for skill in available.skills]
        lines.append(f"tools: {', '.join(available.tools)}")
        if prepared_arm.hidden_programs:
            lines.append(f"hidden from its shell: {', '.join(prepared_arm.hidden_programs)}")
        if available.fixed:
            lines.append(f"cannot be removed: {', '.join(available.fixed)}")
    elif not faults:
        state = "not checked"
        lines.append(NOT_STARTED)
    print(f"\n{prepared_arm.label}: {state} (confinement: {prepared_arm.confinement})")
    for line in lines:
        print("\n".join(wrap(line, indent="  ")))


def _signature(tool: Definition) -> str:
    """Write an MCP tool with its arguments, as "get(id: integer, [format: string])"."""
    required = tool.arguments.get("required") or []
    arguments = []
    for name, schema in (tool.arguments.get("properties") or {}).items():
        match schema:
            case {"type": str(kind)}:
                argument = f"{name}: {kind}"
            case _:
                argument = name
        arguments.append(argument if name in required else f"[{argument}]")
    return f"{tool.name}({', '.join(arguments)})"
