"""The payloads of workflows, and of their runs, jobs and checks."""

from ..git import email
from ..state import Run, Workflow, node_id
from .repos import Json, RepoPayloads, link_fields


class ActionsPayloads(RepoPayloads):
    """Writes the payloads of one repository's GitHub Actions."""

    def workflow(self, workflow: Workflow) -> Json:
        """Return a workflow."""
        return {
            "id": workflow.id,
            "node_id": node_id("W", workflow.id),
            "name": workflow.name,
            "path": workflow.path,
            "created_at": workflow.created_at,
            "updated_at": workflow.updated_at,
            "state": "active",
            "url": f"{self.url}/actions/workflows/{workflow.id}",
            "html_url": f"{self.html_url}/blob/{self._repo.default_branch}/{workflow.path}",
            "badge_url": f"{self.html_url}/workflows/{workflow.name}/badge.svg",
        }

    def run(self, run: Run) -> Json:
        """Return a run of a workflow."""
        url = f"{self.url}/actions/runs/{run.id}"
        commit = run.commit
        author = {"name": commit.author, "email": email(commit.author)}
        actor = self.user(commit.author)
        repository = self.minimal_repo()
        return {
            **_run_or_job_fields(run),
            "name": run.workflow.name,
            "node_id": node_id("WFR", run.id),
            "path": run.workflow.path,
            "display_title": commit.message.partition("\n")[0],
            "run_number": run.number,
            "event": "push",
            "workflow_id": run.workflow.id,
            "check_suite_id": run.id,
            "check_suite_node_id": node_id("CS", run.id),
            "url": url,
            "html_url": f"{self.html_url}/actions/runs/{run.id}",
            "pull_requests": [],
            "referenced_workflows": [],
            "updated_at": run.created_at,
            "run_started_at": run.created_at,
            "actor": actor,
            "triggering_actor": actor,
            **link_fields(url, "jobs logs artifacts cancel rerun"),
            "check_suite_url": f"{self.url}/check-suites/{run.id}",
            "previous_attempt_url": None,
            "workflow_url": f"{self.url}/actions/workflows/{run.workflow.id}",
            "head_commit": {
                "id": commit.sha,
                "tree_id": commit.tree,
                "message": commit.message,
                "timestamp": commit.date,
                "author": author,
                "committer": author,
            },
            "repository": repository,
            "head_repository": repository,
        }

    def job(self, run: Run) -> Json:
        """Return a run's one job, which shares its id."""
        return {
            **_run_or_job_fields(run),
            "started_at": run.created_at,
            "completed_at": run.created_at,
            "run_id": run.id,
            "workflow_name": run.workflow.name,
            "run_url": f"{self.url}/actions/runs/{run.id}",
            "node_id": node_id("CR", run.id),
            "url": f"{self.url}/actions/jobs/{run.id}",
            "html_url": f"{self.html_url}/actions/runs/{run.id}/job/{run.id}",
            "name": run.job,
            "steps": _steps(run),
            "check_run_url": f"{self.url}/check-runs/{run.id}",
            "labels": ["ubuntu-latest"],
            "runner_id": 1_000_000_001,
            "runner_group_id": 1_000_000_001,
            "runner_name": "GitHub Actions",
            "runner_group_name": "GitHub Actions",
        }

    def check_run(self, run: Run) -> Json:
        """Return a run's job as a check on its commit."""
        job = self.job(run)
        return {
            "id": job["id"],
            "name": job["name"],
            "node_id": job["node_id"],
            "head_sha": job["head_sha"],
            "html_url": job["html_url"],
            "status": job["status"],
            "conclusion": job["conclusion"],
            "started_at": job["started_at"],
            "completed_at": job["completed_at"],
            "external_id": "",
            "url": job["check_run_url"],
            "details_url": job["html_url"],
            "output": {
                "title": None,
                "summary": None,
                "text": None,
                "annotations_count": 0,
                "annotations_url": f"{job['check_run_url']}/annotations",
            },
            "check_suite": {"id": run.id},
            "app": None,
            "pull_requests": [],
        }


def _run_or_job_fields(run: Run) -> Json:
    """Return the fields that a run and its job share."""
    return {
        "id": run.id,
        "head_branch": run.branch,
        "head_sha": run.commit.sha,
        "status": "completed",
        "conclusion": run.conclusion,
        "created_at": run.created_at,
        "run_attempt": 1,
    }


def _steps(run: Run) -> list[Json]:
    """Return the steps of a run's job. If the run failed, the last command is shown as failing."""
    names = ["Set up job"]
    names += [step.name for step in run.steps]
    names.append("Complete job")
    steps = []
    for number, name in enumerate(names, start=1):
        is_last_command = number == len(names) - 1
        steps.append(
            {
                "name": name,
                "status": "completed",
                "conclusion": run.conclusion if is_last_command else "success",
                "number": number,
                "started_at": run.created_at,
                "completed_at": run.created_at,
            }
        )
    return steps
