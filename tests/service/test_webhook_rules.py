"""Webhook URL validation, settings and retry delays. No test here opens a connection."""

import base64

import pytest

from exemplar_jobs.runtime.errors import SetupError
from exemplar_jobs.runtime.settings import load_settings
from exemplar_jobs.runtime.webhook_urls import parse_allowed_target
from exemplar_service.webhooks.retries import (
    JITTER,
    Failure,
    compute_retry_delay,
    compute_throttle_seconds,
)
from tests.support.receiver import SECRET

PREFIXES = ["https://app.example/hooks/", "http://[::A]:81", "https://bücher.example/a b"]


@pytest.mark.parametrize(
    ("url", "sent_path"),
    [
        ("https://app.example/hooks", "/hooks"),
        ("https://app.example/hooks/1?next=/../x", "/hooks/1?next=/../x"),
        ("HTTPS://App.Example:443/hooks/", "/hooks/"),
        ("https://app.example/other/../hooks/./1", "/hooks/1"),
        ("https://app.example/%68ooks/a%2Fb/..c", "/%68ooks/a%2Fb/..c"),
        ("http://[::a]:81", "/"),
        ("https://xn--bcher-kva.example/a%20b/é", "/a%20b/%C3%A9"),
    ],
)
def test_a_url_under_a_prefix_is_sent_as_it_was_compared(url, sent_path):
    assert parse_allowed_target(url, PREFIXES).url.raw_path.decode() == sent_path


@pytest.mark.parametrize(
    ("url", "reason"),
    [
        ("http://app.example/hooks", "scheme, host or port"),
        ("http://app.example:443/hooks", "scheme, host or port"),
        ("https://app.example:8443/hooks", "scheme, host or port"),
        ("https://app.example.other.example/hooks", "scheme, host or port"),
        ("https://sub.app.example/hooks", "scheme, host or port"),
        ("https://other.example/https://app.example/hooks", "scheme, host or port"),
        ("https://other.example?app.example/hooks", "scheme, host or port"),
        ("https://app.example@other.example/hooks", "user name"),
        ("https://other.example\\@app.example/hooks", "user name"),
        ("https://name:word@app.example/hooks", "user name"),
        ("https://app%2Eexample/hooks", "plain host"),
        ("https://app.example:0/hooks", "port from 1"),
        ("https://app.example:65979/hooks", "port from 1"),
        ("https://app.example/hooksmith", "a path"),
        ("https://app.example/Hooks", "a path"),
        ("https://app.example//hooks", "a path"),
        ("https://app.example/?/hooks", "a path"),
        ("https://app.example/hooks%2F1", "a path"),
        ("https://app.example/hooks/../admin", "a path"),
        ("https://app.example/hooks/%2e%2E/admin", "disguised"),
        ("https://app.example/hooks/%252e%252e/admin", "disguised"),
        ("https://app.example/hooks/..%2Fadmin", "disguised"),
        ("https://app.example/hooks/a\\..\\..\\admin", "disguised"),
        ("https://app.example/hooks/..;/admin", "disguised"),
        ("https://app.example/hooks#part", "fragment"),
        ("https://app.example/hooks/\r\nHost: other", "not a valid URL"),
        ("https://app.example:port/hooks", "not a valid URL"),
        ("https://xn--/hooks", "not a valid URL"),
        ("ftp://app.example/hooks", "must start with"),
        (" https://app.example/hooks", "must start with"),
        ("app.example/hooks", "must start with"),
        ("", "must start with"),
    ],
)
def test_any_other_url_is_refused_with_its_reason(url, reason):
    with pytest.raises(ValueError, match=reason):
        parse_allowed_target(url, PREFIXES)


@pytest.mark.parametrize(
    ("prefixes", "secret", "message"),
    [
        ("https://app.example", "", "WEBHOOK_SECRET: must be set beside"),
        ("https://app.example", "whsec_c2hvcnQ=", "WEBHOOK_SECRET: must be whsec_"),
        ("https://app.example", "a phrase of one's own, not base64", "SECRET: must be whsec_"),
        ("https://app.example", f"{SECRET},whsec_é", "WEBHOOK_SECRET: must be whsec_"),
        ("https://app.example,app.example", SECRET, "PREFIXES: prefix 2 must start with"),
        ("https://*.example", SECRET, "PREFIXES: prefix 1 must have a plain host"),
        ("https://app.example/?key=1", SECRET, "PREFIXES: prefix 1 must not have a query"),
        ("https://a:b@app.example", SECRET, "PREFIXES: prefix 1 must not hold a user name"),
    ],
)
def test_bad_settings_stop_the_start_and_are_not_quoted(prefixes, secret, message, monkeypatch):
    monkeypatch.setenv("EXEMPLAR_WEBHOOK_PREFIXES", prefixes)
    monkeypatch.setenv("EXEMPLAR_WEBHOOK_SECRET", secret)
    with pytest.raises(SetupError, match=message) as raised:
        load_settings({})
    assert [text for text in (prefixes, secret) if text and text in str(raised.value)] == []


def make_secret(byte_count):
    return "whsec_" + base64.b64encode(bytes(byte_count)).decode()


@pytest.mark.parametrize("byte_counts", [[16], [23], [65], [16, 32], [32, 15]])
def test_secret_outside_24_to_64_bytes_is_rejected(byte_counts):
    with pytest.raises(SetupError, match="24 to 64 random bytes"):
        load_settings({"webhook_secret": list(map(make_secret, byte_counts))})


@pytest.mark.parametrize("byte_counts", [[24], [64], [32, 16], [32, 65]])
def test_valid_secret_may_replace_one_of_invalid_length(byte_counts):
    settings = load_settings({"webhook_secret": list(map(make_secret, byte_counts))})
    assert len(settings.webhook_secret) == len(byte_counts)


def test_throttle_follows_retry_after_or_else_doubles_up_to_a_minute():
    overload = Failure("", is_overload=True)
    assert [compute_throttle_seconds(overload, attempt) for attempt in (1, 3, 25)] == [1, 4, 60]
    assert compute_throttle_seconds(overload._replace(retry_after_seconds=900), 1) == 900
    assert compute_throttle_seconds(Failure("", retry_after_seconds=900), 1) is None


def test_retry_delays_double_up_to_six_hours_and_stop_at_the_last_attempt():
    *delays, last = [compute_retry_delay(Failure(""), attempt, 25) for attempt in range(1, 26)]
    min_delay = [2**power for power in range(15)] + [6 * 3600] * 9
    assert all(
        low <= delay <= low * (1 + JITTER) for low, delay in zip(min_delay, delays, strict=True)
    )
    assert last is None
    assert compute_retry_delay(Failure("", retry_after_seconds=float("inf")), 1, 25) == 6 * 3600
