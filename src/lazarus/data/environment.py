"""The environment variables of the programs that Lazarus starts: cells, checks and MCP servers."""

import os
import sys

from lazarus.data.settings import Settings

PIP = (sys.executable, "-I", "-m", "pip", "--no-input", "--disable-pip-version-check")
"""The one installer. It is a dependency of Lazarus, and installs for other interpreters too."""
_NON_INTERACTIVE = {
    **dict.fromkeys(("PAGER", "GIT_PAGER", "MANPAGER", "GH_PAGER", "SYSTEMD_PAGER"), "cat"),
    **dict.fromkeys(("EDITOR", "VISUAL", "GIT_EDITOR", "GIT_SEQUENCE_EDITOR"), "false"),
    "GIT_MERGE_AUTOEDIT": "no",
    "GIT_TERMINAL_PROMPT": "0",
    "SSH_ASKPASS_REQUIRE": "never",
    "DEBIAN_FRONTEND": "noninteractive",
    # A notice of a new version comes last, where it pushes a test run's summary out of `tail=`.
    "npm_config_update_notifier": "false",
    "PIP_DISABLE_PIP_VERSION_CHECK": "1",
    "MPLBACKEND": "agg",
    "PYTHONUNBUFFERED": "1",
}


def for_programs(settings: Settings) -> dict[str, str]:
    """Our own variables, without the providers' keys, the hidden check and Lazarus's virtual environment."""
    withheld = {"LAZARUS_HOLDOUT", *settings.key_variables - set(settings.pass_env)}
    environment = {name: value for name, value in os.environ.items() if name not in withheld}
    if sys.prefix != sys.base_prefix:  # Otherwise `pip install` in a cell would install into Lazarus.
        own = os.path.realpath(sys.prefix)
        path = environment.get("PATH", os.defpath).split(os.pathsep)
        kept = (entry for entry in path if os.path.realpath(entry) != os.path.join(own, "bin"))
        environment["PATH"] = os.pathsep.join(kept)
        if os.path.realpath(environment.get("VIRTUAL_ENV") or "/") == own:
            del environment["VIRTUAL_ENV"]
    return environment | _NON_INTERACTIVE
