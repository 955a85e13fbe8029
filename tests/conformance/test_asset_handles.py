from pydantic.alias_generators import to_snake

from orchestral_core import (
    InputError,
    build_asset_index,
    from_asset_uri,
    is_asset_uri,
    project_assets_for_model,
    project_tool_output_for_model,
    resolve_asset_references,
    set_asset_uri_scheme,
    to_asset_uri,
    to_json,
)
from orchestral_core.memory import InMemoryAssetStore
from tests.conformance.compare import assert_matches, each_case


def failure(error):
    return {"error": {"code": error.code, "details": error.details}}


async def index(given):
    try:
        built = build_asset_index(given["events"])
    except InputError as error:
        return failure(error)
    projected = to_json(project_assets_for_model(built.all()))
    return {
        "entries": built.all(),
        "projected": projected,
        "projectedKeys": [sorted(item) for item in projected],
        "queries": [[entry.handle for entry in built.query(**query)] for query in given.get("queries", [])],
    }


async def resolve(given):
    built = build_asset_index(given["events"])
    return {"results": [resolve_asset_references(input, given["needs"], built) for input in given["inputs"]]}


async def uri(given):
    refused = False
    try:
        set_asset_uri_scheme(given.get("scheme", "asset://"))
    except InputError:
        refused = True
    try:
        return {
            "refused": refused,
            "uris": [to_asset_uri(handle) for handle in given.get("handles", [])],
            "isUri": [is_asset_uri(ref) for ref in given.get("refs", [])],
            "decoded": [from_asset_uri(ref) for ref in given.get("refs", [])],
        }
    finally:
        set_asset_uri_scheme("asset://")


async def project_output(given):
    output = project_tool_output_for_model(given.get("output"))
    if not isinstance(output, dict):
        return {"output": output}
    assets = output["assets"] if isinstance(output.get("assets"), list) else []
    return {
        "output": output,
        "keys": sorted(output),
        "assetKeys": [sorted(asset) for asset in assets],
        "fromKeys": [sorted(source) for asset in assets for source in asset.get("from", [])],
    }


async def store(given):
    assets, steps = InMemoryAssetStore(), []
    for op in given["ops"]:
        try:
            if op["op"] == "record":
                steps.append({"result": await assets.record(op["context"], op["asset"])})
            else:
                filter = {to_snake(key): value for key, value in (op.get("filter") or {}).items()}
                steps.append({"result": await assets.list_context(op["context"], **filter)})
        except InputError as error:
            steps.append(failure(error))
    return {"steps": steps}


CHECKS = {"index": index, "resolve": resolve, "uri": uri, "projectOutput": project_output, "store": store}


@each_case("asset-handles")
async def test_asset_handles(given, expect):
    assert_matches(await CHECKS[given["op"]](given), expect)
