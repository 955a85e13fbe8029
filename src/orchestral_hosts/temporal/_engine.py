"""The client's side: telling Temporal that a job has work to do."""

import asyncio
import logging
import math
import time
from typing import Any

from temporalio.client import Client
from temporalio.common import WorkflowIDConflictPolicy
from temporalio.service import RPCError

from orchestral_core import InputError, OrchestralError

from ._workflow import WAKE, JobWorkflow, WorkflowInput

log = logging.getLogger("orchestral.temporal")

_WAKE_TIMEOUT = 5.0
_SHORTEST_HEARTBEAT_TIMEOUT = 3.0


def workflow_id(job_id: str) -> str:
    return f"orchestral/{job_id}"


class TemporalEngine:
    """Pass it as `InlineRuntime(engine=...)`, and that runtime's jobs are run by the workers of `queue`.

    A worker that is silent for `heartbeat_timeout` seconds loses its jobs. Other keyword arguments, such as `tls` and
    `api_key`, go to `temporalio.client.Client.connect`. The engine connects on first use.
    """

    def __init__(
        self,
        address: str = "localhost:7233",
        *,
        namespace: str = "default",
        queue: str = "orchestral",
        heartbeat_timeout: float = 30.0,
        **client_options: Any,
    ) -> None:
        if not address or any(character in address for character in "/@ "):
            raise InputError("TemporalEngine: give the address as host:port.", code="ENGINE_OPTIONS_INVALID")
        if not (namespace and queue and _SHORTEST_HEARTBEAT_TIMEOUT <= heartbeat_timeout < math.inf):
            message = "TemporalEngine: give a namespace, a queue, and a heartbeat_timeout of 3 seconds or more."
            raise InputError(message, code="ENGINE_OPTIONS_INVALID")
        self.address = address
        self.namespace = namespace
        self.queue = queue
        self.heartbeat_timeout = heartbeat_timeout
        self._client_options = client_options
        self._client: Client | None = None
        self._silent_until = -math.inf

    async def wake(self, job_id: str) -> None:
        """Have a worker drive this job. If Temporal is away that is only logged: the workers' sweep finds the job."""
        await self.try_wake(job_id)

    async def try_wake(self, job_id: str) -> bool:
        """`wake`, and tell whether Temporal took it."""
        if time.monotonic() < self._silent_until:
            return False
        try:
            async with asyncio.timeout(_WAKE_TIMEOUT):
                client = self._client = self._client or await self.connect(lazy=True)
                await client.start_workflow(
                    JobWorkflow.run,
                    WorkflowInput(job_id, self.heartbeat_timeout),
                    id=workflow_id(job_id),
                    task_queue=self.queue,
                    id_conflict_policy=WorkflowIDConflictPolicy.USE_EXISTING,
                    start_signal=WAKE,
                )
        except (RPCError, RuntimeError, TimeoutError) as error:
            if isinstance(error, TimeoutError):  # so that not every caller waits out an outage
                self._silent_until = time.monotonic() + _WAKE_TIMEOUT
            log.warning("Job %s is stored, and waits for a worker's sweep. %s", job_id, self.unavailable(error))
            return False
        return True

    async def connect(self, *, lazy: bool = False) -> Client:
        """A new Temporal client with this engine's settings."""
        return await Client.connect(self.address, namespace=self.namespace, lazy=lazy, **self._client_options)

    def unavailable(self, error: Exception) -> OrchestralError:
        """The error to show in place of the Temporal client's."""
        said = str(error).rstrip(".") or "no answer in time"
        message = f"Temporal at {self.address} cannot be used: {said}. Check the server, the address and the namespace."
        return OrchestralError(message, code="ENGINE_UNAVAILABLE")

    async def aclose(self) -> None:
        """Drop the connection. The engine connects again on its next use."""
        self._client = None  # the client has no close, and disconnects when it is freed
