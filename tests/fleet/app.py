"""What `--app` names in the tests."""

import json
import os

from orchestral_core.memory import InMemoryMediaStore
from orchestral_hosts.temporal import TemporalEngine
from orchestral_runtime import InlineRuntime
from tests.fleet import user_app

settings = json.loads(os.environ["FLEET"])
runtime = user_app.build(settings)
bare = user_app.connect(settings)
in_memory = InlineRuntime(store=bare.store, media=InMemoryMediaStore(), engine=TemporalEngine(settings["temporal"]))
no_engine = InlineRuntime(store=bare.store, media=bare.media)
