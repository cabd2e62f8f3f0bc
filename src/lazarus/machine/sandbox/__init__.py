"""What a sandboxed process may reach (docs/reference/limits.md). Bubblewrap and Landlock enforce it."""

import contextlib
import os
import shutil
import stat
import sys
import tempfile
import weakref
from collections.abc import Iterator, Sequence
from pathlib import Path

import lazarus
from lazarus.data import paths
from lazarus.data.errors import LazarusError, UsageError
from lazarus.data.settings import Settings
from lazarus.data.text import plain
from lazarus.journal.folder import SessionFolder
from lazarus.machine.sandbox import syscalls
from lazarus.machine.sandbox.mounts import Mounts, links_to, real
from lazarus.machine.sandbox.repository import Repository, create_if_missing
from lazarus.worker import programs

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
# /run is hidden, as it holds sockets and tokens. DNS and NixOS need these paths, which may lead into it.
_READABLE_IN_RUN = ("/etc/resolv.conf", "/run/current-system", "/run/opengl-driver")
_TEMP = (Path("/tmp"), Path("/var/tmp"))
_VARIABLES = {
    **dict.fromkeys(("TMPDIR", "TEMP", "TMP"), "/tmp"),
    # These tools fail if they cannot write their caches.
    "UV_CACHE_DIR": "/tmp/.cache/uv",
    "npm_config_cache": "/tmp/.cache/npm",
    "GOCACHE": "/tmp/.cache/go",
}
# There is no --new-session or --die-with-parent, because `ProcessSession` finds and ends the processes by
# their session, which has no terminal. User namespaces are off, as a cell could escape the mounts in one.
_ISOLATION = ("--unshare-all", "--unshare-user", "--disable-userns", "--cap-drop", "ALL")
_SYSCALLS_SCRIPT = (os.path.realpath(sys.executable), "-I", "-S", "-B", os.path.realpath(syscalls.__file__))
_COPY_FIRST = '"$0" -a --reflink=auto "$1/." "$2" && shift 2 && exec "$@"'
_OR_OMIT = "or run without --sandbox."


