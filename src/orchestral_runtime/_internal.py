"""The private code that `orchestral_hosts` shares. It is not part of the public API."""

from orchestral_core import JobSpec
from orchestral_core.record import Row

from ._base.auto_resume import resume_needs_consent as resume_needs_consent
from ._base.provenance import provenance_of
from ._base.requests import ResumeInfo, read_spec
from ._runtime import InlineRuntime


def stored_request(runtime: InlineRuntime, row: Row) -> tuple[JobSpec, ResumeInfo]:
    """Return a row's spec, without its input, and its links to earlier jobs."""
    return read_spec(runtime._config, row)


def fakes_of(row: Row) -> dict[str, str]:
    """Return the fake models that contributed to a row's result, each with its capability."""
    made_with = provenance_of(row).items()
    return {name.removeprefix("fake:"): capability for name, capability in made_with if name.startswith("fake:")}
