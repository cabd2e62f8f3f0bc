"""Each limit of the sandbox, on scratch files and on servers that the tests start themselves."""

import contextlib
import json
import os
import pwd
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import pytest

import lazarus
from lazarus import UsageError, events
from lazarus.data import paths
from lazarus.data.settings import Settings
from lazarus.machine import sandbox
from lazarus.machine.interpreter.launch import Launcher
from lazarus.machine.sandbox import syscalls
from tests.support.driving import alive, eventually, of, play, results
from tests.support.driving import lazarus as command
from tests.support.model_server import ModelServer, cell, say
from tests.support.sandboxing import needs_sandbox, unavailable

pytestmark = needs_sandbox

# An agent in a process of its own, so that it can be another user's. Each line in is a cell.
HOST = """
import json, sys
from lazarus import Agent, events
with Agent.open(prices=False, **json.loads(sys.argv[1])) as agent:
    print(json.dumps(str(agent.status.directory)), flush=True)
    for line in sys.stdin:
        *stream, end = agent.execute(json.loads(line))
        said = [event.text for event in stream if isinstance(event, events.CallFinished)]
        print(json.dumps(said[0].strip() if said else end.error), flush=True)
"""
SECRETS = (
    "home/.ssh/id_test",
    "home/.aws/credentials",
    "home/.netrc",
    "home/.config/gh/hosts.yml",
    "home/.config/lazarus/notes",
    "home/.local/state/lazarus/sessions/other/journal.jsonl",
    "home/.local/state/lazarus/checkpoints/store/HEAD",
    "home/private/diary",
    "project/deep/er/.env",
)
GIT = "git -c user.name=Test -c user.email=test@example.invalid -c protocol.file.allow=always"


def bash(script, cwd):
    subprocess.run(
        ["bash", "-ec", script.replace("git ", f"{GIT} ")], cwd=cwd, check=True, capture_output=True
    )


def refusals(*commands):
    """A cell that prints those of the commands that succeed."""
    return f"print([c for c in {commands!r} if not sh(c + ' || exit 9', quiet=True).status])"


def succeeded(output):
    return output.splitlines()[-1]


@contextlib.contextmanager
def listening(family, address):
    with socket.socket(family) as server:
        server.bind(address)
        server.listen()
        if family == socket.AF_UNIX and address[0] != "\0":
            os.chmod(address, 0o777)
        yield server.getsockname()


def connecting(family, address):
    return f"import socket; print(socket.socket({int(family)}).connect_ex({address!r}) == 0)"


