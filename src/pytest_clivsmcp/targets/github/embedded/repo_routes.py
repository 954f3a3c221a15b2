"""Routes for accounts, for repositories themselves, and for their GitHub Actions."""

import io
import time
import zipfile

from starlette.responses import RedirectResponse

from .payloads import API, Json, profile_payload
from .routing import Call, route
from .state import Refusal, Repo, Run, Workflow, not_found, or_not_found

_EDITABLE_SETTINGS = {"description", "homepage", "private", "default_branch"}


@route("GET /")
def get_root(call: Call) -> Json:
    return {"current_user_url": f"{API}/user", "repository_url": f"{API}/repos/{{owner}}/{{repo}}"}


@route("GET /meta")
def get_meta(call: Call) -> Json:
    return {"verifiable_password_authentication": False}


@route("GET /rate_limit")
def get_rate_limit(call: Call) -> Json:
    rate = {"limit": 5000, "used": 1, "remaining": 4999, "reset": int(time.time()) + 3600}
    return {"resources": {"core": rate, "search": rate, "graphql": rate}, "rate": rate}


@route("GET /user")
@route("GET /users/{login}")
def get_profile(call: Call, login: str | None = None) -> Json:
    if login and not call.world.has_account(login):
        raise not_found()
    return profile_payload(call.world, login or call.token.login)


@route("GET /user/repos")
@route("GET /users/{login}/repos")
@route("GET /orgs/{login}/repos")
def list_repos(call: Call, login: str | None = None) -> list[Json]:
    repos = list(call.world.repos.values())
    if login is not None:
        repos = [repo for repo in repos if repo.owner == login]
    return [call.payloads_of(repo).repo() for repo in call.page(repos)]


@route("POST /user/repos", "administration", 201)
@route("POST /orgs/{login}/repos", "administration", 201)
def create_repo(call: Call, login: str | None = None) -> Json:
    if login and not call.world.is_organisation(login):
        raise not_found()
    repo = Repo(login or call.token.login, call.body["name"], private=False)
    key = repo.full_name.lower()
    if key in call.world.repos:
        raise Refusal(422, "Repository creation failed: name already exists on this account")
    call.world.repos[key] = repo
    if call.body.get("auto_init"):
        readme = repo.git.add_blob(f"# {repo.name}".encode())
        repo.commit(repo.default_branch, {"README.md": readme}, "Initial commit", call.token)
    call.repo = repo
    return update_repo(call)


@route("GET ")
def get_repo(call: Call) -> Json:
    return call.payloads.full_repo()


@route("PATCH ", "administration")
def update_repo(call: Call) -> Json:
    for key in _EDITABLE_SETTINGS & set(call.body):
        setattr(call.repo, key, call.body[key])
    return get_repo(call)


@route("DELETE ", "administration")
def delete_repo(call: Call) -> None:
    del call.world.repos[call.repo.full_name.lower()]


@route("GET topics")
def get_topics(call: Call) -> Json:
    return {"names": call.repo.topics}


@route("PUT topics", "administration")
def set_topics(call: Call) -> Json:
    call.repo.topics = sorted(str(name) for name in call.body["names"])
    return get_topics(call)


@route("GET languages")
def get_languages(call: Call) -> Json:
    return call.repo.languages()


@route("GET assignees")
def list_assignees(call: Call) -> list[Json]:
    return [call.payloads.user(login) for login in call.world.logins()]


@route("GET releases")
@route("GET milestones")
@route("GET forks")
@route("GET /user/orgs")
@route("GET /orgs/{login}/issue-types")
@route("GET issues/{number:int}/sub_issues", "issues")
@route("GET check-runs/{run_id:int}/annotations", "actions")
def list_nothing(call: Call, **_: object) -> list[Json]:
    """Answer for a list that is always empty here."""
    return []


@route("GET releases/latest")
@route("GET license")
def find_nothing(call: Call) -> None:
    """Answer for a thing that never exists here."""
    raise not_found()


@route("GET actions/workflows", "actions")
def list_workflows(call: Call) -> Json:
    items = [call.payloads.workflow(workflow) for workflow in call.repo.workflows.values()]
    return call.counted_page("workflows", items)


@route("GET actions/workflows/{key}", "actions")
def get_workflow(call: Call, key: str) -> Json:
    return call.payloads.workflow(_find_workflow(call, key))


@route("GET actions/runs", "actions")
@route("GET actions/workflows/{key:path}/runs", "actions")
def list_runs(call: Call, key: str | None = None) -> Json:
    runs = list(reversed(call.repo.runs))
    if key:
        workflow = _find_workflow(call, key)
        runs = [run for run in runs if run.workflow is workflow]
    items = [call.payloads.run(run) for run in runs if _passes_filters(call, run)]
    return call.counted_page("workflow_runs", items)


@route("GET actions/runs/{run_id:int}", "actions")
@route("GET actions/runs/{run_id:int}/attempts/1", "actions")
def get_run(call: Call, run_id: int) -> Json:
    return call.payloads.run(_find_run(call, run_id))


@route("GET actions/runs/{run_id:int}/jobs", "actions")
@route("GET actions/runs/{run_id:int}/attempts/1/jobs", "actions")
def list_jobs(call: Call, run_id: int) -> Json:
    return call.counted_page("jobs", [get_job(call, run_id)])


@route("GET actions/jobs/{run_id:int}", "actions")
def get_job(call: Call, run_id: int) -> Json:
    return call.payloads.job(_find_run(call, run_id))


@route("GET actions/runs/{run_id:int}/artifacts", "actions")
def list_artifacts(call: Call, run_id: int) -> Json:
    return call.counted_page("artifacts", [])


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
    return or_not_found(next((run for run in call.repo.runs if run.id == run_id), None))


def _passes_filters(call: Call, run: Run) -> bool:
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
