import importlib
import pickle

import pytest

import orchestral_core as core
from orchestral_core import routing
from orchestral_core._internal import to_job_error
from tests.core.builders import a_job, a_model

ERRORS = [
    core.OrchestralError("no", code="OWN", details={"a": 1}),
    core.InputError("no"),
    core.ManifestError("no"),
    core.ProviderError("no", kind="transient", http_status=429, retry_after=2),
    core.OutputError("no"),
    core.BudgetExceeded("no"),
    core.CallOutcomeUnknown("no"),
    core.JobFailed(a_job(status="error", error={"code": "OWN", "message": "OWN: no"})),
    core.JobFailed(a_job(status="cancelled")),
    core.JobPaused(a_job(status="running")),
    core.StoreError("no"),
    core.OwnershipLost("no"),
    core.MissingExtraError("no"),
    core.ModelSpecVersionUnsupportedError(a_model("a:1", specification_version="v2")),
    routing.NoModelForCapabilityError("text-to-image", [], "not-enabled"),
    routing.ModelExcludedError("a:1", capability="text-to-image"),
]


@pytest.mark.parametrize("error", ERRORS, ids=lambda error: type(error).__name__)
def test_an_error_states_its_code_once_and_crosses_processes_whole(error):
    assert str(error).startswith(f"{error.code}: ") and str(error).count(error.code) == 1
    assert to_job_error(error).code == error.code
    copy = pickle.loads(pickle.dumps(error))
    assert (type(copy), str(copy), vars(copy)) == (type(error), str(error), vars(error))


def test_every_exported_error_is_in_the_tree():
    exported = [getattr(module, name) for module in (core, routing) for name in module.__all__]
    errors = [item for item in exported if isinstance(item, type) and issubclass(item, BaseException)]
    assert {type(error) for error in ERRORS} <= set(errors)
    assert all(issubclass(error, core.OrchestralError) for error in errors)


def test_a_foreign_error_gets_the_default_code_and_a_task_group_gives_its_first():
    error = to_job_error(ExceptionGroup("many", [ExceptionGroup("inner", [KeyError()]), ValueError()]))
    assert (error.code, error.message) == ("DISPATCH_EXECUTE_FAILED", "KeyError")


def test_details_that_are_not_json_can_still_be_stored():
    cycle = []
    cycle.append(cycle)
    error = core.OrchestralError("no", details={"cycle": cycle, "bytes": b"\xff", "n": 1})
    assert core.to_json(to_job_error(error))["details"] == {"cycle": "<list>", "bytes": "<bytes>", "n": 1}


def test_an_unknown_kind_of_provider_error_is_refused():
    with pytest.raises(core.InputError, match="'retry' is not a kind"):
        core.ProviderError(kind="retry")


def test_a_missing_dependency_names_its_extra():
    with pytest.raises(ImportError, match=r"no_such_module is not installed.*\[web\]"), core.needs_extra("web"):
        importlib.import_module("no_such_module")
