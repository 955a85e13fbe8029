"""Strategies for recovering a call whose reply was lost."""

import hashlib
import re
import uuid
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias

from .._base.callbacks import MaybeAwaitable
from .._base.errors import InputError
from .._jobs.policy import is_amount

if TYPE_CHECKING:
    from .context import DispatchContext

_CARRIED_TOKEN = re.compile(r"~([0-9a-f-]{36})$")
_REQUEST_ID_KEYS = ("request_id", "requestId", "id")


@dataclass(frozen=True)
class Resend:
    """Recovers a lost call by sending it again with the same `ctx.call_token`.

    Use it only if the provider accepts the token as an idempotency key, and so bills it once.
    """

    within: float
    """How many seconds the provider remembers a token. A call older than this remains uncertain."""

    def __post_init__(self) -> None:
        if not is_amount(self.within):
            raise InputError(
                "Resend needs the number of seconds that the provider remembers a key, as in Resend(86_400)."
            )


@dataclass(frozen=True)
class LookUp:
    """Recovers a lost call by asking the provider for the job whose id is `ctx.call_token`."""

    find: Callable[[Any, "DispatchContext"], MaybeAwaitable[Mapping[str, Any] | None]]
    """`find(input, ctx)` returns a checkpoint for that job, or `None` if the provider does not have it."""


@dataclass(frozen=True)
class Search:
    """Recovers a lost call by searching the provider's recent jobs for one that matches the request.

    The runtime adopts a match only if it cannot belong to any other call.
    """

    find: Callable[[Any, "DispatchContext"], MaybeAwaitable[Sequence[Mapping[str, Any]] | None]]
    """`find(input, ctx)` returns a checkpoint, with an `id`, for each matching job created since `ctx.sent_at`.

    It returns `None` if there is nothing to search for.
    """


Recovery: TypeAlias = Resend | LookUp | Search


def token_of_call(call_id: str) -> str:
    """Return a call's token. It is derived from the id, unless the id ends with the token of an earlier attempt."""
    if carried := _CARRIED_TOKEN.search(call_id):
        return carried[1]
    return str(uuid.UUID(bytes=hashlib.sha256(call_id.encode()).digest()[:16], version=4))


def first_job_of_call(call_id: str) -> str:
    """Return the id of the job that first made a call. Another job may have taken it over since."""
    return call_id.rsplit(".", 2)[0]


def request_id_in(checkpoint: Mapping[str, Any]) -> str | None:
    return next((str(checkpoint[key]) for key in _REQUEST_ID_KEYS if key in checkpoint), None)
