"""The signing secret of each owner, derived from the operator's `webhook_secret`."""

import base64
import hmac

from pydantic import SecretStr

from exemplar_jobs.redis_store.webhook_store import Delivery
from exemplar_jobs.runtime.settings import Settings, decode_webhook_secret


def derive_owner_secret(root_secret: SecretStr, owner: str) -> str:
    """Return the 32-byte secret of `owner`, serialized with the `whsec_` prefix.

    `owner` is the digest of an API key, so `root_secret` alone does not give the result.
    """
    # Unlike signed content, the message has no ".", so no signature equals a derived secret.
    message = f"exemplar webhook secret:{owner}".encode()
    digest = hmac.digest(decode_webhook_secret(root_secret), message, "sha256")
    return f"whsec_{base64.b64encode(digest).decode()}"


def select_signing_secrets(settings: Settings, delivery: Delivery) -> list[str]:
    """Return the secrets that sign `delivery`, one signature each."""
    secrets = [derive_owner_secret(root, delivery.owner) for root in settings.webhook_secret]
    # With a single tenant, nobody else holds the root secret, so its receiver may verify with it.
    if settings.n_keys < 2 or delivery.needs_root_signature:
        secrets += [root.get_secret_value() for root in settings.webhook_secret]
    return secrets
