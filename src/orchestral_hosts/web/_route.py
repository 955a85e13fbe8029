"""The behavior that all routes share: an origin check, a limit on the JSON body, and errors as JSON with a code.

It is a route class, because a router cannot add exception handlers or middleware to the app that includes it.
"""

from collections.abc import AsyncIterator, Callable, Coroutine
from typing import Any, ClassVar

from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.routing import APIRoute
from pydantic_core import from_json
from starlette.requests import ClientDisconnect

from orchestral_core import InputError, OrchestralError
from orchestral_core._internal import Issue, describe_issues

from ._origins import is_cross_origin
from ._problems import problem_response


class Route(APIRoute):
    """A route that rejects changes from untrusted origins, and JSON over `body_limit`, before any dependency runs.

    The library's errors become `Problem` responses.
    """

    body_limit: ClassVar[int]
    trusted_origins: ClassVar[frozenset[str]]

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def guarded(request: Request) -> Response:
            try:
                self._check_origin(request)
                response = await handle(await _read_json(request, self.body_limit) if self.body_field else request)
            except RequestValidationError as error:
                response = problem_response(_invalid(error))
            except ClientDisconnect:
                response = problem_response(
                    InputError("the body was cut off. Send it again.", code="REQUEST_INCOMPLETE")
                )
            except OrchestralError as error:
                response = problem_response(error)
            response.headers.setdefault("Cache-Control", "no-store")
            response.headers["X-Content-Type-Options"] = "nosniff"
            return response

        return guarded

    def _check_origin(self, request: Request) -> None:
        is_trusted = request.headers.get("origin", "").lower() in self.trusted_origins
        if request.method not in ("GET", "HEAD") and is_cross_origin(request.headers) and not is_trusted:
            message = "this request comes from another site. If that site is yours, add it to create_router's origins."
            raise OrchestralError(message, code="ORIGIN_REFUSED")


async def bounded_body(request: Request, limit: int, too_large: InputError) -> AsyncIterator[bytes]:
    """Yield the body in chunks. If its declared length is over the limit, raise without reading it."""
    declared, size = request.headers.get("content-length", ""), 0
    if declared.isdecimal() and float(declared) > limit:
        raise too_large
    async for chunk in request.stream():
        if (size := size + len(chunk)) > limit:
            raise too_large
        yield chunk


class _ReadRequest(Request):
    def __init__(self, request: Request, body: bytes, value: Any) -> None:
        super().__init__(request.scope, request.receive)
        self._read, self._value = body, value

    async def body(self) -> bytes:
        return self._read

    async def json(self) -> Any:
        return self._value


async def _read_json(request: Request, limit: int) -> Request:
    message = f"the body is over {limit:,} bytes. Upload media to /assets, not inside JSON."
    too_large = InputError(message, code="INPUT_TOO_LARGE", details={"maxBytes": limit})
    body = b"".join([chunk async for chunk in bounded_body(request, limit, too_large)])
    # Another site's form can post other content types without a preflight request.
    if body and request.headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
        raise InputError("send the body with Content-Type: application/json.", code="CONTENT_TYPE_UNSUPPORTED")
    try:
        value = from_json(body.decode("utf-8-sig"), allow_inf_nan=False) if body else None
    except ValueError as error:
        raise InputError(f"the body cannot be read as JSON ({error}).", code="JSON_INVALID") from None
    return _ReadRequest(request, body, value)


def _invalid(error: RequestValidationError) -> InputError:
    issues = [Issue(path=list(found["loc"][1:]), message=found["msg"]) for found in error.errors()[:100]]
    return InputError(f"the request is invalid ({describe_issues(issues)}).", details={"issues": issues})
