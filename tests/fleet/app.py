"""What `--app` names in the tests."""

import json
import os

from orchestral_hosts.temporal import TemporalEngine
from orchestral_runtime import InlineRuntime
from tests.fleet import studio

settings = json.loads(os.environ["FLEET"])
runtime = studio.build(settings)
bare = studio.connect(settings)
in_memory = InlineRuntime(store=bare.store, engine=TemporalEngine(settings["temporal"]))
no_engine = InlineRuntime(store=bare.store, media=bare.media)
