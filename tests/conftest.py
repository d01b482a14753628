import pytest
from hypothesis import HealthCheck, settings

from geoseg.inference.runtimes.cpu import CpuRuntime
from tests import helpers

settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=40, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, tmp_path_factory, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GEOSEG_CACHE", str(tmp_path_factory.getbasetemp() / "cache"))


@pytest.fixture(scope="session")
def colour_model(tmp_path_factory):
    """Gives each pixel the class whose paint is nearest, so the right answer is known exactly."""
    return helpers.write_colour_model(tmp_path_factory.mktemp("models") / "colours.onnx")


@pytest.fixture(scope="session")
def context_model(tmp_path_factory):
    """Like `colour_model`, but windows disagree where they overlap, as a real network's do."""
    return helpers.write_colour_model(tmp_path_factory.mktemp("models") / "context.onnx", context=True)


@pytest.fixture
def windows_run(monkeypatch):
    seen, original = [], CpuRuntime.run

    def run(self, windows):
        seen.extend(windows)
        return original(self, windows)

    monkeypatch.setattr(CpuRuntime, "run", run)
    return seen


@pytest.fixture
def shared():
    if not helpers.SHARED.is_dir():
        pytest.skip("needs the real data in ../shared")
    return helpers.SHARED