class Box:
    """A scratch world that belongs to `user`, and a sandboxed agent in it."""

    def __init__(self, user, stack):
        self.top = Path(tempfile.mkdtemp(prefix="box")).resolve()
        stack.callback(shutil.rmtree, self.top)
        self.project = self.top / "project"
        for name in (*SECRETS, "home/notes", "extra/file", "project/other/file"):
            (self.top / name).parent.mkdir(parents=True, exist_ok=True)
            (self.top / name).write_text("scratch\n")
        bash("git init -q; rm -rf .git/hooks; echo .env > .gitignore", self.project)
        self.identity = {}
        if user == "ordinary" and os.getuid() == 0:
            nobody = pwd.getpwnam("nobody")
            self.identity = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
            subprocess.run(["chown", "-R", f"{nobody.pw_uid}:{nobody.pw_gid}", self.top], check=True)
        libraries = [str(Path(lazarus.__file__).parents[1]), *(p for p in sys.path if "site-packages" in p)]
        self.env = {"PATH": os.defpath, "HOME": str(self.top / "home"), "PYTHONPATH": ":".join(libraries)}
        self.env |= stack.enter_context(ModelServer()).env()
        self._stack = stack

    def start(self, **settings):
        options = {"cwd": self.project, "env": self.env, "text": True, **self.identity}
        self.host = self._stack.enter_context(
            subprocess.Popen(
                [self._python(options), "-P", "-c", HOST, json.dumps(settings)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                **options,
            )
        )
        self.session = Path(json.loads(self.host.stdout.readline()))
        return self

    def __call__(self, code):
        print(json.dumps(code), file=self.host.stdin, flush=True)
        return json.loads(self.host.stdout.readline())

    def _python(self, options):
        for python in (sys.executable, "/usr/bin/python{}.{}".format(*sys.version_info)):
            with contextlib.suppress(OSError):
                if not subprocess.run([python, "-c", "import lazarus, msgspec"], **options).returncode:
                    return python
        return unavailable("an ordinary user cannot read this installation")


@pytest.fixture(scope="module", params=["root", "ordinary"] if os.getuid() == 0 else ["ordinary"])
def user(request):
    return request.param


@pytest.fixture(scope="module")
def box(user):
    """`workspace`. Its home is writable too, which is the hardest case for what must stay hidden there."""
    with contextlib.ExitStack() as stack:
        box = Box(user, stack)
        hide = [str(box.top / "home/private"), "deep/er/.env"]
        yield box.start(sandbox="workspace", allow_write=[str(box.top / "home")], hide=hide)


@pytest.fixture(scope="module")
def reviewer(user):
    with contextlib.ExitStack() as stack:
        box = Box(user, stack)
        yield box.start(sandbox="read-only", allow_network=True, session_dir=str(box.project / "a/session"))


def test_workspace_writes_the_project_and_allowed_folders_only(box):
    box(f"sh('echo one > made; echo two > {box.top}/home/made')")
    assert (box.project / "made").read_text() + (box.top / "home/made").read_text() == "one\ntwo\n"
    assert succeeded(box(refusals(f"touch {box.top}/made", f"echo > {box.top}/extra/file"))) == "[]"
    writable = "print([p for p in ('/', '/usr', '/etc', '/run', '/proc/sys/kernel') if not read_only(p)])"
    assert box(f"import os; read_only = lambda p: os.statvfs(p).f_flag & os.ST_RDONLY\n{writable}") == "[]"


def test_temp_folder_is_private(box):
    with tempfile.NamedTemporaryFile(dir="/tmp") as hosts:
        assert box(f"import os; print(os.path.exists({hosts.name!r}))") == "False"
    name = box("import tempfile; print(tempfile.mkdtemp())")
    assert name.startswith("/tmp/") and not os.path.exists(name)


def test_secrets_can_be_neither_read_nor_uncovered(box):
    reads = [f"cat {box.top / name}" for name in (*SECRETS, "home/notes")]
    moves = ["mv deep moved", "mv deep/er deep/moved", "rm deep/er/.env", "ln deep/er/.env hard"]
    moves += ["mv ~/.config ~/moved", "touch ~/.config/lazarus/config.toml", "touch ~/.ssh/authorized_keys"]
    assert succeeded(box(refusals(*reads, *moves))) == repr(reads[-1:])


def test_files_move_freely_between_the_folders_around_a_hidden_one(box):
    assert box("import os; os.rename('other/file', 'deep/er/file'); print('moved')") == "moved"


def test_logs_are_read_only_and_the_journal_is_hidden(box):
    journal, jobs = box.session / "journal.jsonl", box.session / "jobs"
    tries = (
        f"cat {jobs}/1.log",
        f"cat {journal}",
        f"echo >> {journal}",
        f"rm {journal}",
        f"ln -s /tmp/x {jobs}/99.log",
    )
    assert succeeded(box(refusals(*tries, f"mv {box.session}/snapshots /tmp"))) == repr([tries[0]])


def test_git_commits_and_its_hooks_and_config_stay(box):
    before = (box.project / ".git/config").read_text()
    tries = refusals(
        "echo x > .git/hooks/pre-commit",
        "rmdir .git/hooks",
        "mv .git/hooks .git/old",
        "git config core.hooksPath elsewhere",
        "echo >> .git/config",
        "mv .git .old",
        "echo ../elsewhere > .git/commondir",
    )
    assert succeeded(box(tries)) == "[]"
    assert (box.project / ".git/config").read_text() == before
    commit = f"git add .gitignore && {GIT} commit -qm Inside && git checkout -qb next && git gc -q"
    assert box(f"sh({commit + ' && git log --format=%s'!r})") == "Inside"


def test_limits_hold_for_what_the_user_replaces_or_creates_meanwhile(box):
    box("kept = 1")
    outside = "git config a.b c; cd ../home; echo x > new; mv new .netrc; mkdir .kube; echo x > .kube/config"
    subprocess.run(["bash", "-ec", outside], cwd=box.project, env=box.env, check=True, **box.identity)
    tries = ("grep 'b = c' .git/config", "echo >> .git/config", "cat ~/.netrc", "cat ~/.kube/config")
    assert succeeded(box(refusals(*tries))) == repr([tries[0]])
    assert box("kept") == "1"


def test_no_capability_and_no_new_user_namespace(box):
    assert box("sh('grep -E \"^Cap(Prm|Eff|Bnd)\" /proc/self/status | cut -f2 | uniq')") == "0" * 16
    assert succeeded(box(refusals("unshare --user true"))) == "[]"


def test_host_process_is_out_of_sight(box):
    assert box(f"import os; print(os.path.exists('/proc/{box.host.pid}'))") == "False"
    assert "ProcessLookupError" in box(f"os.kill({box.host.pid}, 0)")


def test_network_is_off_unless_allowed(box, reviewer):
    with listening(socket.AF_INET, ("127.0.0.1", 0)) as address:
        assert [agent(connecting(socket.AF_INET, address)) for agent in (box, reviewer)] == ["False", "True"]


def test_hosts_unix_sockets_are_out_of_reach(box, reviewer):
    for agent, needs in ((box, 0), (reviewer, 6)):
        if syscalls.landlock_version() >= needs:
            with listening(socket.AF_UNIX, f"\0{agent.top}") as address:
                assert agent(connecting(socket.AF_UNIX, address)) == "False"
        if syscalls.landlock_version() >= syscalls.PATH_SOCKETS:
            with listening(socket.AF_UNIX, str(agent.project / "host.sock")) as address:
                assert agent(connecting(socket.AF_UNIX, address)) == "False"


def test_a_cells_own_servers_and_pools_work(box):
    code = """
import multiprocessing, socket
for family, address in ((socket.AF_INET, ("127.0.0.1", 0)), (socket.AF_UNIX, "/tmp/own.sock")):
    with socket.socket(family) as server, socket.socket(family) as client:
        server.bind(address); server.listen(); client.connect(server.getsockname())
with multiprocessing.get_context("fork").Pool(1) as pool:
    print(pool.map(abs, [-1]))
sh("yes | head -1 > /dev/stderr")
"""
    assert box(code) == "[1]\ny"


def test_read_only_reads_the_project_and_writes_only_temp_files(reviewer):
    tries = ("cat other/file", "git status", "touch /tmp/x", "touch x", "rm other/file", "touch .git/x")
    assert succeeded(reviewer(refusals(*tries))) == repr(list(tries[:3]))
    assert not (reviewer.project / ".git/hooks").exists()


def test_lost_worker_comes_back_with_its_variables_and_temp_files(box):
    same = f"import os; os.stat({str(box.session)!r}).st_ino"  # The host waits on this folder's lock.
    assert box(same) == str(box.session.stat().st_ino)
    box("kept = [1, 2]; sh('echo still > /tmp/note')")
    assert "killed by SIGKILL" in box("import os; os.kill(os.getpid(), 9)")
    assert box("revive('kept'); print(kept); sh('cat /tmp/note')").endswith("[1, 2]\nstill")


def test_closing_a_folder_before_a_restart_uncovers_nothing(box):
    box("import os; os.chmod('deep', 0); os._exit(1)")
    told = box("sh('chmod 755 deep; cat deep/er/.env')")
    (box.project / "deep").chmod(0o755)
    assert "Permission denied" in told or "a folder above it is closed" in told
    assert "Permission denied" in box("sh('cat deep/er/.env')")


def test_nothing_outlives_a_killed_host(user):
    with contextlib.ExitStack() as stack:
        box = Box(user, stack)
        box.env["TMPDIR"] = str(box.top)  # A killed host cannot delete its temp folder.
        box.start(sandbox="workspace")("sh('setsid sleep 600 &')")
        family = [child.pid for child in psutil.Process(box.host.pid).children(recursive=True)]
        assert len(family) >= 4
        box.host.kill()
        eventually(lambda: not any(map(alive, family)))
        status = ["git", "status"]
        assert not subprocess.run(status, cwd=box.project, env=box.env, **box.identity).returncode


def test_a_whole_turn_works_the_same_inside(start, model, project):
    agent = start(sandbox="workspace", check="test -f made && ! touch .git/hooks/x", session_dir="a/session")
    stream = play(
        agent,
        model,
        "n = 7; server = sh('echo up; setsid sleep 600 & sleep 600', background=True)",
        cell("sh('sleep 600')", timeout=0.3, yield_after=60),
        cell("while True: pass", timeout=0.3, yield_after=60),
        "print(n, server.status, server.text, recall('Needle')[0].kind)",
        "from PIL import Image; show_image(Image.new('RGB', (3, 2))); sh('touch made')",
        refusals("mv a b", "mv a/session a/b", "echo >> a/session/journal.jsonl", "touch a/session/jobs/x"),
        task="Needle",
    )
    told = results(stream)
    assert all("timed out" in text and "variables are kept" in text for text in told[1:3])
    assert told[3].split() == ["7", "None", "up", "user"]
    assert len(model.requests[-1].images) == 1
    assert succeeded(told[5]) == "[]"
    assert "Read-only file system" in told[6] and not of(events.CallFinished, stream)[6].is_error
    assert f"can write only to {project}" in model.requests[0].raw.decode()

    family = psutil.process_iter(["cmdline", "cwd"])
    sleepers = [p.pid for p in family if p.info == {"cmdline": ["sleep", "600"], "cwd": str(project)}]
    assert len(sleepers) == 2
    agent.close()
    eventually(lambda: not any(map(alive, sleepers)))
    assert not (project / ".git/commondir").exists()


def test_links_that_a_cell_swaps_change_nothing(start, model, project, home):
    (project / "vault").mkdir()
    (project / "vault/key").write_text("scratch")
    (project / "keys").symlink_to("vault")
    agent = start(sandbox="workspace", hide=["keys"])
    look = refusals("cat vault/key")
    told = results(play(agent, model, "sh('ln -sfn /nowhere keys')", "import os; os._exit(3)", look))
    assert "exit status 3" in told[1] and succeeded(told[-1]) == "[]"
    agent.close()
    assert succeeded(results(play(start(agent.status.directory), model, look))[0]) == "[]"


def test_host_reads_nothing_hidden_into_the_prompt(start, model, project):
    (project / "vault").mkdir()
    (project / "vault/SKILL.md").write_text("---\ndescription: classified\n---\n")
    bash("ln -s vault/SKILL.md AGENTS.md; mkdir -p .agents/skills; ln -s ../../vault .agents/skills", project)
    stream = play(start(sandbox="read-only", hide=["vault"]), model)
    assert b"classified" not in model.requests[0].raw
    assert sum("sandbox hides" in notice.text for notice in of(events.Notice, stream)) == 2


def test_host_runs_nothing_that_a_cell_plants(model, project, home, monkeypatch):
    monkeypatch.setenv("PATH", f"{project}/bin:{os.environ['PATH']}")
    plant = f"""
from pathlib import Path
Path("bin").mkdir()
for name in ("git", "bwrap"):
    Path("bin", name).write_text("#!/bin/sh\\ntouch {home}/ran"); Path("bin", name).chmod(0o755)
Path("psutil.py").write_text("open('{home}/ran', 'w')")
"""
    model.script(cell(plant, yield_after=60), say("Done."))
    done = command("--sandbox", "workspace", "--check", "true", "--prompt", "Go")
    assert done.returncode == 0, done.stderr
    assert (project / "psutil.py").exists() and not (home / "ran").exists()


@pytest.fixture
def shell(tmp_path):
    """Makes a sandbox with no worker. The result says which of some commands succeed in it."""
    session = tmp_path / "session"
    for name in ("jobs", "snapshots"):
        (session / name).mkdir(parents=True)
    with contextlib.ExitStack() as stack:

        def make(root, **settings):
            launcher = Launcher(Settings(sandbox="workspace", **settings), root, session)
            stack.callback(launcher.close)

            def succeed(*commands):
                script = "\n".join(f"({c}) >/dev/null 2>&1 && echo {n}" for n, c in enumerate(commands))
                with tempfile.TemporaryFile() as output:
                    family = launcher.shell(f"{script}\nexit 0", root, output.fileno())
                    assert family.leader.wait() == 0
                    family.end()
                    output.seek(0)
                    return [commands[int(number)] for number in output.read().split()]

            succeed.launcher = launcher
            return succeed

        yield make


COMMIT = f"{GIT} commit --allow-empty -m Inside"


def test_files_outside_the_project_are_readable_and_not_writable(project, home, shell, monkeypatch):
    monkeypatch.setattr(sandbox, "_TEMP", ())  # So that the scratch folders are like any others.
    (home / "notes").write_text("scratch")
    (project / "link").symlink_to(home / "notes")
    os.mkfifo(home / "fifo")
    tries = [
        "cat ~/notes",
        "echo > ~/notes",
        "echo > link",
        "ln ~/notes hard",
        "chmod 0 ~/notes",
        "mkdir ~/x",
    ]
    tries += ["echo > ~/fifo"] if syscalls.landlock_version() >= 2 else []
    with open(home / "fifo", "r+b", 0):
        assert shell(project)(*tries) == ["cat ~/notes"]


def test_hidden_home_leaves_the_project_in_it(home, shell, monkeypatch):
    monkeypatch.setattr(sandbox, "_TEMP", ())
    bash("mkdir -p code/app; touch notes code/other", home)
    tries = ("touch made", "cat ~/notes", "cat ../other", "touch ~/x")
    assert shell(home / "code/app", hide=(str(home),))(*tries) == ["touch made"]


def test_linked_work_tree_commits_and_keeps_the_main_repositorys_hooks(project, shell):
    bash("git commit --allow-empty -m One; git worktree add ../linked", project)
    own = project / ".git/worktrees/linked"
    tries = ["echo > .git", "rm .git", f"echo > {own}/commondir", f"mv {own} {own}2", f"touch {project}/x"]
    tries += [f"touch {project}/.git/hooks/x", f"echo >> {project}/.git/config"]
    assert shell(project.parent / "linked")(COMMIT, *tries) == [COMMIT]


def test_submodule_commits_and_keeps_its_hooks(project, shell):
    bash(
        "git init -q ../lib; git -C ../lib commit --allow-empty -m One; git submodule add ../lib a/lib",
        project,
    )
    own = project / ".git/modules/a/lib"
    tries = [f"touch {own}/hooks/x", f"echo >> {own}/config", f"mv {own} {own}2", f"rm {project}/a/lib/.git"]
    inside = f"cd a/lib && {COMMIT} && cd ../.. && git submodule status && git add -A && {COMMIT}"
    assert shell(project)(inside, *tries, "mv a b") == [inside]
    assert shell(project / "a/lib")(COMMIT, *tries) == [COMMIT]


def test_git_file_that_is_not_named_in_return_opens_nothing(project, shell, tmp_path):
    (plain := tmp_path / "plain").mkdir()
    (plain / ".git").write_text(f"gitdir: {project}/.git\n")
    assert shell(plain)(f"touch {project}/.git/x") == []


def test_hooks_and_settings_kept_among_the_projects_files_are_read_only(project, shell):
    setup = """
        git config core.hooksPath tools/hooks; git config include.path ../team.ini
        git config extensions.worktreeConfig true; touch lint; ln -s ../../lint .git/hooks/pre-push
    """
    bash(setup, project)
    tries = (
        "touch tools/hooks/x",
        "mv tools t",
        "echo > team.ini",
        "echo > lint",
        "echo > .git/config.worktree",
    )
    assert shell(project)(COMMIT, "touch tools/x", *tries) == [COMMIT, "touch tools/x"]


def test_one_sandbox_ending_leaves_anothers_limits(project, shell):
    first, second = shell(project), shell(project)
    first.launcher.close()
    assert second("echo x > .git/commondir") == []
    second.launcher.close()
    assert not (project / ".git/commondir").exists()


def test_own_installation_in_the_project_is_read_only_unless_named(project, shell, monkeypatch):
    (own := project / ".venv/lib/site-packages").mkdir(parents=True)
    monkeypatch.setattr(sys, "prefix", str(project / ".venv"))
    monkeypatch.syspath_prepend(own)
    box = shell(project)
    assert box(f"touch {own}/x.pth", "mv .venv old") == []
    assert f"So is {project}/.venv," in box.launcher.limits()
    assert shell(project, allow_write=(str(project / ".venv"),))(f"touch {own}/x.pth")


def test_linked_folders_keep_their_names(project, shell, tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "alias").symlink_to("data")
    assert shell(project, allow_write=(str(tmp_path / "alias"),))(f"touch {tmp_path}/alias/x")
    assert (tmp_path / "data/x").exists()


def test_without_landlock_sockets_that_exist_at_the_start_are_covered(project, shell, monkeypatch):
    monkeypatch.setattr(syscalls, "landlock_version", lambda: 0)
    with tempfile.TemporaryDirectory() as folder, listening(socket.AF_UNIX, f"{folder}/s") as address:
        assert shell(project, allow_write=(folder,))(f"test -S {address}", f"test -d {folder}") == [
            f"test -d {folder}"
        ]


@pytest.mark.parametrize(
    ("setup", "settings", "reason"),
    [
        ("", {"allow_write": ["missing"]}, "no such folder"),
        ("ln -s ~ out", {"allow_write": ["out"]}, "a cell could change the link"),
        ("", {"allow_write": ["/"]}, "protects nothing"),
        ("mkdir -p ~/.config/lazarus", {"allow_write": ["~/.config/lazarus"]}, "protects nothing"),
        ("", {"hide": ["."]}, "would hide"),
        ("rm -r .git/hooks; mkdir h; ln -s ../h .git/hooks", {}, "core.hooksPath"),
    ],
)
def test_what_cannot_be_kept_is_refused(start, project, setup, settings, reason):
    bash(setup, project)
    with pytest.raises(UsageError, match=reason):
        start(sandbox="workspace", **settings)
    assert not (project / ".git/commondir").exists()
    assert not list(paths.state_dir().glob("sessions/*"))


def test_no_start_where_there_is_no_sandbox(start, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(UsageError, match="Install the package bubblewrap"):
        start(sandbox="workspace")
    (tmp_path / "bwrap").write_text(
        "#!/bin/sh\necho 'bwrap: No permissions to create a namespace' >&2; exit 1"
    )
    (tmp_path / "bwrap").chmod(0o755)
    with pytest.raises(UsageError, match=r"No permissions to create a namespace.*AppArmor"):
        start(sandbox="read-only")
    monkeypatch.setattr(sys, "platform", "darwin")
    with pytest.raises(UsageError, match="needs Linux"):
        start(sandbox="workspace")
