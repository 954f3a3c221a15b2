"""GitHub as a target: what `github = true` adds to an experiment."""

import dataclasses
import importlib.util
import os

from ...config.arm import arm_error
from ...config.experiment import Experiment
from ...records.base import SetupError
from ...sandbox.prepared_arm import PreparedArm, Supplies, requested_variables
from ..base import ComingRun, Target
from . import programs
from .programs import OWNER, Host, token_variable

REAL_BACKEND = "github:real"


class GitHubTarget(Target):
    """Gives arms gh and github-mcp-server. The `github_repo` fixture makes each repository."""

    name = "github"

    @property
    def backend(self) -> str:
        default = "real" if os.environ.get(OWNER, "").strip() else "local"
        return f"github:{self.choice or default}"

    @property
    def is_real(self) -> bool:
        return self.backend == REAL_BACKEND

    def lacks_python_extra(self) -> bool:
        return not all(importlib.util.find_spec(module) for module in ("graphql", "trustme"))

    def install(self, experiment: Experiment) -> list[str]:
        self._require_python_extra()
        programs.schema_file()
        gh_version = programs.supplies(gh=True, server=False).versions["gh"]
        server_source = programs.find_server() or "Docker"
        gh_line = programs.gh_problem(gh_version) or f"gh {gh_version}"
        return [gh_line, f"{programs.SERVER} from {server_source}"]

    def supplies(self, prepared_arm: PreparedArm) -> Supplies:
        self._require_python_extra()
        arm = prepared_arm.arm
        server_commands = [server.command for server in prepared_arm.all_servers.values()]
        supplies = programs.supplies(
            gh="gh" in (*arm.commands, *arm.helpers, *prepared_arm.wrapped_commands),
            server=programs.SERVER in server_commands,
        )
        _refuse_the_users_tokens(prepared_arm, supplies)
        if self.is_real:
            return dataclasses.replace(supplies, hosts=Host.configured().names)
        return supplies

    def check(self, run: ComingRun) -> None:
        if not self.is_real:
            programs.schema_file()
            if run.has_trials_left and run.versions.get(programs.SERVER) == programs.IMAGE_VERSION:
                from .preflight import check_container

                check_container(run.session)
        elif run.has_trials_left:
            gh_problem = programs.gh_problem(run.versions.get("gh", ""))
            if gh_problem and Host.configured().is_cloud:
                raise SetupError(gh_problem)
            # Imported here because its HTTP client is slow to import.
            from .preflight import check_account

            tokens = sorted({token_variable(tier) for tier in run.tiers})
            check_account(tokens, run.session, run.experiment.folder, run.root)

    def _require_python_extra(self) -> None:
        if self.lacks_python_extra():
            raise SetupError("`github = true` needs the extra: install pytest-clivsmcp[github]")


def _refuse_the_users_tokens(prepared_arm: PreparedArm, supplies: Supplies) -> None:
    """Raise `SetupError` if the arm asks for a GitHub variable that we do not set for it."""
    for name in sorted(requested_variables(prepared_arm)):
        if name.startswith(("GH_", "GITHUB_")) and name not in supplies.env:
            raise arm_error(
                prepared_arm.arm, f"{name} may not reach an agent: github_repo sets GH_TOKEN"
            )
