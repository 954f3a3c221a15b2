"""Workflows, and their runs, jobs and logs. A run has one job, which shares its id."""

import io
import zipfile

from starlette.responses import RedirectResponse

from ..payloads import API, Json
from ..state import Run, Workflow, not_found
from .table import Call, route


@route("GET actions/workflows", "actions")
def list_workflows(call: Call) -> Json:
    """List the repository's workflows."""
    items = [call.payloads.workflow(workflow) for workflow in call.repo.workflows.values()]
    return call.counted_page("workflows", items)


@route("GET actions/workflows/{key}", "actions")
def get_workflow(call: Call, key: str) -> Json:
    """Return a workflow."""
    return call.payloads.workflow(_find_workflow(call, key))


@route("GET actions/runs", "actions")
@route("GET actions/workflows/{key:path}/runs", "actions")
def list_runs(call: Call, key: str | None = None) -> Json:
    """List the runs of one workflow or of all, newest first."""
    runs = list(reversed(call.repo.runs))
    if key:
        workflow = _find_workflow(call, key)
        runs = [run for run in runs if run.workflow is workflow]
    items = [call.payloads.run(run) for run in runs if _passes_filters(call, run)]
    return call.counted_page("workflow_runs", items)


@route("GET actions/runs/{run_id:int}", "actions")
@route("GET actions/runs/{run_id:int}/attempts/1", "actions")
def get_run(call: Call, run_id: int) -> Json:
    """Return a run."""
    return call.payloads.run(_find_run(call, run_id))


@route("GET actions/runs/{run_id:int}/jobs", "actions")
@route("GET actions/runs/{run_id:int}/attempts/1/jobs", "actions")
def list_jobs(call: Call, run_id: int) -> Json:
    """List a run's one job."""
    return call.counted_page("jobs", [get_job(call, run_id)])


@route("GET actions/jobs/{run_id:int}", "actions")
def get_job(call: Call, run_id: int) -> Json:
    """Return a job."""
    return call.payloads.job(_find_run(call, run_id))


@route("GET actions/runs/{run_id:int}/artifacts", "actions")
def list_artifacts(call: Call, run_id: int) -> Json:
    """List a run's artifacts, of which there are never any."""
    return call.counted_page("artifacts", [])


@route("GET check-runs/{run_id:int}/annotations", "actions")
def list_annotations(call: Call, run_id: int) -> list[Json]:
    """List a check's annotations, of which there are never any."""
    return []


@route("GET actions/runs/{run_id:int}/logs", "actions")
@route("GET actions/runs/{run_id:int}/attempts/1/logs", "actions")
@route("GET actions/jobs/{run_id:int}/logs", "actions")
def redirect_to_logs(call: Call, run_id: int) -> RedirectResponse:
    """Redirect to a signed link for the logs, as GitHub does."""
    run = _find_run(call, run_id)
    ending = "txt" if "/jobs/" in call.path else "zip"
    return RedirectResponse(f"{API}/signed/{call.repo.full_name}/{run.id}.{ending}", 302)


@route("GET /signed/{owner}/{name}/{run_id:int}.{ending}")
def download_logs(call: Call, run_id: int, ending: str) -> bytes | str:
    """Return a job's log as text, or a run's as a zip file that also has each step's."""
    job = get_job(call, run_id)
    run = _find_run(call, run_id)
    # The job's first and last steps are GitHub's own, and print nothing here.
    outputs = ["", *(run.output_of(step, call.repo.git) for step in run.steps), ""]
    step_logs = list(map(_step_log, job["steps"], outputs))
    whole_log = "".join(step_logs)
    if ending == "txt":
        return whole_log
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        archive.writestr(f"0_{job['name']}.txt", whole_log)
        for step, log in zip(job["steps"], step_logs, strict=True):
            step_name = step["name"].replace("/", "")
            archive.writestr(f"{job['name']}/{step['number']}_{step_name}.txt", log)
    return content.getvalue()


def _step_log(step: Json, output: str) -> str:
    """Return the log of one step, which printed this output."""
    lines = [step["name"], *output.splitlines()]
    if step["conclusion"] == "failure":
        lines.append("##[error]Process completed with exit code 1.")
    # GitHub's times have seven decimals, which are a good part of a long log's tokens.
    time = step["started_at"].replace("Z", ".0000000Z")
    return "".join(f"{time} {line}\n" for line in lines)


def _find_workflow(call: Call, key: str) -> Workflow:
    """Return the workflow with this id, path or file name, or refuse with a 404."""
    for workflow in call.repo.workflows.values():
        file_name = workflow.path.rpartition("/")[2]
        if key in (str(workflow.id), workflow.path, file_name):
            return workflow
    raise not_found()


def _find_run(call: Call, run_id: int) -> Run:
    """Return the run with this id, or refuse with a 404."""
    for run in call.repo.runs:
        if run.id == run_id:
            return run
    raise not_found()


def _passes_filters(call: Call, run: Run) -> bool:
    """Say whether a run passes each filter in the request's query."""
    values_by_filter = {
        "branch": [run.branch],
        "head_sha": [run.commit.sha],
        "event": ["push"],
        "status": ["completed", run.conclusion],
        "actor": [run.commit.author],
    }
    for name, values in values_by_filter.items():
        wanted = call.query.get(name)
        if wanted and wanted not in values:
            return False
    return True
