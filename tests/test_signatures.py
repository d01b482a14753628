import inspect

import pytest

import geoseg


@pytest.mark.parametrize(
    ("function", "returned"),
    [(geoseg.load_network, "torch.nn.Module"), (geoseg.Report.read_buildings, "GeoDataFrame")],
)
def test_a_signature_can_name_a_type_that_is_not_imported(function, returned):
    assert inspect.signature(function).return_annotation == returned
