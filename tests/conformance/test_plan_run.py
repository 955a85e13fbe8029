from orchestral_core import JobSpec
from orchestral_runtime import InlineRuntime
from tests.conformance.compare import assert_matches, each_case
from tests.conformance.fixtures import MockModel, fixture_registry


@each_case("plan-run")
async def test_plan_run(given, expect):
    model = MockModel(given)
    runs = []
    async with InlineRuntime(registry=fixture_registry(given.get("patterns", ())), router=model.router) as runtime:
        model.runtime = runtime
        for run in given["runs"]:
            job = await runtime.submit_job(JobSpec.model_validate({"sessionId": "s", **run}))
            runs.append({"status": job.status, "output": job.output, "error": job.error, "calls": model.take_calls()})
    assert_matches({"runs": runs}, expect)
