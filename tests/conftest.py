import gc
import os
import sys
from pathlib import Path

import pytest
from support.model_server import model_server  # noqa: F401
from support.project import Project


def pytest_collection_finish():
    # With five frameworks loaded, full collections took a sixth of the workers' time.
    gc.freeze()
    gc.set_threshold(20_000, 20, 20)


@pytest.fixture(autouse=True)
def no_outside_services(monkeypatch):
    for name in list(os.environ):
        if name.startswith(("OPENAI_", "ANTHROPIC_", "GROQ_", "PYTEST_XDIST_")):
            monkeypatch.delenv(name)
    for name in ("EVALPYRAMID_STORE", "GITHUB_STEP_SUMMARY", "CI", "FORCE_COLOR"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("OPENAI_AGENTS_DISABLE_TRACING", "1")
    monkeypatch.setenv("LANGSMITH_TRACING", "false")
    monkeypatch.setenv("COLUMNS", "120")


@pytest.fixture
def kept_modules():
    """pytester forgets what a test imported, but numpy cannot be imported twice."""
    kept = {}
    yield kept
    sys.modules.update(kept)


@pytest.fixture
def project(kept_modules, pytester, monkeypatch):
    """An empty user project, with pytest and the command ready to run in it."""
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    before = set(sys.modules)
    yield Project(pytester)
    for name in sys.modules.keys() - before:
        module = sys.modules[name]
        if not str(getattr(module, "__dict__", {}).get("__file__")).startswith(str(pytester.path)):
            kept_modules[name] = module


@pytest.fixture(scope="session")
def public_data():
    folder = os.environ.get("EVALPYRAMID_TEST_DATA")
    if not folder:
        pytest.skip("set EVALPYRAMID_TEST_DATA to the folder of public data with known answers")
    return Path(folder)


@pytest.fixture(scope="session")
def real_model():
    """The base URL and name of a real OpenAI-compatible model."""
    url = os.environ.get("EVALPYRAMID_TEST_MODEL_URL")
    if not url:
        pytest.skip("set EVALPYRAMID_TEST_MODEL_URL to run against a real model")
    return url, os.environ.get("EVALPYRAMID_TEST_MODEL", "granite-4.0-350m")


@pytest.fixture
def as_in_a_script(monkeypatch):
    """`ep.run` in this test behaves as it does outside pytest, and stores no run of its own."""
    from evalpyramid import _plugin

    monkeypatch.setattr(_plugin, "testing", [])
