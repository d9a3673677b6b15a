import io
import sys
from subprocess import CompletedProcess

import pytest

from lib.cli import main


@pytest.fixture
def cli(capsys, monkeypatch):
    """The command line inside this process, which spares each test the SDKs' import."""

    def call(*arguments, typed=""):
        monkeypatch.setattr(sys, "stdin", io.StringIO(typed))
        with pytest.raises(SystemExit) as ended:
            main([str(argument) for argument in arguments])
        return CompletedProcess(arguments, ended.value.code, *capsys.readouterr())

    return call
