"""What a sandboxed process may reach. Bubblewrap and Landlock see to it; docs/security.md has the limits."""

import contextlib
import os
import shutil
import stat
import subprocess
import sys
import tempfile
import weakref
from collections.abc import Iterator, Sequence
from pathlib import Path

from lazarus.data import paths
from lazarus.data.errors import LazarusError, UsageError
from lazarus.data.settings import Settings
from lazarus.data.text import plain
from lazarus.machine.sandbox import syscalls
from lazarus.machine.sandbox.mounts import Mounts, links_to, real
from lazarus.machine.sandbox.repository import Repository, provide

_SECRETS = """
    ~/.ssh ~/.gnupg ~/.password-store ~/.pki ~/.netrc ~/.git-credentials ~/.pgpass ~/.my.cnf ~/.vault-token
    ~/.aws ~/.azure ~/.kube ~/.docker ~/.oci ~/.terraform.d/credentials.tfrc.json
    ~/.npmrc ~/.pypirc ~/.cargo/credentials ~/.cargo/credentials.toml ~/.gem/credentials
    ~/.cache/huggingface/token ~/.cache/huggingface/stored_tokens ~/.local/share/keyrings
    ~/.local/share/kwalletd ~/.local/share/uv/credentials ~/.Xauthority ~/.mozilla ~/.thunderbird
    ~/.claude/.credentials.json ~/.claude.json ~/.codex/auth.json ~/.gemini/oauth_creds.json
    ~/.bash_history ~/.zsh_history ~/.python_history ~/.local/share/fish/fish_history
    /etc/shadow /etc/shadow- /etc/gshadow /etc/gshadow- /etc/ssl/private /etc/ssh
"""
_SECRET_CONFIGS = """
    gh hub glab-cli git/credentials gcloud doctl rclone op sops containers/auth.json
    google-chrome chromium BraveSoftware microsoft-edge mozilla
"""
# Most of /run is sockets and tokens. These may lead into it: for DNS, and on NixOS for everything.
_KEPT_OF_RUN = ("/etc/resolv.conf", "/run/current-system", "/run/opengl-driver")
_TEMP = (Path("/tmp"), Path("/var/tmp"))
_VARIABLES = {
    **dict.fromkeys(("TMPDIR", "TEMP", "TMP"), "/tmp"),
    # These tools fail if they cannot write their caches.
    "UV_CACHE_DIR": "/tmp/.cache/uv",
    "npm_config_cache": "/tmp/.cache/npm",
    "GOCACHE": "/tmp/.cache/go",
}
# No --new-session and no --die-with-parent: the host finds and ends a family by its session, which has no
# terminal. In a user namespace of its own, a cell could get out from under the mounts.
_ISOLATION = ("--unshare-all", "--unshare-user", "--disable-userns", "--cap-drop", "ALL")
_KERNEL = (os.path.realpath(sys.executable), "-I", "-S", "-B", os.path.realpath(syscalls.__file__))
_WITHOUT = "or run without --sandbox."


