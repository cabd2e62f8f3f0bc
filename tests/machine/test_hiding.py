import subprocess

import pytest

from lazarus.machine.sandbox import hiding


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("tracked", "git tracks it"),
        (".env", "does not ignore"),
        ("sub/.env", "no such path"),
        ("ignored", ""),
    ],
)
def test_a_hidden_path_that_git_sees_or_that_is_missing_gets_a_warning(project, path, expected):
    making = "mkdir tracked; touch tracked/key .env ignored; echo ignored > .gitignore; git add tracked"
    subprocess.run(making, shell=True, check=True)
    warnings = list(hiding.warnings([str(project / path)], project))
    assert [expected in warning for warning in warnings] == ([True] if expected else [])
