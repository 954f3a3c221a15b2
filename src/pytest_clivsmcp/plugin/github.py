"""The `github_repo` fixture."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from ..records.base import SetupError
from ..targets.github.account import token_variable
from ..targets.github.backends import OUTAGE, embedded_github, real_github
from ..targets.github.client import Client
from ..targets.github.programs import IMAGE_VERSION, SERVER
from ..targets.github.provisioner import create_repo, removal_command
from ..targets.github.repo import SandboxRepo
from ..trial import Trial


@contextmanager
def sandbox_repo(trial: Trial, root: Path) -> Iterator[SandboxRepo]:
    attempt = trial._attempt
    blank, kit = attempt.assignment.blank, attempt.assignment.kit
    if not kit.experiment.github:
        raise SetupError(f"github_repo needs `github = true` at the top of {kit.experiment.file}")
    is_real, variable = blank.backend == "github:real", token_variable(blank.tier)
    with ExitStack() as stack:
        if is_real:
            backend, attempt.outage = real_github(variable), OUTAGE
        else:
            backend = stack.enter_context(embedded_github(variable, attempt.folder.setup))
        attempt.gaps = backend.gaps
        controller, agent = (
            stack.enter_context(closing(Client(backend.api, token, paced=is_real)))
            for token in (backend.controller_token, backend.agent_token)
        )

        def record(full_name: str) -> None:
            if is_real:  # the embedded one's repositories end with it
                trial.defer(*removal_command(backend.api, full_name, root))

        repo = SandboxRepo(
            controller, agent, create_repo(controller, backend.owner, trial.id, record)
        )
        repo.wait_until("")
        (config := attempt.folder.home / "gh").mkdir()
        trial.env.update(backend.env, GH_CONFIG_DIR=str(config))
        if kit.supplies.versions.get(SERVER) == IMAGE_VERSION:
            trial.defer("docker", "rm", "--force", f"clivsmcp-{trial.id}")
        yield repo
