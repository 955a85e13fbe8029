import json
from collections import Counter

from tests.fleet.cluster import ORCHESTRAL
from tests.patterns.recipes.harness import INPUT, PHOTO, SCRIPT
from tests.patterns.recipes.video import assert_plays, watch

APP = "tests.fleet.video_app:runtime"


async def test_one_worker_parks_it_and_another_finishes_it_with_the_command_line_as_client(
    cluster, s3, bucket, tmp_path
):
    async def orchestral(*words, status):
        result = await cluster.run(*ORCHESTRAL, *words, f"--app={APP}", "--json", "-o", str(tmp_path / "out"))
        assert result.returncode == status, result.stderr
        return json.loads(result.stdout)

    (first,) = await cluster.start_workers(app=APP)
    parked = await orchestral("run", "meta_product-video", f"photo={PHOTO}", "--input", json.dumps(INPUT), status=3)
    assert await first.stop() == 0

    await cluster.start_workers(app=APP)
    done = await orchestral("answer", parked["id"], "2", status=0)
    assert (done["id"], done["output"]["picked"]) == (parked["id"], "draft-2")
    calls = Counter((entry["patternId"], entry["status"]) for entry in done["spend"]["entries"])
    assert (calls["image-to-image", "billed"], calls["image-to-video", "billed"]) == (3, 1)

    with s3.client() as client:
        key = f"orchestral/v1/{done['output']['assets'][0]['assetId']}"
        video = watch(client.get_object(Bucket=bucket, Key=key)["Body"].read())
    assert_plays(video)
    assert video.script == SCRIPT
