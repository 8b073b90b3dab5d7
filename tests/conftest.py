import os
import signal

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
# A shell starts a background job with Ctrl-C ignored, and the tests' children would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def own_storage(tmp_path_factory, monkeypatch):
    """Each test starts with an empty cache, and meets no other test's processes."""
    root = tmp_path_factory.mktemp("storage")
    for name in [name for name in os.environ if name.startswith(("UNSTICK_MAX", "UNSTICK_TOOLKIT", "NVCC_"))]:
        monkeypatch.delenv(name)
    for variable in ("UNSTICK_CACHE", "UNSTICK_STATE", "UNSTICK_RUNTIME", "TMPDIR"):
        (root / variable).mkdir()
        monkeypatch.setenv(variable, str(root / variable))
    return root


@pytest.fixture
def project(tmp_path, monkeypatch):
    """An empty folder to work in."""
    monkeypatch.chdir(tmp_path)
    return tmp_path
