"""Settings. Each is read from the variable `EXEMPLAR_` plus its name in capitals."""

import base64
import re
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

import platformdirs
from pydantic import (
    Field,
    NonNegativeFloat,
    PositiveInt,
    SecretStr,
    ValidationError,
    ValidationInfo,
    field_validator,
)
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from exemplar_jobs.runtime.disks import measure_disk, parse_directory_url
from exemplar_jobs.runtime.errors import SetupError
from exemplar_jobs.runtime.webhook_urls import parse_prefix
from exemplar_jobs.schemas import Limits

ENV_PREFIX = "EXEMPLAR_"
DISK_FRACTION = 0.5
DEFAULT_PORT = 8000
PATH_PREFIX = r"(/[A-Za-z0-9_~-][A-Za-z0-9._~-]*)*"
ORIGIN = r"[a-z][a-z0-9+.-]*://([a-z0-9._-]+|\[[0-9a-f:.]+\])(:[0-9]{1,5})?"
# The range that Standard Webhooks specifies.
MIN_SECRET_BYTES, MAX_SECRET_BYTES = 24, 64
# A secret outside that range can still be rotated out, in second position.
MIN_PREVIOUS_SECRET_BYTES = 16
SECRET_HINT = 'Make one with: echo "whsec_$(openssl rand -base64 32)"'


