import pytest


@pytest.fixture(params=[True, False], ids=["packed", "padded"])
def share(request):
    """Runs a test on both paths."""
    return request.param
