import json
import logging
import os
import random
import tempfile
from pathlib import Path
from threading import Thread

# Before transformers is imported, and inherited by the commands that tests start.
_cache = tempfile.TemporaryDirectory()
os.environ.update(HF_HUB_OFFLINE="1", LEGALTURK_CACHE=_cache.name, OMP_NUM_THREADS="1")
os.environ.update(HF_HUB_ETAG_TIMEOUT="10")  # the default. An inherited value of several weeks overflows in httpcore2

import pytest  # noqa: E402
import torch  # noqa: E402
from click.testing import CliRunner  # noqa: E402
from cuda_mocks import mock_cuda_graphs, mock_flash_attention  # noqa: E402
from files import DOCUMENTS  # noqa: E402
from hub_server import TOKEN, MockHubServer  # noqa: E402
from hypothesis import HealthCheck, settings  # noqa: E402
from toy_data import ToyData  # noqa: E402

from bias.cli.commands import app as bias_app  # noqa: E402
from legalturk.cli.commands import app  # noqa: E402
from legalturk.cli.commands import run_finetune_command as finetune_main  # noqa: E402
from legalturk.cli.commands import run_pretrain_command as pretrain_main  # noqa: E402
from legalturk.corpus.tokenizer import train_tokenizer  # noqa: E402

_SEEDED = {"derandomize": True, "deadline": None, "max_examples": 60, "database": None}
settings.register_profile("seeded", **_SEEDED, suppress_health_check=[HealthCheck.function_scoped_fixture])
settings.load_profile("seeded")


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not (
        torch.cuda.is_available() and torch.cuda.get_device_capability() >= (8, 0)
    ):
        pytest.skip("needs an Ampere or newer GPU")


@pytest.fixture
def flash_on_cpu():
    with mock_flash_attention() as mock:
        yield mock


@pytest.fixture
def graphs_on_cpu(monkeypatch):
    return mock_cuda_graphs(monkeypatch)


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.argv", ["train_pretrain.py"])
    for package in ("legalturk", "bias"):
        monkeypatch.setattr(
            logging.getLogger(package), "handlers", []
        )  # a command's handler holds the stream of its test


@pytest.fixture(scope="session")
def documents():
    return DOCUMENTS


@pytest.fixture(scope="session")
def tokenizer(documents):
    return train_tokenizer(lambda: documents, 600)


@pytest.fixture(scope="session")
def large_corpus(documents, tmp_path_factory):
    """Enough tokens to measure masking fractions: the sample's paragraphs, recombined."""
    paragraphs = [paragraph for document in documents for paragraph in document.split("\n\n")]
    rng = random.Random(0)
    file = tmp_path_factory.mktemp("corpus") / "large.jsonl"
    file.write_text("".join(json.dumps({"text": "\n\n".join(rng.sample(paragraphs, 6))}) + "\n" for _ in range(300)))
    return file


@pytest.fixture(scope="session")
def reference_data():
    if "LEGALTURK_TEST_DATA" not in os.environ:
        pytest.skip("needs the reference data")
    return Path(os.environ["LEGALTURK_TEST_DATA"], "turkish")


@pytest.fixture(scope="session")
def bias_data(reference_data):
    return reference_data.with_name("bias")


@pytest.fixture
def legalturk():
    """Run `legalturk ARGUMENTS` in this process. Return its stdout, or with `fails=True` its error message."""
    return _make_click_runner(app)


@pytest.fixture
def bias_command():
    """As the `legalturk` fixture, for `python -m bias`."""
    return _make_click_runner(bias_app)


def _make_click_runner(app):
    def run(*arguments, fails=False):
        result = CliRunner().invoke(app, [str(argument) for argument in arguments], catch_exceptions=False)
        assert bool(result.exit_code) == fails, result.output
        run.messages = result.stderr
        return result.output if fails else result.stdout_bytes.decode()

    return run


def _make_hydra_runner(main, capsys):
    def run(*arguments):
        main([str(argument) for argument in arguments])
        captured = capsys.readouterr()
        run.messages = captured.err
        results = [json.loads(line) for line in captured.out.splitlines()]
        return results[0] if len(results) == 1 else results

    def get_error(*arguments):
        with pytest.raises(SystemExit) as stop:
            run(*arguments)
        assert "\n" not in stop.value.code
        return stop.value.code

    run.get_error = get_error
    return run


@pytest.fixture
def pretrain(capsys):
    """Run `train_pretrain.py ARGUMENTS` in this process, and return the JSON result of each run."""
    return _make_hydra_runner(pretrain_main, capsys)


@pytest.fixture
def get_pretrain_error(pretrain):
    """Return the error message of `train_pretrain.py ARGUMENTS`."""
    return pretrain.get_error


@pytest.fixture
def finetune(capsys):
    """As the `pretrain` fixture, for `train_finetune.py`."""
    return _make_hydra_runner(finetune_main, capsys)


@pytest.fixture
def hub(monkeypatch, tmp_path):
    with MockHubServer() as server:
        Thread(target=server.serve_forever, daemon=True).start()
        for name, value in {
            "ENDPOINT": server.url,
            "HF_HUB_OFFLINE": False,
            "HF_TOKEN_PATH": str(tmp_path / "none"),
        }.items():
            monkeypatch.setattr(f"huggingface_hub.constants.{name}", value)
        monkeypatch.setenv("HF_TOKEN", TOKEN)
        yield server
        server.shutdown()


@pytest.fixture(scope="session")
def toy_data(tmp_path_factory):
    """A small encoder, a dataset for each task, and the overrides that select them."""
    return ToyData(tmp_path_factory.mktemp("gizli"))
