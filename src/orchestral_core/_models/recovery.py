"""The ways in which an adapter can recover a call whose reply was lost."""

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
    """The provider bills one request for each `ctx.call_token`, so a lost call is made again under its token.

    `within` is the seconds for which the provider remembers a token. An older call stays uncertain.
    """

    within: float

    def __post_init__(self) -> None:
        if not is_amount(self.within):
            raise InputError("Resend takes the seconds for which the provider remembers a key, as in Resend(86_400).")


@dataclass(frozen=True)
class LookUp:
    """`find(input, ctx)` asks the provider for the job with `ctx.call_token`, and returns its checkpoint or `None`."""

    find: Callable[[Any, "DispatchContext"], MaybeAwaitable[Mapping[str, Any] | None]]


@dataclass(frozen=True)
class Search:
    """`find(input, ctx)` returns a checkpoint, with an `id`, for every job since `ctx.sent_at` that equals the order.

    It returns `None` if there is nothing to search for. The runtime adopts a match only if it can be no other call's.
    """

    find: Callable[[Any, "DispatchContext"], MaybeAwaitable[Sequence[Mapping[str, Any]] | None]]


Recovery: TypeAlias = Resend | LookUp | Search


def token_of_call(call_id: str) -> str:
    """A call's token is derived from its id, unless the id ends with the token of an earlier try."""
    if carried := _CARRIED_TOKEN.search(call_id):
        return carried[1]
    return str(uuid.UUID(bytes=hashlib.sha256(call_id.encode()).digest()[:16], version=4))


def first_job_of_call(call_id: str) -> str:
    """The job that made a call. Another may have taken it over since."""
    return call_id.rsplit(".", 2)[0]


def request_id_in(checkpoint: Mapping[str, Any]) -> str | None:
    return next((str(checkpoint[key]) for key in _REQUEST_ID_KEYS if key in checkpoint), None)
