from tests.fleet.conftest import conninfo, postgres, running  # noqa: F401
