"""Token permissions, retries and Git LFS uploads, with the real client against a server on loopback."""

import random
import time
from email.utils import formatdate
from pathlib import Path

import pytest
from hub_server import READ_ONLY_TOKEN, MockRepository

WEIGHTS = random.Random(0).randbytes(50_000)


@pytest.fixture
def model_directory():
    Path("model").mkdir()
    Path("model/config.json").write_text("{}")
    Path("model/model.safetensors").write_bytes(WEIGHTS)
    return "model"


@pytest.fixture
def delays(monkeypatch):
    """The argument of each call to `time.sleep`, which returns immediately."""
    recorded_delays = []
    monkeypatch.setattr(time, "sleep", recorded_delays.append)
    return recorded_delays


def test_read_only_token_fails_before_training(pretrain, hub, monkeypatch):
    hub.repositories["buro/m"] = MockRepository(private=True)
    monkeypatch.setenv("HF_TOKEN", READ_ONLY_TOKEN)
    message = pretrain.get_error("hub.repo_id=buro/m", "trainer.max_steps=1")
    assert "write access to buro/m" in message and "read-only" in message
    assert not Path("runs").exists()


@pytest.mark.parametrize("status", [429, 503, None])
@pytest.mark.parametrize("path", ["/repos/create", "/auth-check", "/models/buro/m$", "/preupload/", "/commit/"])
def test_transient_failure_is_retried_with_backoff(legalturk, hub, model_directory, delays, path, status):
    hub.failures = [(path, status, {})] * 3
    legalturk("push", model_directory, "buro/m")
    assert delays == [1, 2, 4]
    assert hub.repositories["buro/m"].commits == [{"config.json": b"{}", "model.safetensors": WEIGHTS}]


def test_retry_waits_for_the_requested_delay(legalturk, hub, model_directory, delays):
    hub.failures = [
        ("/commit/", 429, {"Retry-After": "7"}),
        ("/commit/", 503, {"Retry-After": formatdate(time.time() + 100, usegmt=True)}),
        ("/commit/", 429, {"RateLimit": '"api";r=0;t=55'}),
        ("/commit/", 429, {"Retry-After": "soon"}),
    ]
    legalturk("push", model_directory, "buro/m")
    assert delays == [7, pytest.approx(95, abs=5), 55, 8]


@pytest.mark.parametrize(
    ("status", "headers", "expected_delays", "expected_message"),
    [
        (503, {}, [1, 2, 4, 8, 16], "Injected failure 503"),
        (429, {"Retry-After": "3600"}, [], "allows a retry in 3,600 s"),
        (400, {}, [], "Injected failure 400"),
    ],
)
def test_retries_are_bounded(
    legalturk, hub, model_directory, delays, status, headers, expected_delays, expected_message
):
    hub.failures = [("/commit/", status, headers)] * 10
    assert expected_message in legalturk("push", model_directory, "buro/m", fails=True)
    assert delays == expected_delays and not hub.repositories["buro/m"].commits


@pytest.mark.parametrize(("chunk_size", "part_count"), [(100_000, 1), (16_000, 4)])
@pytest.mark.parametrize("failure_count", [0, 1, 7])  # 7 exceeds the retries inside huggingface_hub
def test_lfs_upload_is_complete(
    legalturk, hub, model_directory, delays, monkeypatch, chunk_size, part_count, failure_count
):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_DISABLE_XET", True)
    hub.lfs_chunk_size, hub.failures = chunk_size, [("/lfs/parts/", 503, {})] * failure_count
    legalturk("push", model_directory, "buro/m")
    assert list(hub.lfs_objects.values()) == [WEIGHTS]
    assert [len(parts) for parts in hub.lfs_parts.values()] == [part_count]
    assert hub.repositories["buro/m"].files["model.safetensors"] == WEIGHTS and len(delays) == failure_count
