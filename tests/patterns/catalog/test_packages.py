import functools
import importlib
import json
import runpy
import sys
import tomllib
import zipfile
from pathlib import Path

import pytest
from hatchling.builders.wheel import WheelBuilder

import orchestral_patterns as catalog
from orchestral_adapters.fake import fake_models
from orchestral_adapters.ffmpeg import FfmpegOps
from orchestral_core import JobSpec, ManifestError, PatternRegistry, RegistryError
from orchestral_core.memory import InMemoryAssetStore, InMemoryMediaStore
from orchestral_core.packages import PatternPackage, list_packages, load_package, read_manifest
from orchestral_runtime import InlineRuntime

ROOT = Path(__file__).parents[3]


@pytest.fixture
def site(tmp_path, monkeypatch):
    """A folder of installed distributions, whose modules are forgotten afterwards."""
    folder = tmp_path / "site"
    folder.mkdir()
    monkeypatch.syspath_prepend(folder)
    yield folder
    for module in folder.iterdir():
        sys.modules.pop(module.stem, None)


def install(site, distribution, name, source):
    (site / f"{distribution}.py").write_text(source)
    metadata = site / f"{distribution}-1.0.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {distribution}\nVersion: 1.0\n")
    (metadata / "entry_points.txt").write_text(f"[orchestral.patterns]\n{name} = {distribution}\n")
    importlib.invalidate_caches()


async def test_the_example_package_is_built_installed_found_and_run(site, tmp_path):
    (wheel,) = WheelBuilder(str(ROOT / "examples/pattern-package")).build(
        directory=str(tmp_path), versions=["standard"]
    )
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(site)

    assert PatternPackage("greetings", "greeting_patterns", "greeting-patterns", "1.0.0") in list_packages()
    assert "greeting_patterns" not in sys.modules

    models = fake_models(cost=1)
    async with InlineRuntime(models=models, patterns=catalog.atomic_patterns()) as runtime:
        ops = FfmpegOps(runtime.media, size=(128, 72))
        assert load_package(runtime.registry, "greetings", ops).registered == ["meta_greeting-card"]
        job = await runtime.submit_job(JobSpec(pattern_id="meta_greeting-card", input={"occasion": "a birthday"}))
        card = await ops.probe(job.output["assets"][0]["assetId"])
    assert job.output["cost"] == 3
    assert card.duration * 1000 == pytest.approx(models["text-to-speech"].calls[0].output["audioDurationMs"], abs=50)


@pytest.mark.parametrize(
    ("packages", "code", "named"),
    [
        ({}, "PACKAGE_NOT_FOUND", "orchestral"),
        ({"acme_one": "import acme_gone"}, "PACKAGE_IMPORT_FAILED", "acme_gone"),
        ({"acme_one": ""}, "MANIFEST_INVALID", "acme_one"),
        ({"acme_one": "raise SystemExit", "acme_two": "raise SystemExit"}, "PACKAGE_NAME_CONFLICT", "acme_two"),
    ],
)
def test_a_package_that_cannot_load_says_why(site, packages, code, named):
    for distribution, source in packages.items():
        install(site, distribution, "acme", source)
    with pytest.raises(ManifestError, match=named) as refusal:
        load_package(PatternRegistry(), "acme")
    assert refusal.value.code == code


def install_with_file(site, manifest):
    """The package `acme.patterns`. Importing it, or its parent, raises."""
    (site / "acme/patterns").mkdir(parents=True)
    for folder in ("acme", "acme/patterns"):
        (site / folder / "__init__.py").write_text("raise RuntimeError('imported')")
    (site / "acme/patterns/orchestral.json").write_text(manifest, encoding="utf-8")
    install(site, "acme_one", "acme", "")
    (site / "acme_one-1.0.dist-info/entry_points.txt").write_text("[orchestral.patterns]\nacme = acme.patterns\n")
    return {package.name: package for package in list_packages()}["acme"]


def test_a_packages_patterns_are_listed_while_importing_it_would_raise(site):
    entry = {"id": "meta_card", "kind": "meta", "export": "create", "requiredOps": ["stillToVideo"]}
    (listed,) = install_with_file(site, "\ufeff" + json.dumps({"patterns": [entry]})).patterns
    assert (listed.id, listed.required_ops) == ("meta_card", ["stillToVideo"])
    with pytest.raises(ManifestError, match=r"PACKAGE_IMPORT_FAILED.*imported"):
        load_package(PatternRegistry(), "acme")