class Sandbox:
    def __init__(self, settings: Settings, root: Path, session: Path, needed: Sequence[Path]) -> None:
        """`needed` are folders that stay readable even in a hidden one. Raises `UsageError`."""
        if sys.platform != "linux":
            raise UsageError(f"The sandbox needs Linux. Use a container or a virtual machine, {_WITHOUT}")
        self._settings = settings
        self._root = root
        self._granted = [
            *([root] if settings.sandbox == "workspace" else []),
            *map(Path, settings.allow_write),
        ]
        self._check_settings()
        self.search_path = paths.search_path(root, *self._granted)
        if (bwrap := shutil.which("bwrap", path=self.search_path)) is None:
            raise UsageError(f"The sandbox needs bwrap. Install the package bubblewrap, {_WITHOUT}")
        self._bwrap = bwrap
        self._installation = _installation(given_up=settings.allow_write)
        self._landlock = syscalls.landlock_version()
        self._cleanup = contextlib.ExitStack()
        weakref.finalize(self, self._cleanup.close)
        try:
            temp = real(tempfile.mkdtemp(prefix="lazarus-"))
            self._cleanup.callback(shutil.rmtree, temp, ignore_errors=True)
            self._mounts = Mounts(temp)
            self._lay_out(session, temp, needed)
            self._try()
        except BaseException as error:
            self.close()
            if isinstance(error, OSError):
                raise UsageError(f"The sandbox cannot start: {error}. Mend that, {_WITHOUT}") from None
            raise

    def wrap(self, command: Sequence[str], cwd: Path) -> list[str]:
        sockets = self._sockets() if self._landlock < syscalls.PATH_SOCKETS else ()
        first = [*_KERNEL, "restrict", str(self._landlock)]
        return [
            *(self._bwrap, *_ISOLATION, *(["--share-net"] if self._settings.allow_network else [])),
            *self._mounts.options(sockets),
            *(word for name, value in _VARIABLES.items() for word in ("--setenv", name, value)),
            *("--chdir", str(cwd), "--", *first, *map(str, self._mounts.writable()), "--", *command),
        ]

    def renew(self, pid: int) -> None:
        """Cover what has been replaced or created outside. `git config` and editors write by renaming."""
        try:
            lapsed = self._mounts.lapsed(pid)
        except OSError:  # The process is gone, which its supervisor is about to find.
            return
        if lapsed:
            command = [*_KERNEL, "cover", str(pid), *(word for rule in lapsed for word in rule)]
            if subprocess.run(command, cwd="/", stdin=subprocess.DEVNULL, capture_output=True).returncode:
                raise LazarusError(f"{lapsed[0][1]} was replaced, and only a new sandbox can protect it")

    def hides(self, path: Path) -> bool:
        return self._mounts.at(real(path)) not in ("read", "write")

    def limits(self) -> str:
        places = ", ".join([*map(str, self._granted), "a private /tmp"])
        network = "" if self._settings.allow_network else " There is no network, but for your own localhost."
        project = "Git's hooks and config are" if self._settings.sandbox == "workspace" else "The project is"
        inside = [real(p) for p in self._installation if self._mounts.at(real(p).parent) == "write"]
        own = "".join(f" So is {path}, which runs you." for path in dict.fromkeys(inside))
        return (
            f"You are in a sandbox, and can write only to {places}. {project} read-only.{own} Secrets are"
            f" hidden.{network} If a limit blocks the task, say so; don't work around it."
        )

    def close(self) -> None:
        self._cleanup.close()

    def _lay_out(self, session: Path, temp: Path, needed: Sequence[Path]) -> None:
        mounts, ours = self._mounts, _ours()
        for folder in ours:  # Or one could appear later, unhidden, or be made by a cell.
            with contextlib.suppress(OSError):
                folder.mkdir(0o700, parents=True)
        git = shutil.which("git", path=self.search_path)
        repositories = [Repository(real(top), git) for top in dict.fromkeys([self._root, *self._granted])]
        history = [*filter(None, [repositories[0].outside()])]

        mounts.set("read", session, *self._installation, *map(Path, _KEPT_OF_RUN))
        mounts.set("hidden", Path("/run"), *_secrets())
        mounts.set("temp", *_TEMP)
        mounts.set("write" if self._settings.sandbox == "workspace" else "read", self._root, *history)
        mounts.set("write", *self._granted)
        # A dotfiles project may hold the real file behind a link in the config folder.
        mounts.set("hidden", *ours, *paths.config_dir().glob("*.*"), temp)
        mounts.set("read", *(path for path in needed if mounts.at(real(path)) != "write"))
        mounts.set("hidden", *map(Path, self._settings.hide))
        mounts.set("read", session / "journal.jsonl", session / "jobs")
        mounts.set("write", session / "snapshots")

        relied_on = [*ours, session / "jobs", session / "snapshots"]
        for part in dict.fromkeys(part for repository in repositories for part in repository.parts()):
            relied_on.append(part.path)
            if mounts.at(path := real(part.path)) == "write" and path not in map(real, self._granted):
                provide(part, self._cleanup)
                mounts.set("read", path)
        for path in (self._root, *self._granted, *relied_on):
            self._refuse_loose_links(path)

    def _check_settings(self) -> None:
        hidden = [*map(real, self._settings.hide)]
        for path in (self._root, *self._granted):
            if not os.path.isdir(path):
                raise UsageError(f"--allow-write {path}: there is no such folder. Create it first.")
            if real(path) in hidden:
                raise UsageError(f"--hide {path} would hide a folder that the sandbox is to work in.")
        for path in map(real, self._granted):
            if path == Path("/") or any(path.is_relative_to(real(folder)) for folder in _ours()):
                raise UsageError(
                    f"A sandbox that can write to {path} protects nothing. Choose another folder."
                )
        if Path("/") in hidden:
            raise UsageError("--hide / would leave nothing to run. Name the folders to hide.")

    def _refuse_loose_links(self, path: Path) -> None:
        """Nothing can be mounted on a link, so a cell could point it elsewhere for the next session."""
        for link in links_to(path):
            from_project = path in self._granted and link.is_relative_to(real(self._root))
            if from_project or self._mounts.at(link.parent) == "write":
                way = "use core.hooksPath" if link.name == "hooks" else f"name {real(path)} itself"
                raise UsageError(
                    f"The sandbox cannot rely on {path}: a cell could change the link {link}."
                    f" Do without the link ({way}), {_WITHOUT}"
                )

    def _sockets(self) -> Iterator[Path]:
        """The host's sockets as they are now, for a kernel that cannot refuse them all."""
        for line in Path("/proc/net/unix").read_bytes().split(b"\n"):
            name = b"".join(line.split(None, 7)[7:])
            with contextlib.suppress(OSError, ValueError):
                if name.startswith(b"/") and stat.S_ISSOCK(os.stat(name).st_mode):
                    yield real(os.fsdecode(name))

    def _try(self) -> None:
        test = 'for folder; do [ -w "$folder" ] || { echo "$folder"; exit 77; }; done'
        command = self.wrap(["/bin/sh", "-c", test, "sh", *map(str, self._granted)], self._root)
        trial = subprocess.run(command, cwd="/", stdin=subprocess.DEVNULL, capture_output=True)
        said = plain((trial.stdout + trial.stderr).decode(errors="replace")).strip()[-500:]
        if trial.returncode == 77:
            raise UsageError(
                f"The sandbox could not write to {said}: in it, even root is bound by a folder's permissions."
                " Run Lazarus as the folder's owner, or use --sandbox read-only."
            )
        if trial.returncode:
            raise UsageError(
                f"The sandbox cannot start: {said.rstrip('.')}. It needs bubblewrap 0.8 or later, and user"
                f" namespaces, which containers and AppArmor may forbid. Allow them, {_WITHOUT}"
            )


def _installation(given_up: Sequence[str]) -> list[Path]:
    """The host goes on importing from here, so a cell that could write here would be out."""
    libraries = [Path(entry) for entry in sys.path if entry.endswith(("site-packages", "dist-packages"))]
    package = Path(paths.__file__).parents[1]
    parts = [Path(sys.prefix), Path(sys.base_prefix), package, *libraries]
    named = {*map(real, parts)} & {*map(real, given_up)}
    return [part for part in (*parts, Path(sys.executable)) if not any(map(real(part).is_relative_to, named))]


def _ours() -> list[Path]:
    return [paths.config_dir(), paths.state_dir(), paths.cache_dir()]


def _secrets() -> list[Path]:
    configs = (Path.home() / ".config", paths.config_dir().parent)
    return [
        *(Path(name).expanduser() for name in _SECRETS.split()),
        *(folder / name for folder in configs for name in _SECRET_CONFIGS.split()),
    ]
