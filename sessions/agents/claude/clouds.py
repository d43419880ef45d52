"""The cloud routes of Claude Code. Each has a switch, a variable for its base URL, and a default endpoint."""

import re
from collections.abc import Callable, Mapping

from msgspec import Struct

from sessions.errors import Refused

Env = Mapping[str, str]
FOUNDRY_RESOURCE = "ANTHROPIC_FOUNDRY_RESOURCE"
AWS_REGIONS = ("AWS_REGION", "AWS_DEFAULT_REGION")
VERTEX_REGION = "CLOUD_ML_REGION"
VERTEX_DEFAULT_REGION = "us-east5"
VERTEX_HOSTS = {"global": "aiplatform", "us": "aiplatform.us.rep", "eu": "aiplatform.eu.rep"}
BEDROCK_KEY = "AWS_BEARER_TOKEN_BEDROCK"
AWS_ADDRESSES = ("AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_BEDROCK_RUNTIME")
AWS_VARIANTS = ("AWS_USE_FIPS_ENDPOINT", "AWS_USE_DUALSTACK_ENDPOINT")
HOST_LABEL = re.compile(r"[A-Za-z0-9-]+")


def is_on(env: Env, name: str) -> bool:
    return env.get(name, "").strip().lower() in ("1", "true", "yes", "on")


class Cloud(Struct, frozen=True):
    name: str  # in the names of its variables
    base_url: str  # the variable
    places: tuple[str, ...]  # the variables that name its region or resource, strongest first
    default: Callable[["Cloud", Env], str]
    key: str = ""  # the variable without which it signs its requests

    @property
    def switch(self) -> str:
        return f"CLAUDE_CODE_USE_{self.name}"

    def deciders(self, env: Env) -> list[str]:
        """The variables that decide where its calls go."""
        return [self.switch, *[name for name in (self.base_url, *self.places) if env.get(name)][:1]]

    def endpoint(self, env: Env) -> str:
        """Where its calls go now. Of a key, only its presence is looked at."""
        if self.key and not env.get(self.key) and not is_on(env, f"CLAUDE_CODE_SKIP_{self.name}_AUTH"):
            raise Refused(
                f"{self.switch} is set and {self.key} is not, so Claude Code signs its requests with SigV4. A signed"
                f" request cannot be folded or redirected. Create an API key in the AWS console and set {self.key}."
            )
        return env.get(self.base_url) or self.default(self, env)

    def place(self, env: Env, default: str = "") -> str:
        """Its region or resource, which becomes part of a host name."""
        place = next(filter(None, map(env.get, self.places)), default)
        if not HOST_LABEL.fullmatch(place):
            raise self.unknown(f"{self.places[0]} is {'not valid' if place else 'not set'}")
        return place

    def check_one_region(self, env: Env, region: str, prefix: str) -> None:
        """One base URL serves all models, so it would take a model out of the region that it was given."""
        for name, value in env.items():
            if name.startswith(prefix) and value not in ("", region):
                raise self.unknown(f"{name} gives one model another region")

    def unknown(self, reason: str) -> Refused:
        return Refused(
            f"Cannot tell which endpoint Claude Code uses, since {reason}. Change that, or set {self.base_url}."
        )


def _aws_region(cloud: Cloud, env: Env) -> str:
    region = cloud.place(env)
    cloud.check_one_region(env, region, "ANTHROPIC_SMALL_FAST_MODEL_AWS_REGION")
    return region


def _bedrock(cloud: Cloud, env: Env) -> str:
    for name in (*filter(env.get, AWS_ADDRESSES), *(name for name in AWS_VARIANTS if is_on(env, name))):
        raise cloud.unknown(f"{name} is set")
    return f"https://bedrock-runtime.{_aws_region(cloud, env)}.amazonaws.com"


def _mantle(cloud: Cloud, env: Env) -> str:
    return f"https://bedrock-mantle.{_aws_region(cloud, env)}.api.aws/anthropic"


def _platform_on_aws(cloud: Cloud, env: Env) -> str:
    return f"https://aws-external-anthropic.{cloud.place(env)}.api.aws"


def _foundry(cloud: Cloud, env: Env) -> str:
    return f"https://{cloud.place(env)}.services.ai.azure.com/anthropic"


def _vertex(cloud: Cloud, env: Env) -> str:
    region = cloud.place(env, VERTEX_DEFAULT_REGION)
    cloud.check_one_region(env, region, "VERTEX_REGION_")
    return f"https://{VERTEX_HOSTS.get(region, f'{region}-aiplatform')}.googleapis.com/v1"


CLOUDS = (
    Cloud("BEDROCK", "ANTHROPIC_BEDROCK_BASE_URL", AWS_REGIONS, _bedrock, BEDROCK_KEY),
    Cloud("MANTLE", "ANTHROPIC_BEDROCK_MANTLE_BASE_URL", AWS_REGIONS, _mantle, BEDROCK_KEY),
    Cloud("ANTHROPIC_AWS", "ANTHROPIC_AWS_BASE_URL", AWS_REGIONS, _platform_on_aws, "ANTHROPIC_AWS_API_KEY"),
    Cloud("FOUNDRY", "ANTHROPIC_FOUNDRY_BASE_URL", (FOUNDRY_RESOURCE,), _foundry),
    Cloud("VERTEX", "ANTHROPIC_VERTEX_BASE_URL", (VERTEX_REGION,), _vertex),
)
# Each of these can change the host that gets a key. A region cannot take it from its cloud.
REDIRECTS = {FOUNDRY_RESOURCE, *(cloud.base_url for cloud in CLOUDS)}


def in_use(env: Env) -> list[Cloud]:
    """There may be two: with Bedrock and Mantle both on, a model's name decides between them."""
    return [cloud for cloud in CLOUDS if is_on(env, cloud.switch)]
