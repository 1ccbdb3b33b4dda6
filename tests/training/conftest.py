import pytest


@pytest.fixture(autouse=True)
def own_cache(request, tmp_path_factory, monkeypatch):
    """What is built for tiny models stays out of the user's cache."""
    if not request.node.get_closest_marker("model"):
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.getbasetemp() / "cache"))
