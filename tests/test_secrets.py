"""A whole session handles secrets in every way, and none of them gets out."""

import random

import pytest

from lazarus import cli
from lazarus.data import masking
from tests.support.driving import play, results
from tests.support.made_up_secrets import leaks, made_up
from tests.support.model_server import call, say

NAMES = ("KIMI_API_KEY", "GITHUB_TOKEN", "AWS_SECRET_ACCESS_KEY", "DB_PASSWORD", "SERVICE_API_KEY")


@pytest.fixture
def exports(capfd, monkeypatch):
    """Every masked export of a session, made as if from a shell that has none of its secrets."""

    def exports(folder):
        for name in NAMES:
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setattr(masking, "_known", masking._Known())
        texts = {}
        for format in ("html", "ipynb", "atif"):
            capfd.readouterr()
            assert cli.main(["export", str(folder), "--format", format]) == 0
            texts[format] = capfd.readouterr().out
        return texts

    return exports


def stored(folder):
    files = [folder / "journal.jsonl", *(folder / "jobs").iterdir()]
    return {file.name: file.read_text() for file in files if file.is_file()}


def cells_that_handle(secret, name, rng):
    """The file `name` holds the secret somewhere in a long line, between the lines "first" and "last"."""
    width, cut = rng.randint(13, 90), rng.randint(13, 260)
    return [
        f"read({name!r})",
        f"edit({name!r}, 'first\\nwrong', 'x')",
        f"edit({name!r}, 'last', 'final')",
        f"sh('cp {name} {name}.bak; fold -w {width} {name}; cut -c 1-{cut} {name}')",
        f"sh('tail -c {cut} {name} >&2')",
        f"sh('echo {' ' * rng.randrange(200)}' + open({name!r}).read().split()[2] + '; exit 1', quiet=True)",
        f"sh('cat {name}; seq 5', tail=1)\nsh('cat {name}', background=True).wait()",
        f"for letter in open({name!r}).read(): print(letter, end='', flush=True)",
        f"print('.' * {rng.randrange(600)}, open({name!r}).read() * 9)",
        f"raise ValueError(open({name!r}).read()[:{cut}])",
        f"write('{name}.new', {'.' * rng.randrange(200) + ' ' + secret!r})",
    ]


@pytest.mark.parametrize("seed", range(2))
def test_no_twelve_characters_of_a_secret_get_out(seed, start, model, project, monkeypatch, exports):
    rng = random.Random(seed)
    lengths = [164, *rng.sample([12, 13, 20, 32, 40, 51, 108, 300], len(NAMES) - 1)]
    secrets = [made_up(rng, length) for length in lengths]
    cells, files = ["sh('env')"], {}
    for number, (variable, secret) in enumerate(zip(NAMES, secrets, strict=True)):
        monkeypatch.setenv(variable, secret)
        files[f"file{number}"] = f"first\n{'#' * rng.randint(1, 199)} {secret} #\nlast\n"
        (project / f"file{number}").write_text(files[f"file{number}"])
        cells += cells_that_handle(secret, f"file{number}", rng)
    agent = start(tool_output_limit_kib=1)
    calls = [call("python", code=code) for code in cells]
    stream = play(agent, model, say("", *calls), task=f"Use {secrets[1]}.")
    folder = agent.status.directory

    places = {"requests": repr([request.body for request in model.requests]), "events": repr(stream)}
    places |= {"diff": agent.diff(), **stored(folder), **exports(folder)}
    assert {place: found for place, text in places.items() if (found := leaks(secrets, text))} == {}
    assert "[masked]" in places["html"]
    for (name, text), secret in zip(files.items(), secrets, strict=True):
        assert (project / name).read_text() == text.replace("last", "final")
        assert (project / f"{name}.bak").read_text() == text.replace("last", "final")
        assert (project / f"{name}.new").read_text().endswith(f" {secret}")


