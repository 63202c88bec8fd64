import pytest

from tests.failures.rig import rigged


@pytest.fixture
async def rig(request, broker, app_name, tmp_path):
    """On the shared broker, with 2 partitions or those of `@pytest.mark.partitions(n)`."""
    marker = request.node.get_closest_marker("partitions")
    async with rigged(broker.url, tmp_path, name=app_name, partitions=marker.args[0] if marker else 2) as ready:
        yield ready
