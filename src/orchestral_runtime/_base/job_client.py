"""The part of a runtime that `Toolbox`, `Conversation` and `resume_needs_consent` use."""

from typing import Protocol

from orchestral_core import Job, JobSpec, Spend

from .config import Config


class JobClient(Protocol):
    """The methods of `InlineRuntime` that are needed here. This layer cannot import the class itself."""

    _config: Config

    async def start_job(self, spec: JobSpec) -> Job: ...
    async def start_resume(self, job_id: str, *, budget: float | None = None) -> Job: ...
    async def wait_job(self, job_id: str) -> Job: ...
    async def poll_job(self, job_id: str) -> Job: ...
    async def spend(self, job_id: str) -> Spend: ...
