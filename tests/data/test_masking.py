import json
import random
import string
from pathlib import Path

import msgspec
import pytest

from lazarus.data import masking, secret_values
from lazarus.journal.fingerprints import Fingerprints
from tests.support.made_up_secrets import leaks, made_up

TOKEN = "ghp_R4nd0mLettersAndD1gits0fAToken9Zq"
SAMPLE = Path(__file__).parent.parent / "samples/fingerprints-v1.jsonl"


@pytest.mark.parametrize(
    ("name", "value", "secret"),
    [
        ("GITHUB_TOKEN", TOKEN, TOKEN),
        ("GH_PAT", TOKEN, TOKEN),
        ("npm_config__authToken", TOKEN, TOKEN),
        ("STRIPE_KEY_2", TOKEN, TOKEN),
        ("SECRET_KEY_BASE", TOKEN, TOKEN),
        (
            "AWS_SECRET_ACCESS_KEY",
            "/K7MDENG/bPxRfiCY+madeUpKey1234567890abc",
            "/K7MDENG/bPxRfiCY+madeUpKey1234567890abc",
        ),
        ("PGPASSWORD", "plain words as a password", "plain words as a password"),
        ("MYSQL_PWD", "Xk9#mP2q", "Xk9#mP2q"),
        ("AUTH_HEADER_VALUE", f"Bearer {TOKEN}", TOKEN),
        ("DATABASE_URL", "postgres://app:hunter2%21hunter2@db.example/app", "hunter2%21hunter2"),
        ("SMTP_URL", f"smtp://ada@example.invalid:{TOKEN}@mail.example:587", TOKEN),
        ("REMOTE", f"https://{TOKEN}@git.example/repository", TOKEN),
        ("FEED", f"https://feed.example/all?page=2&access_token={TOKEN}", TOKEN),
        ("CONNECTION", f"Server=db.example;Password={TOKEN};Database=orders", TOKEN),
        ("CHAT_WEBHOOK_URL", f"https://chat.example/services/{TOKEN}", TOKEN),
        ("CLOUD_CREDENTIALS", json.dumps({"type": "service_account", "key": TOKEN}), TOKEN),
        ("DEPLOY_KEY", f"-----BEGIN PRIVATE KEY-----\n{TOKEN}\n-----END PRIVATE KEY-----", TOKEN),
    ],
)
def test_the_secret_in_a_variable_is_masked_and_the_rest_is_not(name, value, secret, monkeypatch):
    monkeypatch.setenv(name, value)
    masking.learn_environment("/project")
    assert masking.mask(value) == value.replace(secret, "[masked]")


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("SSH_AUTH_SOCK", "/tmp/ssh-XXXXa8Bc3D/agent.4242"),
        ("GIT_AUTHOR_NAME", "Ada Augusta Lovelace"),
        ("GIT_AUTHOR_EMAIL", "ada1815@example.invalid"),
        ("TOKENIZERS_PARALLELISM", "false-for-every-worker"),
        ("XAUTHORITY", "/run/user/1000/.mutter-Xwaylandauth.AB12CD"),
        ("GOOGLE_APPLICATION_CREDENTIALS", "/nowhere/keys/account.json"),
        ("SIGNING_KEY", "certs/server2024.pem"),
        ("SSH_PRIVATE_KEY", "~/.ssh/id_ed25519"),
        ("PASSWORD_STORE_DIR", "work-passwords"),
        ("OAUTH_TOKEN_ENDPOINT", "https://login.example/oauth2/token"),
        ("AUTH_SERVER", "https://login.example/realms/main"),
        ("AUTH_FLOW", "client_credentials"),
        ("SORT_KEY", "created_at_descending"),
        ("SECRET_NAME", "production-database-7"),
        ("PYTHON_KEYRING_BACKEND", "keyring.backends.null.Keyring"),
        ("KEYBOARD_LAYOUT", "us-intl-dvorak2b"),
        ("DATABASE_URL", "postgres://application_user@db.example:5432/app"),
        ("POSTGRES_PASSWORD", "postgres"),
        ("MAX_THINKING_TOKENS", "32000"),
        ("PWD", "/home/ada/Project2024/src"),
    ],
)
def test_an_ordinary_value_is_no_secret(name, value):
    assert not list(filter(secret_values.is_maskable, secret_values.find(name, value)))


def test_ordinary_text_that_a_secret_happens_to_hold_stays():
    masking.learn_environment("/srv/billing-service")
    for secret in ("billing-service-Pa55word", f"sk-ant-api03-{TOKEN}", f"{'A' * 20}{TOKEN}"):
        masking.register(secret)
    text = f"/srv/billing-service/a.py: key.startswith('sk-ant-api03-') {'A' * 40}"
    assert masking.mask(text) == text


