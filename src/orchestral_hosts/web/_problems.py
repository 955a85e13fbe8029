"""Converts the library's errors to HTTP responses."""

import logging

from fastapi import Response

from orchestral_core import InputError, OrchestralError, StoreError

from ._bodies import Problem

_log = logging.getLogger("orchestral.web")

_STATUSES = {
    400: ["JSON_INVALID", "UPLOAD_INVALID", "REQUEST_INCOMPLETE"],
    401: ["SESSION_REQUIRED"],
    403: ["HOST_REFUSED", "ORIGIN_REFUSED", "PERMISSION_DENIED"],
    404: ["JOB_NOT_FOUND", "ASSET_NOT_FOUND", "ASK_NOT_FOUND", "BATCH_NOT_FOUND", "PATTERN_NOT_REGISTERED"],
    409: [
        "ASK_ALREADY_ANSWERED",
        "ASK_CLOSED",
        "BATCH_CHANGED",
        "IDEMPOTENCY_KEY_CROSS_PATTERN",
        "JOB_ALREADY_TERMINAL",
        "JOB_STILL_RUNNING",
    ],
    413: ["INPUT_TOO_LARGE", "MEDIA_TOO_LARGE"],
    415: ["CONTENT_TYPE_UNSUPPORTED"],
    416: ["RANGE_NOT_SATISFIABLE"],
    503: ["RUNTIME_CLOSED"],
}
_STATUS_OF_CODE = {code: status for status, codes in _STATUSES.items() for code in codes}


def problem_response(error: OrchestralError, headers: dict[str, str] | None = None) -> Response:
    otherwise = 422 if isinstance(error, InputError) else 503 if isinstance(error, StoreError) else 500
    status = _STATUS_OF_CODE.get(error.code, otherwise)
    problem = Problem(code=error.code, message=error.message, details=error.details)
    if status >= 500 and error.code not in _STATUS_OF_CODE:
        # Log the real message instead of returning it, because it may name the server's files and hosts.
        _log.error("a request failed", exc_info=error)
        problem = Problem(
            code=error.code, message=f"{error.code}: the request failed. See the server's log for details."
        )
    return Response(problem.model_dump_json(fallback=str), status, headers, media_type="application/json")
