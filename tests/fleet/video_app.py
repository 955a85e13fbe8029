"""The product video as it ships, on fake models and real ffmpeg."""

import json
import os

from orchestral_adapters.ffmpeg import FfmpegOps
from orchestral_patterns.recipes import register_product_video
from tests.fleet.user_app import connect
from tests.patterns.recipes.harness import POLICY, brief_models


def runtime():
    runtime = connect(json.loads(os.environ["FLEET"]), models=brief_models(), policy=POLICY)
    register_product_video(runtime.registry, FfmpegOps(runtime.media))
    return runtime
