import secrets
from contextlib import closing

import pytest

from nasq.settings import Settings
from tests.datasets.support import Store
from tests.support.s3_proxy import S3Proxy


@pytest.fixture
def folder(tmp_path):
    """A store in a folder."""
    return Store(Settings(home=tmp_path / "home"))


@pytest.fixture(params=["folder", "s3"])
def store(request, folder):
    if request.param == "folder":
        return folder
    return Store(
        Settings(home=folder.settings.home, **request.getfixturevalue("s3").settings(secrets.token_hex(4)))
    )


@pytest.fixture
def proxy(s3):
    with closing(S3Proxy(s3)) as proxy:
        proxy.handle_error = lambda *request: None  # some tests kill a client in the middle of a request
        yield proxy


@pytest.fixture
def proxied(s3, proxy, tmp_path):
    """A store in S3, behind `proxy`."""
    settings = s3.settings(secrets.token_hex(4)) | {"s3_endpoint": proxy.endpoint}
    return Store(Settings(home=tmp_path / "home", **settings))