class Sandbox:
    def __init__(
        self,
        settings: Settings,
        root: Path,
        session: Path,
        needed: Sequence[Path],
        own: Sequence[Path] = (),
        *,
        temp_in: Path | None = None,
    ) -> None:
        """Even in a hidden folder, `needed` stay readable and `own` stay writable. Raises `UsageError`."""
        if sys.platform != "linux":
            raise UsageError(f"The sandbox needs Linux. Use a container or a virtual machine, {_OR_OMIT}")
        self._settings = settings
        self._root = root
        self._before: list[str] = []
        """A command that prepares for the sandbox, and then runs the rest of its arguments."""
        self._writable = [Path(folder) for folder in settings.allow_write]
        if settings.sandbox == "workspace":
            self._writable.insert(0, root)
        self._check_settings()
        self.search_path = paths.search_path(root, *self._writable)
        if (bwrap := shutil.which("bwrap", path=self.search_path)) is None:
            raise UsageError(f"The sandbox needs bwrap. Install the package bubblewrap, {_OR_OMIT}")
        self._bwrap = bwrap
        self._installation = _installation(settings.allow_write)
        self._landlock = syscalls.landlock_version()
        self._cleanup = contextlib.ExitStack()
        weakref.finalize(self, self._cleanup.close)
        try:
            temp = real(tempfile.mkdtemp(prefix="lazarus-", dir=temp_in))
            self._cleanup.callback(shutil.rmtree, temp, ignore_errors=True)
            self._mounts = Mounts(temp)
            self._set_rules(SessionFolder(session), temp, needed)
            self._mounts.set("write", *own)
            self._check_it_works()
        except BaseException as error:
            self.close()
            if isinstance(error, OSError):
                raise UsageError(f"The sandbox cannot start: {error}. Mend that, {_OR_OMIT}") from None
            raise

    def wrap(self, command: Sequence[str], cwd: Path) -> list[str]:
        sockets = self._sockets() if self._landlock < syscalls.PATH_SOCKETS else ()
        options = [*_ISOLATION, *self._mounts.options(sockets), "--chdir", str(cwd)]
        if self._settings.allow_network:
            options.append("--share-net")
        for name, value in _VARIABLES.items():
            options += ["--setenv", name, value]
        restrict = [*_SYSCALLS_SCRIPT, "restrict", str(self._landlock), *map(str, self._mounts.writable())]
        return [*self._before, self._bwrap, *options, "--", *restrict, "--", *command]

    def work_on_copy(self, folder: Path) -> None:
        """Give the next command a writable copy of the whole project, made in `folder`, in its place."""
        folder.mkdir()
        self._mounts.replace(real(self._root), folder)
        cp = shutil.which("cp", path=self.search_path) or "/bin/cp"
        self._before = ["/bin/sh", "-c", _COPY_FIRST, cp, str(self._root), str(folder)]

    def restore_mounts(self, pid: int) -> None:
        """Protect paths that were replaced or created from outside, as `git config` and editors do."""
        try:
            missing = self._mounts.missing(pid)
        except OSError:  # The process has ended, and its supervisor will report that.
            return
        if missing:
            command = [*_SYSCALLS_SCRIPT, "cover", str(pid), *(word for rule in missing for word in rule)]
            if programs.run(command, cwd="/").returncode:
                raise LazarusError(f"{missing[0][1]} was replaced, and only a new sandbox can protect it")

    def hides(self, path: Path) -> bool:
        return self._mounts.access(real(path)) not in ("read", "write")

    def locate(self, path: Path) -> Path | None:
        return self._mounts.locate(real(path))

    def limits(self) -> str:
        places = ", ".join([*map(str, self._writable), "a private /tmp"])
        network = "" if self._settings.allow_network else " There is no network, but for your own localhost."
        project = "Git's hooks and config are" if self._settings.sandbox == "workspace" else "The project is"
        inside = [real(p) for p in self._installation if self._mounts.access(real(p).parent) == "write"]
        own = "".join(f" So is {path}, which runs you." for path in dict.fromkeys(inside))
        return (
            f"You are in a sandbox, and can write only to {places}. {project} read-only.{own} Secrets are"
            f" hidden.{network} If a limit blocks the task, say so; don't work around it."
        )

    def close(self) -> None:
        self._cleanup.close()

    def _set_rules(self, session: SessionFolder, temp: Path, needed: Sequence[Path]) -> None:
        mounts, own_dirs = self._mounts, paths.own_dirs()
        for folder in own_dirs:  # A folder that is created later would not be hidden.
            with contextlib.suppress(OSError):
                folder.mkdir(0o700, parents=True)
        git = shutil.which("git", path=self.search_path)
        repositories = [Repository(real(top), git) for top in dict.fromkeys([self._root, *self._writable])]
        git_dir = repositories[0].external_git_dir()
        project = [self._root, git_dir] if git_dir else [self._root]

        mounts.set("read", session.path, *self._installation, *map(Path, _READABLE_IN_RUN))
        mounts.set("hidden", Path("/run"), *_secrets())
        mounts.set("temp", *_TEMP)
        mounts.set("write" if self._settings.sandbox == "workspace" else "read", *project)
        mounts.set("write", *self._writable)
        # A dotfiles project may hold the real file behind a link in the config folder.
        mounts.set("hidden", *own_dirs, *paths.config_dir().glob("*.*"), temp)
        needed = [*needed, *map(Path, lazarus.__path__)]  # A long run's code is in the hidden cache.
        mounts.set("read", *(path for path in needed if mounts.access(real(path)) != "write"))
        mounts.set("hidden", *map(Path, self._settings.hide))
        mounts.set("hidden", session.journal, session.journal.with_suffix(".torn"))  # They hold the holdout.
        mounts.set("read", session.jobs)
        mounts.set("write", session.snapshots)

        protected = dict.fromkeys(entry for each in repositories for entry in each.protected_paths())
        for entry in protected:
            path = real(entry.path)
            if mounts.access(path) == "write" and path not in map(real, self._writable):
                create_if_missing(entry, self._cleanup)
                mounts.set("read", path)
        relied_on = [*own_dirs, session.jobs, session.snapshots, *(entry.path for entry in protected)]
        for path in (self._root, *self._writable, *relied_on):
            self._refuse_writable_links(path)

    def _check_settings(self) -> None:
        hidden = [*map(real, self._settings.hide)]
        for path in (self._root, *self._writable):
            if not os.path.isdir(path):
                raise UsageError(f"--allow-write {path}: there is no such folder. Create it first.")
            if real(path) in hidden:
                raise UsageError(f"--hide {path} would hide a folder that the sandbox is to work in.")
        for path in map(real, self._writable):
            if path == Path("/") or any(path.is_relative_to(real(folder)) for folder in paths.own_dirs()):
                raise UsageError(
                    f"A sandbox that can write to {path} protects nothing. Choose another folder."
                )
        if Path("/") in hidden:
            raise UsageError("--hide / would leave nothing to run. Name the folders to hide.")

    def _refuse_writable_links(self, path: Path) -> None:
        """A mount cannot protect a link, so a cell could point it elsewhere for the next session."""
        for link in links_to(path):
            from_project = path in self._writable and link.is_relative_to(real(self._root))
            if from_project or self._mounts.access(link.parent) == "write":
                way = "use core.hooksPath" if link.name == "hooks" else f"name {real(path)} itself"
                raise UsageError(
                    f"The sandbox cannot rely on {path}: a cell could change the link {link}."
                    f" Do without the link ({way}), {_OR_OMIT}"
                )

    def _sockets(self) -> Iterator[Path]:
        """The Unix sockets that exist now. They are hidden one by one if Landlock cannot block them."""
        for line in Path("/proc/net/unix").read_bytes().split(b"\n"):
            name = b"".join(line.split(None, 7)[7:])
            with contextlib.suppress(OSError, ValueError):
                if name.startswith(b"/") and stat.S_ISSOCK(os.stat(name).st_mode):
                    yield real(os.fsdecode(name))

    def _check_it_works(self) -> None:
        test = 'for folder; do [ -w "$folder" ] || { echo "$folder"; exit 77; }; done'
        command = self.wrap(["/bin/sh", "-c", test, "sh", *map(str, self._writable)], self._root)
        trial = programs.run(command, cwd="/")
        output = plain((trial.stdout + trial.stderr).decode(errors="replace")).strip()[-500:]
        if trial.returncode == 77:
            raise UsageError(
                f"The sandbox could not write to {output}: in it, even root is bound by a folder's"
                " permissions. Run Lazarus as the folder's owner, or use --sandbox read-only."
            )
        if trial.returncode:
            raise UsageError(
                f"The sandbox cannot start: {output.rstrip('.')}. It needs bubblewrap 0.8 or later, and user"
                f" namespaces, which containers and AppArmor may forbid. Allow them, {_OR_OMIT}"
            )


def _installation(allow_write: Sequence[str]) -> list[Path]:
    """Lazarus's own code. The host imports from it, so a cell that could write to it would escape."""
    libraries = [Path(entry) for entry in sys.path if entry.endswith(("site-packages", "dist-packages"))]
    package = Path(lazarus.__file__).parent
    parts = [Path(sys.prefix), Path(sys.base_prefix), package, *libraries]
    named = {*map(real, parts)} & {*map(real, allow_write)}
    return [part for part in (*parts, Path(sys.executable)) if not any(map(real(part).is_relative_to, named))]


def _secrets() -> list[Path]:
    configs = (Path.home() / ".config", paths.config_dir().parent)
    return [
        *(Path(name).expanduser() for name in _SECRETS.split()),
        *(folder / name for folder in configs for name in _SECRET_CONFIGS.split()),
    ]
