"""The client side, which notifies Temporal that a job has work to do."""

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
    """Runs a runtime's jobs on a fleet of workers, through Temporal.

    ```python
    runtime = InlineRuntime(store=store, media=media, engine=TemporalEngine("temporal.internal:7233"))
    ```

    The engine connects on first use. Start the workers with `orchestral worker` or `run_worker`.

    Args:
        address: The Temporal server, as `host:port`.
        namespace: The Temporal namespace.
        queue: The task queue. Use one for each set of workers that have the same patterns, models and stores.
        heartbeat_timeout: How many seconds a worker can be silent before its jobs move to another. A killed worker's
            jobs move sooner, as soon as the job store has lost contact with it too.
        **client_options: Passed to `temporalio.client.Client.connect`, such as `tls` and `api_key`.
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
            raise InputError("TemporalEngine's address must be host:port.", code="ENGINE_OPTIONS_INVALID")
        if not (namespace and queue and _SHORTEST_HEARTBEAT_TIMEOUT <= heartbeat_timeout < math.inf):
            message = "TemporalEngine needs a namespace, a queue, and a heartbeat_timeout of at least 3 seconds."
            raise InputError(message, code="ENGINE_OPTIONS_INVALID")
        self.address = address
        self.namespace = namespace
        self.queue = queue
        self.heartbeat_timeout = heartbeat_timeout
        self._client_options = client_options
        self._client: Client | None = None
        self._silent_until = -math.inf

    async def wake(self, job_id: str) -> None:
        """Ask a worker to run this job. If Temporal is unreachable, log a warning; the workers' sweep finds the job."""
        await self.try_wake(job_id)

    async def try_wake(self, job_id: str) -> bool:
        """Like `wake`, but return whether Temporal accepted the request."""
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
        """Return a new Temporal client with this engine's settings."""
        return await Client.connect(self.address, namespace=self.namespace, lazy=lazy, **self._client_options)

    def unavailable(self, error: Exception) -> OrchestralError:
        """Translate an error of the Temporal client into one of ours."""
        said = str(error).rstrip(".") or "no answer in time"
        message = f"Temporal at {self.address} cannot be used: {said}. Check the server, the address and the namespace."
        return OrchestralError(message, code="ENGINE_UNAVAILABLE")

    async def aclose(self) -> None:
        """Drop the connection. The engine connects again on its next use."""
        self._client = None  # the client has no close, and disconnects when it is freed
