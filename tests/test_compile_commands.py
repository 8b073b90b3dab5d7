"""Reading compilation databases."""

import json

import pytest

from unstick import UsageError
from unstick.trials import compile_commands


@pytest.fixture
def rows(project):
    build = str(project / "build")
    return [
        {"directory": build, "file": "../my kernel.cu", "command": 'nvcc -DN=\\"4\\" -c "../my kernel.cu"'},
        {"directory": ".", "file": "../b.cpp", "arguments": ["ccache", "nvcc", "-x", "cu", "-c", "../b.cpp"]},
        {"directory": build, "file": "../host.cpp", "command": "g++ -c ../host.cpp"},
        {"directory": build, "file": "b.o", "command": ""},
    ]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_only_gpu_compiles_are_read(project, rows, encoding):
    (project / "build").mkdir()
    (project / "build/compile_commands.json").write_text(json.dumps(rows, indent=1), encoding, newline="\r\n")
    first, second = compile_commands.read("build")
    assert first.argv == ("nvcc", '-DN="4"', "-c", "../my kernel.cu")
    assert first.directory == second.directory == str(project / "build")
    (database,) = compile_commands.nearby("b.cpp")
    assert compile_commands.for_source(database, "b.cpp") == [second]
    assert compile_commands.for_source(database, "other.cu") == []


@pytest.mark.parametrize(
    "text", ["", "{}", '[{"file": "a.cu"}]', '[{"directory": ".", "file": "a.cu", "command": "nvcc \'a"}]']
)
def test_a_damaged_database_is_named(project, text):
    (project / "compile_commands.json").write_text(text)
    with pytest.raises(UsageError, match=r"compile_commands\.json is not a compilation database"):
        compile_commands.read(project)