class Settings(BaseSettings, Limits):
    """The limits and process settings. `docs/reference.md` is generated from the docstrings."""

    model_config = SettingsConfigDict(
        env_prefix=ENV_PREFIX, env_ignore_empty=True, hide_input_in_errors=True
    )

    redis_url: SecretStr | None = None
    """The Redis URL: `redis://`, `rediss://` or `unix://`. Without it, `serve` starts a private
    Redis."""
    redis_log_dir: Path | None = None
    """The `appendonlydir` of a Redis on this machine, which Exemplar then syncs before each
    response. Set it for every process. `serve` sets it for its private Redis."""
    redis_is_local: bool = False
    """Whether Redis shares the API's machine. `max_redis_bytes` then defaults to at most 15% of its
    memory. `serve` and the compose file set it for their own Redis."""
    allow_non_durable_redis: bool = False
    """Accept a Redis that may lose acknowledged jobs in a crash or a failover."""
    storage_url: str | None = None
    """Where payloads above 32 KiB are stored: `file:///PATH` or `s3://BUCKET/PREFIX`. Default with
    `serve`: a directory in `data_dir`."""
    erase_seconds: Annotated[float, Field(ge=1)] = 600
    """The time within which deleted data leaves the disk."""
    host: str = "127.0.0.1"
    """The address on which the API listens."""
    port: Annotated[int, Field(ge=0, le=65535)] = DEFAULT_PORT
    """The API's port; 0 picks a free one. A value such as `tcp://...`, which Kubernetes sets for a
    Service named `exemplar`, is ignored."""
    published_as: str | None = None
    """In a container, Docker's port mapping, such as `127.0.0.1:8000:8000`. A mapping on loopback
    needs no API keys."""
    root_path: str = ""
    """The path prefix under which a proxy serves the API."""
    api_keys: Annotated[list[SecretStr], NoDecode] = []
    """The keys that clients may use, comma-separated."""
    allow_unauthenticated: bool = False
    """Without API keys, allow the API to listen beyond loopback and to answer a proxy."""
    allowed_hosts: Annotated[list[str], NoDecode] = []
    """Without API keys, the host names by which clients may call the API, comma-separated."""
    cors_origins: Annotated[list[str], NoDecode] = []
    """The origins whose web pages may call the API, comma-separated, such as
    `https://app.example.com`."""
    webhook_prefixes: Annotated[list[str], NoDecode] = []
    """The URL prefixes allowed in `webhook_url`, comma-separated. Without any, webhooks are off."""
    webhook_secret: Annotated[list[SecretStr], NoDecode] = []
    """The root secret from which each key's webhook secret is derived. `NEW,OLD` during
    rotation."""
    webhook_timeout_seconds: Annotated[float, Field(gt=0, le=300)] = 15
    """The timeout of one delivery attempt."""
    webhook_attempts: Annotated[int, Field(ge=1, le=1000)] = 25
    """The maximum number of delivery attempts."""
    data_dir: Path = Field(default_factory=lambda: platformdirs.user_data_path("exemplar"))
    """The directory of the private Redis and the payloads. Default: `~/.local/share/exemplar`."""
    cache_dir: Path = Field(default_factory=lambda: platformdirs.user_cache_path("exemplar"))
    """The directory of compiled kernels and Valkey; safe to delete while stopped. Default:
    `~/.cache/exemplar`."""
    workers: PositiveInt = 1
    """The number of workers that `serve` starts, and the minimum among which memory is divided."""
    job_memory_bytes: PositiveInt | None = None
    """The memory budget of one job. Default: up to 55% of its worker's memory."""
    lease_seconds: Annotated[float, Field(ge=1, le=3600)] = 10
    """The heartbeat timeout after which a worker's job is requeued."""
    shutdown_grace_seconds: NonNegativeFloat = 2
    """How long a stopping worker lets its jobs continue."""
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    """`debug`, `info`, `warning` or `error`."""

    @field_validator(
        "api_keys",
        "allowed_hosts",
        "cors_origins",
        "webhook_prefixes",
        "webhook_secret",
        mode="before",
    )
    @classmethod
    def _split_at_commas(cls, value: object) -> object:
        if not isinstance(value, str):
            return value
        items = [item.strip() for item in value.split(",") if item.strip()]
        if not items:
            raise ValueError("is set, but lists nothing")
        return items

    @field_validator("port", mode="before")
    @classmethod
    def _ignore_service_link(cls, port: object) -> object:
        """Kubernetes sets EXEMPLAR_PORT=tcp://ADDRESS beside a Service that is named exemplar."""
        return DEFAULT_PORT if re.match("(tcp|udp|sctp)://", str(port)) else port

    @field_validator("root_path")
    @classmethod
    def _check_prefix(cls, path: str) -> str:
        prefix = f"/{path.strip('/')}".rstrip("/")
        if not re.fullmatch(PATH_PREFIX, prefix) or f"{prefix}/".startswith("/v1/"):
            raise ValueError("must be a plain path such as /exemplar, and not start with /v1")
        return prefix

    @field_validator("redis_url")
    @classmethod
    def _check_url(cls, url: SecretStr | None) -> SecretStr | None:
        if url is None:
            return None
        # The parser's own message might quote a password.
        with suppress(ValueError):
            parts = urlsplit(url.get_secret_value())
            if parts.scheme in ("redis", "rediss", "unix") and parts.port != 0:
                return url
        raise ValueError("must be like redis://host:6379/0, rediss://host:6379/0 or unix:///path")

    @field_validator("storage_url")
    @classmethod
    def _check_storage_url(cls, url: str | None) -> str | None:
        if url is None or re.fullmatch(r"file:///[^?#]*|s3://[\w.-]+(/[^?#]*)?", url):
            return url
        raise ValueError(
            "must be like file:///var/lib/exemplar or s3://bucket/prefix; a bucket's "
            "credentials and endpoint go in AWS_ variables"
        )

    @field_validator("cors_origins")
    @classmethod
    def _check_origins(cls, origins: list[str]) -> list[str]:
        """Returns each as a browser writes it: in lower case, and without a default port."""
        normalized = [origin.lower().removesuffix("/") for origin in origins]
        if not all(re.fullmatch(ORIGIN, origin) for origin in normalized):
            raise ValueError(
                "must list origins such as https://app.example.com or http://localhost:5173, "
                "with no path and no *"
            )
        return [
            re.sub(r"^(http://.*):80$|^(https://.*):443$", r"\1\2", origin) for origin in normalized
        ]

    @field_validator("webhook_prefixes")
    @classmethod
    def _check_webhook_prefixes(cls, prefixes: list[str]) -> list[str]:
        for number, prefix in enumerate(prefixes, start=1):
            try:
                parse_prefix(prefix)
            except ValueError as error:
                raise ValueError(f"prefix {number} {error}") from None
        return prefixes

    @field_validator("webhook_secret")
    @classmethod
    def _check_webhook_secret(
        cls, secrets: list[SecretStr], info: ValidationInfo
    ) -> list[SecretStr]:
        if not secrets and info.data.get("webhook_prefixes"):
            raise ValueError(f"must be set beside {ENV_PREFIX}WEBHOOK_PREFIXES. {SECRET_HINT}")
        lengths = [len(decode_webhook_secret(secret)) for secret in secrets]
        if lengths and not (
            MIN_SECRET_BYTES <= lengths[0] <= MAX_SECRET_BYTES
            and min(lengths) >= MIN_PREVIOUS_SECRET_BYTES
        ):
            expected_format = (
                f"whsec_ and then {MIN_SECRET_BYTES} to {MAX_SECRET_BYTES} random bytes in base64"
            )
            raise ValueError(f"must be {expected_format}. {SECRET_HINT}")
        return secrets

    @field_validator("log_level", mode="before")
    @classmethod
    def _ignore_case(cls, level: str) -> str:
        return level.lower()

    @property
    def n_keys(self) -> int:
        return len(set(self.api_keys))

    def compute_limits(self) -> Limits:
        """Return the limits. The default `max_stored_bytes` depends on the storage backend."""
        values = {name: getattr(self, name) for name in Limits.model_fields}
        if "max_stored_bytes" not in self.model_fields_set:
            if self.storage_url is None:
                values["max_stored_bytes"] = self.max_redis_bytes
            elif directory := parse_directory_url(self.storage_url):
                disk_quota = int(measure_disk(directory)[0] * DISK_FRACTION)
                values["max_stored_bytes"] = min(self.max_stored_bytes, disk_quota)
        if self.storage_url is None:
            values["max_redis_bytes"] = values["max_stored_bytes"]
        if self.n_keys < 2:
            values["max_share_percent"] = 100
        return Limits(**values)

    def ensure_cache_dir(self) -> Path:
        try:
            self.cache_dir.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=self.cache_dir).close()
        except OSError as error:
            reason = f"Cannot write to the cache directory {self.cache_dir}: {error.strerror}."
            raise SetupError(f"{reason} Name another in EXEMPLAR_CACHE_DIR.") from None
        return self.cache_dir

    def get_redis_url(self) -> str:
        if self.redis_url is None:
            raise SetupError(
                "Set EXEMPLAR_REDIS_URL, such as redis://localhost:6379/0, "
                "or run `exemplar serve`, which brings its own Redis."
            )
        return self.redis_url.get_secret_value()


def decode_webhook_secret(secret: SecretStr) -> bytes:
    """Return the key, or b"" if malformed. The signing library would skip non-base64 bytes."""
    text = secret.get_secret_value().removeprefix("whsec_")
    with suppress(ValueError):
        return base64.b64decode(text + "=" * (-len(text) % 4), validate=True)
    return b""


def load_settings(options: dict[str, Any]) -> Settings:
    """The environment's settings, overridden by command-line `options`."""
    try:
        return Settings(**options)
    except ValidationError as error:
        messages = []
        for detail in error.errors():
            name = str(detail["loc"][0])
            source = f"--{name.replace('_', '-')}" if name in options else ENV_PREFIX + name.upper()
            messages.append(f"{source}: {detail['msg'].removeprefix('Value error, ')}")
        raise SetupError("; ".join(messages)) from None
