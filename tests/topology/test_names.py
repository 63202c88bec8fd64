import pytest

from inturn import App, Client, SyncClient


@pytest.mark.parametrize("make", [App, Client, SyncClient])
@pytest.mark.parametrize("url", ["amqp://user:hunter2@broker/", "user:hunter2@broker"])
def test_a_url_in_place_of_the_apps_name_is_not_repeated(make, url):
    with pytest.raises(ValueError, match="looks like a URL") as refusal:
        make(url)
    assert "hunter2" not in str(refusal.value)