def test_a_command_gets_the_users_secret_and_ordinary_values_are_shown(start, model, project, monkeypatch):
    monkeypatch.setenv("GITHUB_TOKEN", token := made_up(random.Random(0), 40))
    monkeypatch.setenv("GIT_AUTHOR_NAME", "Ada Augusta Lovelace")
    [shown] = results(play(start(), model, "!echo $GITHUB_TOKEN $GIT_AUTHOR_NAME | tee out"))
    assert shown == "[masked] Ada Augusta Lovelace"
    assert (project / "out").read_text() == f"{token} Ada Augusta Lovelace\n"


def test_no_unchanged_line_of_an_ignored_file_is_stored_or_exported(agent, model, project, exports):
    (project / ".gitignore").write_text(".env\n")
    (project / ".env").write_text("USER=ada\nDEBUG=0\nPASSWORD=never-seen-by-the-model\nLEVEL=no-secret\n")
    play(agent, model, "edit('.env', 'DEBUG=0', 'DEBUG=1')\nsh('cp .env .env.bak')")
    places = stored(agent.status.directory) | exports(agent.status.directory)
    assert [place for place, text in places.items() if "never-seen" in text] == []
    assert "no-secret" not in places["journal.jsonl"]
    assert r"@@ -2,1 +2,1 @@\n-DEBUG=0\n+DEBUG=1" in places["journal.jsonl"]


def test_an_export_masks_the_secrets_of_env_files_that_are_gone(agent, model, project, exports):
    names = [".env", "a b/prod.env", 'a"b/.env_local', ".env.example", ".env2", ".env.distributed"]
    secrets = [made_up(random.Random(seed), 30) for seed in range(len(names))]
    for name, secret in zip(names, secrets, strict=True):
        (project / name).parent.mkdir(exist_ok=True)
        (project.parent / f"{names.index(name)}.txt").write_text(f"PASSWORD={secret}\n")
    play(
        agent, model, f"import shutil\nfor n, name in enumerate({names}): shutil.copy(f'../{{n}}.txt', name)"
    )
    for name in names:
        (project / name).unlink()
    page = exports(agent.status.directory)["html"]
    assert [secret in page for secret in secrets] == [False] * len(names)


@pytest.mark.also_far
def test_secrets_that_are_only_in_env_files_are_masked(start, model, project):
    rng = random.Random(0)
    top, nested, in_url, example = (made_up(rng, 32) for _ in range(4))
    (project / ".gitignore").write_text(".env.local\n")
    (project / ".env").write_text(f"# Keys\r\nexport STRIPE_SECRET_KEY='{top}'\r\nREGION=europe-west-ten\r\n")
    (project / ".env.example").write_text(f"STRIPE_SECRET_KEY={example}\n")
    (project / "apps/api").mkdir(parents=True)
    (project / "apps/api/.env.local").write_text(
        f'JWT_SECRET="{nested}"\nDATABASE_URL=postgres://app:{in_url}@db/app\nTOKEN=$(pass-show-the-token)\n'
    )
    [shown] = results(play(start(), model, "!cat .env .env.example apps/api/.env.local"))
    assert shown.splitlines() == [
        "# Keys",
        "export STRIPE_SECRET_KEY='[masked]'",
        "REGION=europe-west-ten",
        f"STRIPE_SECRET_KEY={example}",
        'JWT_SECRET="[masked]"',
        "DATABASE_URL=postgres://app:[masked]@db/app",
        "TOKEN=$(pass-show-the-token)",
    ]


