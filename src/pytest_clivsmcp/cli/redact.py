"""`clivsmcp redact`: take secrets out of a stored run."""

import argparse
import os
from collections.abc import Iterator
from pathlib import Path

from .._util.text import plural
from ..records.run import RunSettings
from ..run.loading import stored_hooks
from ..sandbox.environment import secret_values
from ..store.files import write_atomically, write_record
from ..store.kept import redact_content
from ..store.redaction import Redactor
from ..store.run_folder import RunFolder, read_if_whole
from ..store.transcripts import Lines, storable
from .arguments import add_names, add_run, load_env_files_of_run, open_run, refuse_unfinished

_WITHHELD_BINARY = b"[withheld: this binary file held a credential]\n"


SUMMARY = "take credentials and the home path out of a stored run"
DESCRIPTION = (
    "Take credentials and the path of your home folder out of a stored run's files, in place. It "
    "reads the values to look for from your environment and .env files. Exits with 1 if a "
    "variable that --secret or the run names is not set, since its value cannot be looked for."
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run(parser)
    add_names(parser, "--secret", "further environment variables whose values are secret")


def main(arguments: argparse.Namespace) -> int:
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

    public_names = list(settings.arms)
    for arm in settings.arms.values():
        public_names += [*arm.surface.commands, *arm.surface.servers]
    refuse_unfinished(run)
    changed_files = list(_redact_files(run, settings, Redactor(variables_by_value, public_names)))
    for file in changed_files:
        print(file.relative_to(run.path))
    print(f"redacted {plural(len(changed_files), 'file')}")
    if unset_variables:
        print(f"not looked for, since not set here: {', '.join(unset_variables)}")
        return 1
    return 0


def _redact_files(run: RunFolder, settings: RunSettings, redactor: Redactor) -> Iterator[Path]:
    """Yield each file that changes."""
    hooks = stored_hooks(run, settings)
    definitions = {arm: redactor.definitions(each) for arm, each in settings.definitions.items()}
    redacted = settings.model_copy(update={"definitions": definitions})
    source = settings.replay_of
    if source is not None:
        recorded = {arm: redactor.definitions(each) for arm, each in source.definitions.items()}
        source = source.model_copy(update={"definitions": recorded})
        redacted = redacted.model_copy(update={"replay_of": source})
    if redacted != settings:
        write_record(run.settings_file, redacted)
        yield run.settings_file

    result_files = {slot.result for slot in run.slots()}.union(run.attempt_files())
    for file in sorted(run.path.rglob("*")):
        path_in_run = file.relative_to(run.path)
        if not file.is_file() or file.is_symlink() or path_in_run.parts[0] in (".work", "run.json"):
            continue
        result = read_if_whole(file) if file in result_files else None
        arm = _arm_of_transcript(path_in_run)
        if result is not None:
            if (new_result := redactor.result(result)) != result:
                write_record(file, new_result)
                yield file
        elif arm in settings.arms:
            scrub = hooks.scrubber(settings.arms[arm].surface)
            lines = (storable(line, scrub, redactor) for line in Lines(file))
            if write_atomically(file, (f"{line}\n".encode() for line in lines if line)):
                yield file
        else:
            content = file.read_bytes()
            if (new_content := redact_content(content, redactor)) != content:
                write_atomically(file, [new_content or _WITHHELD_BINARY])
                yield file


def _arm_of_transcript(path_in_run: Path) -> str | None:
    """Return the arm's name if this is an agent's stream, and not a file that the agent wrote."""
    if path_in_run.suffix != ".jsonl":
        return None
    match path_in_run.parts:
        case ("transcripts", arm, *_):
            return arm
        case ("attempts", arm, _task, _trial, _attempt, _file):
            return arm
    return None