@pytest.mark.parametrize("manifest", ["", "[]", '{"patterns": []}'])
def test_a_malformed_file_hides_no_other_package_and_is_refused_before_any_import(site, manifest):
    assert install_with_file(site, manifest).patterns is None
    with pytest.raises(ManifestError, match="MANIFEST_INVALID"):
        load_package(PatternRegistry(), "acme")


def test_each_of_our_packages_has_a_file_that_loads():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    registry, ops = PatternRegistry(), FfmpegOps(InMemoryMediaStore())
    for name in project["entry-points"]["orchestral.patterns"].values():
        registry.add_from_manifest(read_manifest(name), importlib.import_module(name), ops, missing_ops="skip")
    assert all(id in registry for id in ("meta_script2video", "meta_product-video", "agent_orchestrator"))
    assert not registry.get_entry("text-to-image").alternatives


OPS = {"still_to_video": print}


@pytest.mark.parametrize(
    ("factory", "given"),
    [
        (lambda: None, None),
        (lambda prompts=None: prompts, None),
        (lambda host: host, OPS),
        (lambda host, /, prompts=None: (host, prompts), (OPS, None)),
        (lambda prompts=None, ops=None: (prompts, ops), (None, OPS)),
        (lambda *, ops: ops, OPS),
        (lambda still_to_video: still_to_video, print),
    ],
)
def test_what_a_factory_is_given(factory, given):
    got = []

    @functools.wraps(factory)
    def create(*arguments, **named):
        got.append(factory(*arguments, **named))
        return catalog.create_text_to_image_pattern()

    entry = {"id": "text-to-image", "kind": "atomic", "export": "create", "requiredOps": ["stillToVideo"]}
    PatternRegistry().add_from_manifest({"patterns": [entry]}, {"create": create}, OPS)
    assert got == [given]


def test_naming_one_package_imports_no_other(site):
    install(site, "acme_one", "acme", "raise SystemExit")
    result = load_package(PatternRegistry(), "orchestral", FfmpegOps(InMemoryMediaStore()), missing_ops="skip")
    assert [entry.id for entry in result.skipped] == ["meta_product-ad-short", "meta_plan"]
    assert len(result.registered) == 17


def test_one_call_registers_all_nineteen_with_no_warning(caplog):
    registry = PatternRegistry()
    result = catalog.register_catalog(registry, FfmpegOps(InMemoryMediaStore()), assets=InMemoryAssetStore())
    assert result.registered == [*catalog.FIRST_PARTY_PATTERN_IDS.atomic, *catalog.FIRST_PARTY_PATTERN_IDS.meta]
    assert len(registry) == 19
    assert list(catalog.FIRST_PARTY_PATTERN_IDS.atomic) == [pattern.id for pattern in catalog.atomic_patterns()]
    assert caplog.records == []


@pytest.mark.parametrize(
    ("ops", "assets", "named"),
    [
        (
            FfmpegOps(InMemoryMediaStore()),
            None,
            "meta_product-ad-short needs recordSessionAsset.*assets=runtime.assets",
        ),
        ({"concat_videos": print}, InMemoryAssetStore(), "meta_explainer-short needs stillToVideo"),
        (None, InMemoryAssetStore(), "meta_script2video needs concatVideos"),
    ],
)
def test_missing_operations_are_named_and_nothing_is_registered(ops, assets, named):
    registry = PatternRegistry()
    with pytest.raises(ManifestError, match=named):
        catalog.register_catalog(registry, ops, assets=assets)
    assert len(registry) == 0


def test_a_factory_refuses_a_missing_operation():
    with pytest.raises(RegistryError, match="needs still_to_video"):
        catalog.create_explainer_short_meta(print, None)


def test_the_catalog_page_is_current():
    generated = runpy.run_path(str(ROOT / "scripts/catalog-page"))["page"]()
    assert (ROOT / "docs/catalog.md").read_text(encoding="utf-8") == generated, "run scripts/catalog-page"
