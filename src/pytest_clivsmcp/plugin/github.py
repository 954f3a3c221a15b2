"""The `github_repo` fixture."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from ..records.base import SetupError
from ..run.trial import Trial, attempt_of
from ..targets.github.backends import OUTAGE, UNREACHABLE, embedded_github, real_github
from ..targets.github.client import Client
from ..targets.github.programs import IMAGE_VERSION, SERVER, token_variable
from ..targets.github.provisioner import create_repo, removal_command
from ..targets.github.repo import SandboxRepo
from ..targets.github.target import REAL_BACKEND


@contextmanager
def sandbox_repo(trial: Trial, root: Path) -> Iterator[SandboxRepo]:
    """Make a repository for the trial, and give the agent a token for it."""
    attempt = attempt_of(trial)
    resources = attempt.resources
    prepared_arm = attempt.spec.prepared_arm
    experiment = prepared_arm.experiment
    if not experiment.github:
        raise SetupError(f"github_repo needs `github = true` at the top of {experiment.file}")
    is_real = REAL_BACKEND in (attempt.spec.pending.backend or "").split()
    agent_token_variable = token_variable(attempt.spec.pending.tier)
    server_version = prepared_arm.supplies.versions.get(SERVER, "0")
    with ExitStack() as stack:
        if is_real:
            backend = real_github(agent_token_variable)
            resources.outage = OUTAGE
        else:
            embedded = embedded_github(
                agent_token_variable, resources.folder.setup, server_version=server_version
            )
            backend = stack.enter_context(embedded)
            resources.outage = UNREACHABLE
        resources.gaps = backend.gaps

        def open_client(token: str) -> Client:
            return stack.enter_context(closing(Client(backend.api, token, paced=is_real)))

        def arrange_removal(full_name: str) -> None:
            if is_real:  # the embedded GitHub's repositories end with it
                trial.defer(*removal_command(backend.api, full_name, root))

        controller = open_client(backend.controller_token)
        agent = open_client(backend.agent_token)
        created = create_repo(controller, backend.owner, trial.id, arrange_removal)
        repo = SandboxRepo(controller, agent, created)
        repo.wait_until("")  # until the agent's token can see it
        gh_config = resources.folder.home / "gh"
        gh_config.mkdir()
        trial.env.update(backend.env, GH_CONFIG_DIR=str(gh_config))
        server_runs_in_docker = server_version == IMAGE_VERSION
        if server_runs_in_docker:
            trial.defer("docker", "rm", "--force", f"clivsmcp-{trial.id}")
        yield repo
