"""Mutated logs of Redis: each is kept, cut back to a whole transaction, or refused untouched."""

import random
from collections import Counter

import pytest

from exemplar_jobs.redis_store.aof import AppendOnlyFile
from exemplar_jobs.runtime.errors import SetupError
from exemplar_service.serve.aof_repair import repair_aof

MANIFEST, BASE = "appendonly.aof.manifest", "appendonly.aof.1.base.aof"
EARLIER, LAST = "appendonly.aof.1.incr.aof", "appendonly.aof.2.incr.aof"
LISTING = f"file {BASE} seq 1 type b\nfile {EARLIER} seq 1 type i\nfile {LAST} seq 2 type i\n"
TOKENS = [
    *(b"\r\n", b"\n", b"*", b"$", b"*0\r\n", b"*-1\r\n", b"$-1\r\n", b"*9999999999\r\n"),
    *(b"$9999999999\r\n", b"9" * 5000, b"*1\r\n$5\r\nMULTI\r\n", b"*1\r\n$4\r\nEXEC\r\n"),
    *(bytes(1), bytes(600), b"\xff\xfe", b"../", b"/", b"x" * 300, b"file ", b" type i"),
]
STRAY_NAMES = ["copy.incr.aof", ".incr.aof", "a.b.incr.aof", "a.².incr.aof", "temp-1.aof"]


def encode_command(*arguments):
    strings = (b"$%d\r\n%b\r\n" % (len(argument), argument) for argument in arguments)
    return b"*%d\r\n" % len(arguments) + b"".join(strings)


def generate_transactions(generator):
    def generate_command():
        value = generator.choice([generator.randbytes(generator.randrange(40)), *TOKENS[:8]])
        return encode_command(b"SET", b"key", value)

    return [
        encode_command(b"MULTI") + generate_command() + encode_command(b"EXEC")
        if generator.random() < 0.5
        else generate_command()
        for _ in range(generator.randrange(4))
    ]


def mutate_content(content, generator):
    """Returns the mutated bytes, and the count of leading bytes that are unchanged."""
    intact_count = len(content)
    for _ in range(generator.randint(1, 3)):
        start = generator.randint(0, len(content))
        end = generator.choice([start, start + 1, start + generator.randrange(30), len(content)])
        inserted = generator.choice([b"", generator.randbytes(1), generator.choice(TOKENS)])
        content, intact_count = content[:start] + inserted + content[end:], min(intact_count, start)
    return content, intact_count


def check_mutated_log(directory, seed):
    """Returns the outcome: `kept`, `truncated` or `refused`."""
    generator = random.Random(seed)
    transactions = {name: generate_transactions(generator) for name in (BASE, EARLIER, LAST)}
    files = {name: b"".join(parts) for name, parts in transactions.items()}
    files[MANIFEST] = LISTING.encode()
    target = generator.choice([MANIFEST, BASE, EARLIER, LAST, LAST])
    files[target], intact_count = mutate_content(files[target], generator)
    if generator.random() < 0.1:
        files[generator.choice(STRAY_NAMES)] = b"stray"
    for path in directory.iterdir():
        path.unlink()
    for name, content in files.items():
        (directory / name).write_bytes(content)

    AppendOnlyFile(directory).preallocate()
    AppendOnlyFile(directory).is_synced()
    try:
        repair_aof(directory, load_failed=generator.random() < 0.7)
        outcome = "kept"
    except SetupError as error:
        assert str(directory) in str(error), seed  # noqa: PT017
        outcome = "refused"
    for name, content in files.items():
        if (remaining := (directory / name).read_bytes()) != content:
            assert (outcome, name) == ("kept", target), seed
            assert name == LAST or (name == EARLIER and not files[LAST]), seed
            assert content.startswith(remaining), seed
            end = 0
            for transaction in transactions[name]:
                end += len(transaction)
                assert end <= len(remaining) or end > intact_count, seed
            outcome = "truncated"
    return outcome


def test_a_mutated_log_is_repaired_or_refused(tmp_path):
    outcomes = Counter(check_mutated_log(tmp_path, seed) for seed in range(500))
    assert set(outcomes) == {"kept", "truncated", "refused"}


@pytest.mark.parametrize("is_present", [False, True])
def test_a_log_with_a_missing_or_empty_manifest_is_refused(tmp_path, is_present):
    (tmp_path / LAST).write_bytes(encode_command(b"SET", b"key", b"value"))
    if is_present:
        (tmp_path / MANIFEST).touch()
    with pytest.raises(SetupError, match="manifest"):
        repair_aof(tmp_path, load_failed=False)
