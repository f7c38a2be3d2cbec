"""Fixtures that all the tests share."""

import os
import shutil
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from bsha_cli.runtime.parallel import use_threads
from tests.commands import bsha

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=40, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def absent(what):
    """Skip, or in CI fail, for want of something from outside the project."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{what} is not here")


@pytest.fixture(scope="session")
def shared():
    """The folder of outside material, beside the checkout."""
    folder = Path(os.environ.get("BSHA_SHARED", Path(__file__).parents[2] / "shared"))
    return folder if folder.is_dir() else absent("../shared, with real data and peers' answers,")


@pytest.fixture(scope="session")
def data(shared):
    return shared / "data"


@pytest.fixture(scope="session")
def program():
    """Finds one of Debian's programs."""
    return lambda name: shutil.which(name) or absent(f"The program {name}")


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def _one_thread():
    """The tests themselves run side by side. Commands still choose their own threads."""
    with use_threads(1):
        yield


def simulated(factory, name, options):
    folder = factory.mktemp(name) / "study"
    bsha("simulate --shape cube --side 16 --patches 3 --patch-size 40 -o", folder, options)
    bsha("run", folder / "study.toml")
    return folder


@pytest.fixture(scope="session")
def study(tmp_path_factory):
    """A small study of unrelated people that has been run. Tests must not change it."""
    return simulated(tmp_path_factory, "unrelated", "--people 200 --snps 1500 --missing 0.01 --fwhm 1.5 --h2 0.8")


@pytest.fixture(scope="session")
def twins(tmp_path_factory):
    """Likewise, of twins."""
    options = "--design twins --mz-pairs 60 --dz-pairs 50 --siblings 20 --singletons 5 --h2 0.7 --c2 0.1"
    return simulated(tmp_path_factory, "twins", options)