@pytest.mark.parametrize(
    ("line", "text", "shown"),
    [
        ("URL=postgres://app:${POSTGRES_PASSWORD}@db/app", "POSTGRES_PASSWORD", "POSTGRES_PASSWORD"),
        ('AUTHORIZATION="Bearer ${GITHUB_TOKEN}"', "GITHUB_TOKEN", "GITHUB_TOKEN"),
        ("API_KEY=your_anthropic_api_key", "anthropic_api_key", "anthropic_api_key"),
        ("PASSWORD_HASHER=django.contrib.auth.Argon2Hasher", "django.contrib.auth", "django.contrib.auth"),
        ("API_TOKEN= #put_the_Configuration2_here", "the_Configuration2", "the_Configuration2"),
        ("DB_PASSWORD='$uperS3cretPassw0rd99'", "$uperS3cretPassw0rd99", "[masked]"),
        (r'DB_PASSWORD="ab\"Cd3fgh1jkLmn0pq"', "Cd3fgh1jkLmn0pq", "[masked]"),
        ('A="open\nAPI_TOKEN=Zx81kQpw73LmNaa9\nB="x"', "Zx81kQpw73LmNaa9", "[masked]"),
        ("#API_TOKEN=Qq47hTrw02PnBcc5", "Qq47hTrw02PnBcc5", "[masked]"),
    ],
)
def test_an_env_file_gives_up_its_secrets_and_no_ordinary_word(project, line, text, shown):
    (project / ".env").write_text(f"{line}\n")
    masking.learn_env_files(project, [".env"])
    assert masking.mask(text) == shown


@pytest.mark.parametrize(
    ("name", "is_masked"),
    [
        *((name, True) for name in (".env2", ".envrc", ".env.distributed", "sample-app.env", "district.env")),
        *((name, False) for name in (".env.dist", ".env.local.example", "sample.env", "app.template.env")),
        ("app.environment.ts", False),
    ],
)
def test_only_a_whole_last_word_makes_an_env_file_an_example(project, name, is_masked):
    (project / name).write_text(f"TOKEN={(secret := made_up(random.Random(0), 32))}\n")
    masking.learn_env_files(project, [name])
    assert masking.mask(secret) == ("[masked]" if is_masked else secret)


def test_any_parameter_of_an_endpoint_whose_name_suggests_a_secret_is_one():
    url = "https://example.invalid/v1?version=2&authcode=in-plain-words&token=a%2Bb"
    assert set(masking.in_endpoint_url(url)) == {"in-plain-words", "a%2Bb", "a+b"}


def test_an_endpoints_password_is_found_though_its_user_is_a_mail_address():
    assert "Pw7-of-Ada" in masking.in_endpoint_url("https://ada@example.invalid:Pw7-of-Ada@localhost/v1")


@pytest.mark.also_far
def test_a_secret_that_only_the_project_knows_is_not_overwritten_by_its_mark(start, model, project):
    (project / "api").mkdir()
    (project / "api/.env").write_text(text := f"TOKEN={made_up(random.Random(1), 32)}\n")
    shown = results(play(start(), model, "!cat api/.env", "write('api/.env', 'TOKEN=[masked]')"))
    assert shown[0].strip() == "TOKEN=[masked]"
    assert (project / "api/.env").read_text() == text


def test_a_cell_that_writes_masked_text_back_is_not_run(start, model, project, monkeypatch):
    monkeypatch.setenv("GITHUB_TOKEN", token := made_up(random.Random(0), 40))
    (project / ".env").write_text(text := f"DEBUG=0\nTOKEN={token}\n")
    rewrite = r"open('.env', 'w').write('DEBUG=1\nTOKEN=[masked]\n')"
    _, refusal = results(play(start(), model, "!cat .env", rewrite))
    assert "the mark stands for a secret" in refusal
    assert (project / ".env").read_text() == text


def test_a_users_own_cell_runs_with_the_secret_that_it_holds(start, project, monkeypatch):
    monkeypatch.setenv("GITHUB_TOKEN", token := made_up(random.Random(0), 40))
    agent = start()
    list(agent.execute(f"!echo {token} > token"))
    assert (project / "token").read_text() == f"{token}\n"
    assert leaks([token], repr(stored(agent.status.directory))) == []


def test_write_refuses_masked_text_that_came_from_a_log(start, model, project, monkeypatch):
    monkeypatch.setenv("GITHUB_TOKEN", token := made_up(random.Random(0), 40))
    (project / "token").write_text(f"{token}\n")
    code = "job = sh('cat token', background=True); job.wait()\nwrite('token', job.log.read_text())"
    assert "only how a secret is shown to you" in results(play(start(), model, code))[0]
    assert (project / "token").read_text() == f"{token}\n"
