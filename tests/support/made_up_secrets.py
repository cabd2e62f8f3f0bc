"""Made-up secrets, and a search for them that shares no code with masking."""

import string

_ALPHABETS = ("0123456789abcdef", string.ascii_letters + string.digits + "-_", string.ascii_letters + "+/19")


def made_up(rng, length=None):
    length = length or rng.choice([12, 13, 20, 32, 40, 51, 108, 164, 300])
    return "k" + "".join(rng.choices(rng.choice(_ALPHABETS), k=length - 1))


def leaks(secrets, text):
    """Every twelve characters in a row of a secret that `text` holds."""
    runs = (secret[start : start + 12] for secret in secrets for start in range(len(secret) - 11))
    return [run for run in runs if run in text]
