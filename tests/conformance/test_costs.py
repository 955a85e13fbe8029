from orchestral_core import DispatchEnvelope, MetaEnvelope, produced_asset_shape, sum_costs, validate
from tests.conformance.compare import assert_matches, each_case

SHAPES = {"dispatch": DispatchEnvelope, "meta": MetaEnvelope, "asset": produced_asset_shape("image")}


def is_valid(shape, value):
    try:
        validate(SHAPES[shape], value)
    except ValueError:
        return False
    return True


@each_case("costs")
def test_costs(given, expect):
    if given["op"] == "sum":
        assert_matches({"total": sum_costs(given["costs"])}, expect)
    else:
        assert_matches({"valid": is_valid(given["shape"], given["value"])}, expect)