@pytest.mark.parametrize("seed", range(30))
def test_no_cut_wrap_or_split_of_a_stream_exposes_a_secret(seed):
    rng = random.Random(seed)
    secrets = [made_up(rng) for _ in range(3)]
    for secret in secrets:
        masking.register(secret)
    parts = []
    for _ in range(20):
        secret = rng.choice(secrets)
        start = rng.choice([0, rng.randrange(len(secret))])
        parts += [" " * rng.choice([1, 2, 3, 5, 2000]), secret[start : start + rng.randint(1, 200)]]
    text = "".join(parts)
    masker, data, streamed = masking.StreamMasker(), text.encode(), b""
    while data:
        size = rng.choice([1, 1, 7, 60, 5000])
        streamed += masker.feed(data[:size]) + (masker.flush() if rng.random() < 0.3 else b"")
        data = data[size:]
    assert leaks(secrets, masking.mask(text)) == []
    assert leaks(secrets, (streamed + masker.flush()).decode()) == []


def test_a_run_is_found_at_every_offset_across_the_end_of_a_block():
    masking.register(TOKEN)
    for padding in range(2**14 - 20, 2**14 + 4):
        assert masking.mask("." * padding + TOKEN[5:17]) == "." * padding + "[masked]"


def test_a_stream_without_secrets_comes_out_unchanged():
    masking.register(TOKEN)
    data, masker = (
        "".join(random.Random(0).choices(f"{string.printable}é", k=3000)).encode(),
        masking.StreamMasker(),
    )
    assert b"".join(masker.feed(data[at : at + 5]) for at in range(0, len(data), 5)) + masker.flush() == data


def test_masking_never_splits_a_character():
    masking.register("пароль-от-базы-данных")
    assert masking.mask("король-от-базы-данны!") == "ко[masked]!"


def test_bytes_in_a_record_stay_exact():
    masking.register("QUJDREVGR0hJSktMTU5P")
    image = b"ABCDEFGHIJKLMNO"
    assert msgspec.json.decode(masking.masked_json([image]), type=list[bytes]) == [image]


def test_only_code_that_repeats_a_masked_value_counts_as_copying_it():
    masking.register(TOKEN)
    shown = ["API_KEY=[masked]\nDEBUG=0"]
    assert masking.copied_back(r"write('.env', 'A=1\nAPI_KEY=[masked]')", shown).endswith("API_KEY=[masked]")
    assert masking.copied_back("write('a.md', 'Keys are shown as [masked].')", shown) == ""


@pytest.mark.parametrize(
    "in_file",
    [
        lambda key: f"+KEY={key}\n+DEBUG=1\n",
        lambda key: f"+KEY={key[:-7]}\n+DEBUG=1\n" if len(key) > 100 else f"+'{key}'\n+DEBUG=1\n",
        lambda key: "".join(f"+  {key[at : at + 15]}\n" for at in range(0, len(key), 15)) + "+DEBUG=1\n",
    ],
    ids=["whole", "cut", "wrapped"],
)
@pytest.mark.parametrize("length", [12, 40, 164, 2000])
def test_a_later_process_recognises_a_secret_by_its_fingerprint(tmp_path, monkeypatch, length, in_file):
    (tmp_path / "jobs").mkdir()
    masking.register(key := made_up(random.Random(length), length))
    Fingerprints(tmp_path).save_new()
    Fingerprints(tmp_path).save_new()
    stored = (tmp_path / "jobs/fingerprints.jsonl").read_text()
    assert (stored.count("\n"), leaks([key], stored)) == (1, [])

    monkeypatch.setattr(masking, "_known", masking._Known())
    Fingerprints(tmp_path).learn_from(in_file(key).encode())
    assert leaks([key], masking.mask(in_file(key))) == []
    assert masking.mask(in_file(key)).endswith("+DEBUG=1\n")


def test_the_fingerprints_of_format_1_are_still_recognised(tmp_path):
    (tmp_path / "jobs").mkdir()
    (tmp_path / "jobs/fingerprints.jsonl").write_bytes(SAMPLE.read_bytes())
    Fingerprints(tmp_path).learn_from(f"+A={TOKEN}\n+B={TOKEN[::-1] * 3}\n".encode())
    assert masking.known_secrets() == (TOKEN, TOKEN[::-1] * 3)


@pytest.mark.parametrize(
    "secret", ['quote"and\\slash-0123', "nnnn-follows-a-line-break", "plain-words-as-a-password"]
)
def test_a_secret_is_masked_in_json_whatever_its_characters(secret):
    masking.register(secret)
    record = [secret, "\n" + secret[1:], json.dumps([secret])]
    assert json.loads(masking.masked_json(record)) == ["[masked]", "\n[masked]", '["[masked]"]']
