import pytest

from orchestral_adapters.ffmpeg import FfmpegOps
from orchestral_core.memory import InMemoryMediaStore
from tests.adapters.ffmpeg.media_files import Decoded


@pytest.fixture(params=[pytest.param(None, id="pip"), pytest.param("ffmpeg", id="system", marks=pytest.mark.services)])
def program(request):
    return request.param


@pytest.fixture
def media():
    return InMemoryMediaStore()


@pytest.fixture
def ops(media, program):
    return FfmpegOps(media, ffmpeg=program, size=(96, 54))


@pytest.fixture
def put(media):
    async def put(data):
        return (await media.put(data)).asset_id

    return put


@pytest.fixture
def watch(media):
    async def watch(operation):
        return Decoded(await media.read((await operation).asset_id))

    return watch


@pytest.fixture
def render(ops, watch):
    async def render(*clips, **fields):
        return await watch(ops.render({"clips": clips, "loudness": None, **fields}))

    return render


@pytest.fixture
def no_system_fonts(tmp_path, monkeypatch):
    (settings := tmp_path / "fonts.conf").write_text(f"<fontconfig><cachedir>{tmp_path}</cachedir></fontconfig>")
    monkeypatch.setenv("FONTCONFIG_FILE", str(settings))
