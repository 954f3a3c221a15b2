"""Models named ollama/NAME: finding their server, and checking that a prompt fits its context."""

import dataclasses
import ipaddress
import os
from typing import Any
from urllib.parse import urlsplit

from .._util.text import one_line
from ..config.hosts import HTTP_PORT, HTTPS_PORT, Host
from ..records.base import SetupError
from ..records.models import OLLAMA_PREFIX
from ..records.result import Agent, FirstRequest
from ..records.transcript import Transcript
from .launch import Preparation, Readiness

_DEFAULT_PORT = 11434
# The tokens that the first request must leave free, for the task and a first reply.
_LEAST_ROOM = 1000
_MAKE_ROOM = "raise OLLAMA_CONTEXT_LENGTH for the server or the model's num_ctx, or narrow `tools`"
_CLOUD_HOST = "ollama.com"
# A server that listens on every address is reached on this machine's own.
_LOOPBACK_FOR_WILDCARD = {"0.0.0.0": "127.0.0.1", "::": "::1"}


def serves(model: str) -> bool:
    return model.startswith(OLLAMA_PREFIX)


def own_name(model: str) -> str:
    return model.removeprefix(OLLAMA_PREFIX)


def key() -> str:
    """Return a key, which agents insist on. Only a gateway or Ollama's cloud looks at it."""
    return os.environ.get("OLLAMA_API_KEY", "").strip() or "ollama"


def address() -> str:
    """Return the server's URL, reading OLLAMA_HOST as Ollama's own client does."""
    given = os.environ.get("OLLAMA_HOST", "").strip().strip("\"'")
    if not given:
        given = os.environ.get("OLLAMA_BASE_URL", "").strip().rstrip("/").removesuffix("/v1")
    if given == _CLOUD_HOST:
        given = f"https://{given}"
    if "://" in given:
        scheme, location = given.split("://", 1)
        default_port = HTTPS_PORT if scheme == "https" else HTTP_PORT
    else:
        scheme, location = "http", given
        default_port = _DEFAULT_PORT
    if _is_bare_ipv6(location):
        location = f"[{location}]"
    try:
        parts = urlsplit(f"//{location}")
        port = parts.port or default_port
    except ValueError:
        raise SetupError(f"OLLAMA_HOST is {given!r}: give a host and port, or a URL") from None
    host = parts.hostname or "127.0.0.1"
    host = _LOOPBACK_FOR_WILDCARD.get(host, host)
    if ":" in host:
        host = f"[{host}]"
    return f"{scheme}://{host}:{port}{parts.path.rstrip('/')}"


def _is_bare_ipv6(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).version == 6
    except ValueError:
        return False


def check_model(preparation: Preparation, readiness: Readiness) -> Readiness:
    """Add to `readiness` what is known of a local Ollama model. Any other model adds nothing.

    Raise `SetupError` if the model cannot do the run's trials.
    """
    if not serves(preparation.model) or preparation.model.endswith((":cloud", "-cloud")):
        return readiness
    if urlsplit(address()).hostname == _CLOUD_HOST:
        return readiness
    if not preparation.pays:
        return dataclasses.replace(readiness, free=True)
    name = own_name(preparation.model)
    description = _ask("POST", "/api/show", name)
    # A model with no tools can still be the judge. An old server does not list capabilities.
    needs_tools = any(each.arm.tools or each.servers for each in preparation.prepared_arms)
    if needs_tools and "tools" not in description.get("capabilities", ["tools"]):
        raise SetupError(f"{name} cannot call tools: choose one for which `ollama show` lists them")
    if description.get("remote_host"):  # a cloud model under a name of the user's own
        return readiness

    window = _context_window(name, description.get("details") or {})
    notices = list(readiness.notices)
    if window is None:
        notices.append(f"Ollama does not tell {name}'s context length, and may cut a long prompt")
    for arm, request in readiness.first_requests.items():
        if window is not None and request.total + _LEAST_ROOM > window:
            raise SetupError(
                f"arm {arm} starts with about {request.total:,} tokens, which leaves no room for "
                f"a task in the context of {window:,} that Ollama gives {name}, and Ollama cuts a "
                f"long prompt silently: {_MAKE_ROOM}"
            )
    return dataclasses.replace(readiness, free=True, context_window=window, notices=notices)


def _context_window(name: str, details: dict[str, Any]) -> int | None:
    """Load the model, and return the context length that the server really gives it.

    The server tells that only of a loaded model. Loading it here also keeps that wait out of the
    first trial's time.
    """
    _ask("POST", "/api/generate", name, seconds=300)
    loaded = _ask("GET", "/api/ps", name).get("models") or []
    names = {name.lower(), f"{name.lower()}:latest"}
    matches = [model for model in loaded if str(model.get("name")).lower() in names]
    if not matches:
        # Models with the same weights and context are listed once, under the first to be loaded.
        matches = [model for model in loaded if _weights(model.get("details")) == _weights(details)]
    if len(matches) != 1:
        return None
    return int(matches[0].get("context_length") or 0) or None


def _weights(details: dict[str, Any] | None) -> list[object]:
    """Return those of a model's details that tell its weights from others."""
    details = details or {}
    return [details.get(key) for key in ("family", "parameter_size", "quantization_level")]


def _ask(method: str, path: str, name: str, seconds: float = 10) -> dict[str, Any]:
    """Ask the server about a model. Raise `SetupError`, with advice, if that fails."""
    import httpx  # which is slow to import, and most runs do without

    url = address()
    try:
        response = httpx.request(
            method,
            url + path,
            json={"model": name, "stream": False} if method == "POST" else None,
            headers={"Authorization": f"Bearer {key()}"},
            timeout=seconds,
            trust_env=not Host.of_url(url).is_loopback,
        )
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        raise SetupError(
            f"no Ollama answers at {url} ({error}): start it with `ollama serve`, "
            "or set OLLAMA_HOST"
        ) from None
    try:
        answer = dict(response.json())
    except (TypeError, ValueError):
        raise SetupError(f"the server at {url} is not Ollama: check OLLAMA_HOST") from None
    if response.status_code == 404:
        raise SetupError(f"the Ollama at {url} has no model {name}: run `ollama pull {name}`")
    if response.is_error:
        message = one_line(str(answer.get("error")), 300)
        raise SetupError(f"the Ollama at {url} cannot serve {name!r}: {message}")
    return answer


def first_cut_request(
    transcript: Transcript, agent: Agent, first_request: FirstRequest | None
) -> int | None:
    """Return the number, from 1, of the first request that outgrew the model's context, if any.

    The server does not tell, so each request's size is estimated from the one before.
    """
    window = agent.context_window
    if window is None:
        return None
    expected_tokens = float(first_request.total if first_request else 0)
    for index, turn in enumerate(transcript.turns):
        if turn.subagent:
            continue
        if max(expected_tokens, turn.tokens.context) >= window:
            return index + 1
        result_size = sum(call.result_size for call in transcript.tool_calls if call.turn == index)
        result_tokens = result_size / agent.bytes_per_token
        expected_tokens = turn.tokens.context + turn.tokens.output + result_tokens
    return None


def describe_cut(request: int, agent: Agent) -> str:
    return (
        f"request {request} did not fit the model's context of {agent.context_window:,} "
        f"tokens, and Ollama cuts such a prompt silently: {_MAKE_ROOM}"
    )
