import os
import shlex
import shutil
import subprocess

import pytest
import toolchains

import tracefuse
from tracefuse import Type, _command


@pytest.fixture
def shell(tmp_path):
    return lambda command: toolchains.shell(command, tmp_path)


@pytest.fixture
def compile_model(tmp_path, shell):
    """Traces a function for the types, saves it as model.pb, and compiles that."""

    def run(function, types, flags):
        types = [each if isinstance(each, Type) else Type(each) for each in types]
        tracefuse.function(function).trace(*types).save(tmp_path / "model.pb")
        shell(f"{shlex.quote(_command.PROGRAM)} compile model.pb -o . {flags}")

    return run


@pytest.fixture(scope="session")
def wine(tmp_path_factory):
    """A Windows of the tests' own. It takes 700 MB, and its server would outlive them."""
    prefix = tmp_path_factory.mktemp("wine")
    os.environ["WINEPREFIX"] = str(prefix)
    toolchains.shell("wineserver --persistent=300 && wine wineboot --init", prefix)
    yield
    subprocess.run(["wineserver", "--kill"], timeout=60)
    shutil.rmtree(prefix, ignore_errors=True)
