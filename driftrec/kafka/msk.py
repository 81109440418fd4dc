"""Amazon MSK's IAM login, which is OAUTHBEARER with a token from AWS's own signer."""

import logging
import time
from typing import Any

from driftrec.errors import DriftrecError, needs_extra

_LOG = logging.getLogger(__name__)
_MECHANISM = "AWS_MSK_IAM"
_MECHANISM_OPTIONS = ("sasl.mechanism", "sasl.mechanisms")
_RETRY_SECONDS = 15


def with_iam_login(options: dict[str, Any]) -> dict[str, Any]:
    """Options for librdkafka, which does not know the mechanism. Other logins pass unchanged."""
    if _MECHANISM not in map(options.get, _MECHANISM_OPTIONS):
        return options
    if not (region := options.get("aws.region")):
        raise DriftrecError(f"{_MECHANISM} needs the cluster's region as kafka.aws.region.")
    own = (*_MECHANISM_OPTIONS, "aws.region")
    others = {name: value for name, value in options.items() if name not in own}
    login = {"sasl.mechanism": "OAUTHBEARER", "oauth_cb": _Tokens(region)}
    return {"security.protocol": "SASL_SSL"} | others | login


class _Tokens:
    """Gives a client a token and its expiry, with the credentials of AWS's default chain."""

    def __init__(self, region: str) -> None:
        with needs_extra("msk"):
            from aws_msk_iam_sasl_signer import MSKAuthTokenProvider
        self._signer = MSKAuthTokenProvider
        self._region = region
        self._last, _ = self._sign()

    def __call__(self, config: str | None) -> tuple[str, float]:
        try:
            self._last, expiry = self._sign()
        except DriftrecError as error:  # the client could not be told: it calls from its own thread
            _LOG.warning("%s Trying again.", error)
            expiry = time.time() + _RETRY_SECONDS
        return self._last, expiry

    def _sign(self) -> tuple[str, float]:
        try:
            token, expiry_ms = self._signer.generate_auth_token(self._region)
        except Exception as error:  # each source of credentials has its own errors
            cause = "none were found" if isinstance(error, AttributeError) else str(error)
            raise DriftrecError(f"Cannot log in to MSK with AWS credentials: {cause}.") from None
        return token, expiry_ms / 1000
