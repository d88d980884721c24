"""Convert the errors of obstore, the S3 client library, to nasq's own exceptions.

The exception's type says whether the failure is temporary, and its message says what to do.
"""

import re
from typing import Literal

from nasq._util.certificates import untrusted_certificate
from nasq.artifacts.base import MissingError
from nasq.errors import InputError, NasqError, UnreachableError

Operation = Literal["list", "read", "write", "delete"]

_PERMISSIONS = {
    "list": "s3:ListBucket",
    "read": "s3:GetObject, and s3:ListBucket, without which a missing file is denied too",
    "write": "s3:PutObject",
    "delete": "s3:DeleteObject",
}
_NEW_TOKEN = "; give this process a new AWS_SESSION_TOKEN"
_TEMPORARY_CODES = {
    "ConditionalRequestConflict": "",
    "ExpiredToken": _NEW_TOKEN,
    "IncompleteBody": "",
    "NoSuchUpload": "",  # the parts of a long upload were cleaned up; the next upload starts afresh
    "OperationAborted": "",
    "RequestTimeout": "",
    "RequestTimeTooSkewed": "; check this machine's clock",
    "TokenRefreshRequired": _NEW_TOKEN,
}
"""Codes that come with a 4xx status although the same request can succeed later, each with its advice."""
_UNSUPPORTED_STATUSES = (501, 505)


def translate(error: str, operation: Operation, where: str, was_reached: bool = False) -> NasqError:
    """Return the error to raise for the text of an obstore error. `where` names the bucket.

    An `UnreachableError` is temporary: callers wait and try again. A `MissingError` is about one object.
    """
    if re.match(r"Generic Config error|Generic S3 error: Invalid encryption", error):
        cause = error.partition(": ")[2].partition("\n")[0]
        return InputError(f"cannot use {where}: an AWS_* environment variable has a bad value: {cause}")
    refused = re.search(r"InvalidCertificate\((.*)", error, re.DOTALL)
    if refused:
        return untrusted_certificate(where, _innermost(refused[1]), was_trusted=was_reached)
    if re.search("HTTP request (was sent )?to (an )?HTTPS", error):
        return NasqError(
            f"{where} speaks only TLS, so NASQ_S3_ENDPOINT must start with https://; "
            "if the fleet is from `make up`, copy its .env again"
        )
    if "InvalidContentType" in error:  # what rustls makes of an answer in plain HTTP
        return NasqError(
            f"{where} does not speak TLS, so NASQ_S3_ENDPOINT must start with http://; "
            "if the fleet is from `make up`, run that again"
        )
    found = re.search(r"status code: (\d+)([^:\n]*)", error)
    if not found:
        if "redirect" in error.lower():
            return NasqError(f"{where} answered with a redirect; check NASQ_S3_ENDPOINT and AWS_REGION")
        causes = re.findall(r'message: "([^"]+)"|(TimedOut)', error)
        if not causes:
            return UnreachableError(f"cannot reach {where}")
        return UnreachableError(f"cannot reach {where}: {''.join(causes[-1])}")
    named = re.search(r"<Code>(\w+)", error)
    code = named[1] if named else found[1] + found[2]
    return _from_response(int(found[1]), code, operation, where)


def _innermost(reason: str) -> str:
    """Return the reason that rustls has for refusing a certificate, without the names that only wrap it."""
    return re.split(r"[,(){]", re.sub(r"Other\w*\(", "", reason))[0].strip()


def _from_response(status: int, code: str, operation: Operation, where: str) -> NasqError:
    """Return the error for an HTTP status and an S3 error code."""
    answered = f"{where} answered {code}"
    if code in _TEMPORARY_CODES or status in (408, 429):
        return UnreachableError(answered + _TEMPORARY_CODES.get(code, ""))
    if status in _UNSUPPORTED_STATUSES:
        return NasqError(f"{answered}: this server does not support the request to {operation}")
    if status >= 500:
        return UnreachableError(f"{answered}, as it does when it is starting or its disk is full")
    if code == "NoSuchBucket":
        return NasqError(f"{answered}; create the bucket, or check NASQ_ARTIFACTS")
    if status == 404 and operation in ("read", "delete"):
        return MissingError(answered)
    if code == "AccessDenied":
        return NasqError(f"{where} does not let these keys {operation}; grant {_PERMISSIONS[operation]}")
    if status in (401, 403):
        return NasqError(
            f"{where} refused the keys ({code}); check NASQ_S3_ACCESS_KEY and NASQ_S3_SECRET_KEY"
        )
    return NasqError(f"{answered}; check NASQ_S3_ENDPOINT and AWS_REGION")
