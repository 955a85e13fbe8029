import io
import json

import c2pa
import pytest
from PIL import Image

from orchestral_adapters.c2pa import C2paSigner
from orchestral_core import InputError, OrchestralError
from orchestral_patterns.recipes import ProductVideoOutput
from tests.adapters.certificates import new_chain
from tests.adapters.ffmpeg.media_files import Decoded, audio, saved
from tests.patterns.recipes.harness import OPS, SCRIPT, Harness

CERTIFICATE, KEY, ROOT = new_chain()
SIGNER = C2paSigner(OPS.media, certificate=CERTIFICATE, private_key=KEY)
PICTURE = Image.new("RGB", (16, 16), "orange")


def credentials(mime, data):
    with (
        c2pa.Context.from_dict({"trust": {"trust_anchors": ROOT.decode()}}) as context,
        c2pa.Reader(mime, io.BytesIO(data), context=context) as reader,
    ):
        return reader.get_validation_state(), reader.get_active_manifest(), json.loads(reader.json())["manifests"]


async def read(stored):
    return credentials(stored.mime, await OPS.media.read(stored.asset_id))


def actions(manifest):
    return next(each["data"]["actions"] for each in manifest["assertions"] if each["label"].startswith("c2pa.actions"))


@pytest.mark.parametrize(
    "data", [saved(PICTURE), saved(PICTURE, "JPEG"), audio(0.2, "mp3"), audio(0.2)], ids=["png", "jpeg", "mp3", "wav"]
)
async def test_a_signed_file_is_valid_and_says_that_ai_made_it(data):
    state, manifest, _ = await read(await SIGNER.sign((await OPS.media.put(data)).asset_id, models=["acme:draw-1"]))
    created, generated = actions(manifest)
    assert (state, created["action"], generated["softwareAgent"]["name"]) == ("Trusted", "c2pa.created", "acme:draw-1")
    assert created["digitalSourceType"].endswith("/trainedAlgorithmicMedia")


async def test_a_product_video_is_signed_with_its_models_and_pieces_and_no_prompt():
    harness = Harness(0)
    final, *parts = ProductVideoOutput.model_validate((await harness.make(drafts=1)).output).assets
    signed = await SIGNER.sign(final.asset_id, ingredients=parts)
    data, (state, manifest, _) = await OPS.media.read(signed.asset_id), await read(signed)

    assert state == "Trusted"
    assert [each["title"] for each in manifest["ingredients"]] == ["subtitles", "video", "voice", "music", "draft-1"]
    models = {each["softwareAgent"]["name"] for each in actions(manifest) if "softwareAgent" in each}
    assert models == {part.model for part in parts if part.model} and len(models) == 4
    assert not any(text in json.dumps(manifest) for text in ("Place 1", "Move 1", "Keys.", "Xylofoxx", "thumbnail"))
    film = Decoded(data)
    assert film.packets == Decoded(await harness.read()).packets and [text for *_, text in film.cues] == SCRIPT
    at = data.index(film.packets[0]) + 40
    assert credentials(signed.mime, data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :])[0] == "Invalid"


async def test_a_providers_credentials_are_carried_along():
    theirs = await SIGNER.sign((await OPS.media.put(saved(PICTURE))).asset_id, models=["acme:draw-1"])
    edited = await OPS.convert_image(theirs.asset_id, size=(8, 8))
    for signed in (await SIGNER.sign(edited.asset_id, ingredients=[theirs]), await SIGNER.sign(theirs.asset_id)):
        state, manifest, manifests = await read(signed)
        assert state == "Trusted"
        assert "acme:draw-1" in json.dumps(manifests[manifest["ingredients"][0]["active_manifest"]])


async def test_what_cannot_be_signed_is_refused_without_the_key():
    with pytest.raises(InputError, match=r"SIGNING_FAILED.*PEM") as refusal:
        C2paSigner(OPS.media, certificate=CERTIFICATE, private_key=KEY[:-60])
    assert KEY.decode().splitlines()[1] not in str(refusal.value)
    with pytest.raises(InputError, match="cannot be signed"):
        await SIGNER.sign((await OPS.media.put(b"words")).asset_id)
    with pytest.raises(OrchestralError, match="SIGNING_FAILED"):
        mismatched = C2paSigner(OPS.media, certificate=CERTIFICATE, private_key=new_chain()[1])
        await mismatched.sign((await OPS.media.put(saved(PICTURE))).asset_id)
