from orchestral_adapters.postgres import PostgresJobStore
from orchestral_runtime import DirectoryMediaStore
from tests.runtime.agents.test_memory import check_facts_belong_to_one_session


async def test_facts_in_postgresql_belong_to_one_session(conninfo, tmp_path):
    await check_facts_belong_to_one_session(PostgresJobStore(conninfo), media=DirectoryMediaStore(tmp_path))
