"""`clivsmcp redact`: take secrets out of a stored run."""

import argparse
import os

from .._util.text import plural
from ..records.run import RunSettings
from ..run.redact import redact_run
from ..sandbox.environment import secret_values
from ..store.redaction import Redactor
from .arguments import add_names, add_run
from .inputs import load_env_files_of_run, open_run

SUMMARY = "take credentials and the home path out of a stored run"
DESCRIPTION = (
    "Take credentials and the path of your home folder out of a stored run's files, in place. It "
    "reads the values to look for from your environment and .env files. Exits with 1 if a "
    "variable that --secret or the run names is not set, since its value cannot be looked for."
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the arguments of `clivsmcp redact`."""
    add_run(parser)
    add_names(parser, "--secret", "further environment variables whose values are secret")


def main(arguments: argparse.Namespace) -> int:
    """Redact the run, and print each file that changed. Return 1 if a secret's value is unknown."""
    run = open_run(arguments.run)
    settings = run.settings()
    load_env_files_of_run(run, settings)

    secret_variables = set(arguments.secret)
    for arm in settings.arms.values():
        secret_variables.update(arm.secrets)
    variables_by_value = dict(secret_values(os.environ))
    unset_variables = []
    for variable in sorted(secret_variables):
        value = os.environ.get(variable)
        if value:
            variables_by_value[value.strip()] = variable
        else:
            unset_variables.append(variable)

    redactor = Redactor(variables_by_value, _public_names(settings))
    changed_files = list(redact_run(run, redactor))
    for file in changed_files:
        print(file.relative_to(run.path))
    print(f"redacted {plural(len(changed_files), 'file')}")
    if unset_variables:
        print(f"not looked for, since not set here: {', '.join(unset_variables)}")
        return 1
    return 0


def _public_names(settings: RunSettings) -> list[str]:
    """Return the names of the run's arms, commands and servers, which must stay readable."""
    names = list(settings.arms)
    for arm in settings.arms.values():
        names += arm.surface.commands
        names += arm.surface.servers
    return names
