from tests.conformance.compare import each_case
from tests.conformance.scenario import check_scenario


@each_case("runtime-meta")
async def test_vector(given, expect):
    await check_scenario(given, expect)
