"""How OpenCode reaches a model: the model's provider, and that provider's key and address."""

import os
from dataclasses import dataclass
from typing import Any

from ...config.experiment import provider_variable
from ...records.base import SetupError
from ...sandbox.environment import host_in
from ..configs import missing_key_error
from ..endpoint import Endpoint
from ..relay import Api

# The providers that need not be named, by the first word of their models' names.
_PROVIDER_OF_FAMILY = {"claude": "anthropic", "gpt": "openai", "gemini": "google"}
_USUAL_URLS = {
    "anthropic": "https://api.anthropic.com/v1",
    "cerebras": "https://api.cerebras.ai/v1",
    "deepseek": "https://api.deepseek.com",
    "fireworks-ai": "https://api.fireworks.ai/inference/v1",
    "google": "https://generativelanguage.googleapis.com/v1beta",
    "groq": "https://api.groq.com/openai/v1",
    "mistral": "https://api.mistral.ai/v1",
    "moonshotai": "https://api.moonshot.ai/v1",
    "openai": "https://api.openai.com/v1",
    "opencode": "https://opencode.ai/zen/v1",
    "openrouter": "https://openrouter.ai/api/v1",
    "togetherai": "https://api.together.xyz/v1",
    "xai": "https://api.x.ai/v1",
}
# The package with which OpenCode speaks OpenAI's Chat Completions API to any server.
_OPENAI_COMPATIBLE = "@ai-sdk/openai-compatible"


@dataclass(frozen=True)
class Model:
    """A model and its provider.

    The provider's key and address are in the variables PROVIDER_API_KEY and PROVIDER_BASE_URL.
    """

    provider: str
    name: str

    @classmethod
    def parse(cls, text: str) -> "Model":
        """Read PROVIDER/NAME, or a name alone if it shows the provider."""
        if "/" in text:
            provider, name = text.split("/", 1)
            return cls(provider, name)
        family = text.split("-")[0]
        if family not in _PROVIDER_OF_FAMILY:
            raise SetupError(f"OpenCode needs the model's provider: give --model PROVIDER/{text}")
        return cls(_PROVIDER_OF_FAMILY[family], text)

    @property
    def key_variable(self) -> str:
        """The name of the variable that holds the provider's key."""
        return provider_variable(self.provider, "API_KEY")

    @property
    def is_at_its_maker(self) -> bool:
        """Whether the provider is Anthropic, OpenAI or Google, each of which has its own API."""
        return self.provider in _PROVIDER_OF_FAMILY.values()

    @property
    def has_own_server(self) -> bool:
        """Whether the model is at a server of the user's choosing."""
        return self.provider == "ollama" or bool(self._given_url)

    @property
    def _given_url(self) -> str:
        return os.environ.get(provider_variable(self.provider, "BASE_URL"), "").strip().rstrip("/")

    def api(self) -> Api:
        """Return the provider's API. Raise `SetupError` if its key or its address is not known."""
        key = os.environ.get(self.key_variable, "").strip()
        if not key:
            raise missing_key_error(self.key_variable)
        url = self._given_url or _USUAL_URLS.get(self.provider)
        if not url:
            raise SetupError(
                f"the address of {self.provider}'s API is not known: set "
                f"{provider_variable(self.provider, 'BASE_URL')} to its OpenAI-compatible one"
            )
        variable = provider_variable(self.provider, "BASE_URL")
        host_in(variable, {variable: url})  # raises if it is no URL
        if self.provider == "anthropic" and not url.endswith("/v1"):
            url += "/v1"  # Claude Code takes the same variable without it
        return Api(url, key)

    def provider_table(self, endpoint: Endpoint) -> dict[str, Any]:
        """Return the provider's entry in OpenCode's config."""
        options: dict[str, Any] = {"apiKey": endpoint.key, "baseURL": endpoint.url}
        if endpoint.is_local:
            options["headerTimeout"] = False
            options["chunkTimeout"] = False
        table: dict[str, Any] = {"options": options, "models": {self.name: {}}}
        if endpoint.is_scripted or (self.has_own_server and not self.is_at_its_maker):
            table["npm"] = _OPENAI_COMPATIBLE
        return table
