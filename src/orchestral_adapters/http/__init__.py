"""Building blocks for HTTP adapters: paid requests, error classification, queues and guarded downloads."""

from orchestral_core._internal import Reason

from ._addresses import Resolver
from ._bodies import from_base64
from ._call import Call, InputFile
from ._faults import Fault, json_of
from ._provider import Options, Provider, api_key_from
from ._queue import RemoteJob, run_queued
from ._tool_client import tool_client

__all__ = [
    "Call",
    "Fault",
    "InputFile",
    "Options",
    "Provider",
    "Reason",
    "RemoteJob",
    "Resolver",
    "api_key_from",
    "from_base64",
    "json_of",
    "run_queued",
    "tool_client",
]
