"""The run directory. It is locked while in use, resumed only with the same settings, and never overwritten."""

import json
import secrets
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

import yaml
from filelock import FileLock, Timeout

from legalturk import atomic
from legalturk.errors import RunMismatchError, UserError
from legalturk.migration import upgrade_run_record
from legalturk.outputs import OutputDirectory, check_directory, has_json_keys

FORMAT = 2  # of run.json. A change to its keys or their meaning needs a step in `upgrade_run_record`
_RECORD = "run.json"
_LOCK = ".lock"
_RESULT_PATTERNS = (
    *(f"model/{name}" for name in ("config.json", "model*.safetensors*", "tokenizer*.json", "README.md")),
    *(f"model/{name}" for name in ("vocab.txt", "special_tokens_map.json", "added_tokens.json")),
    *(f"splits/{name}.jsonl" for name in ("train", "validation", "test")),
    *("report.html", "keywords.txt", "history.json"),
)


@dataclass(frozen=True)
class RunPolicy:
    """How a run prepares its inputs. It is recorded when the run starts, and a resume uses the recorded values.

    Attributes:
        cleaning_rules_version: The version of the rules that cleaned a pre-training run's documents.
        allows_long_number_tokens: Whether the saved vocabulary may have tokens with five or more digits, which
            training the tokenizer again would not give.
        inherits_labels: Whether the labels of `model.init_from` are kept, with their rows of the output layer.
        inherits_splits: Whether the texts that `model.init_from` was trained on stay out of the held-out sets.
        validates_splits: Whether the task's `validate_splits` is applied.
        preserves_label_ids: Whether classes follow a `ClassLabel` or integer labels, instead of alphabetical order.
    """

    cleaning_rules_version: int | None = None
    allows_long_number_tokens: bool = False
    inherits_labels: bool = True
    inherits_splits: bool = True
    validates_splits: bool = True
    preserves_label_ids: bool = True


def is_run_directory(directory: Path) -> bool:
    return (directory / _RECORD).exists() and (directory / "config.yaml").exists()


def read_run_policy(directory: Path) -> RunPolicy:
    """Return the policy of the run in `directory`, or the default one if no run has started there."""
    directory = directory.expanduser()
    return RunPolicy(**_read_record(directory)["policy"]) if _has_record(directory) else RunPolicy()


def _has_record(directory: Path) -> bool:
    return has_json_keys(directory / _RECORD, "format", "identity")


def _read_record(directory: Path) -> dict[str, Any]:
    """Return the content of `run.json` in the current format."""
    stored = json.loads((directory / _RECORD).read_bytes())
    if stored["format"] > FORMAT:
        raise UserError(f"output_dir={directory} was written by a newer legalturk. Upgrade to resume it.")
    return upgrade_run_record(stored)


def generate_run_id() -> str:
    """Return the name of a new run directory. The jobs of a sweep share one."""
    return f"{datetime.now():%Y-%m-%d-%H%M%S}-{secrets.token_hex(2)}"


class RunDirectory:
    """Only the main process calls its methods."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.checkpoints = path / "checkpoints"
        self.model = path / "model"
        self.splits = path / "splits"
        self.config = path / "config.yaml"
        self.metrics = path / "metrics.json"  # written last: it marks the run as finished
        self.output = OutputDirectory(path, "run", _RESULT_PATTERNS)
        self._lock = FileLock(path / _LOCK, blocking=False)

    def check_available(self, resume: bool) -> None:
        has_run = _has_record(self.path)
        check_directory(self.path, "a run directory", is_expected=has_run)
        if has_run and not resume:
            advice = "" if self.metrics.exists() else ", or add resume=true to continue it"
            raise UserError(f"output_dir={self.path} already holds a run. Choose another directory{advice}.")
        if not self.metrics.exists():
            self.output.check_files()

    def open(self, resume: bool, identity: Mapping[str, Any], policy: RunPolicy, config: Mapping[str, Any]) -> None:
        """`identity` holds the values that determine the result, which a resumed run must repeat."""
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            self._lock.acquire()
        except Timeout as error:
            raise UserError(f"output_dir={self.path} is in use by a run that is still running.") from error
        except OSError as error:
            raise UserError(f"output_dir={self.path} cannot be written to: {error.strerror}.") from error
        self.check_available(resume)
        if has_record := (self.path / _RECORD).exists():
            self._require_same(identity)
        self.output.delete_temporary_files()
        atomic.delete_stale_directories(self.checkpoints)
        if not has_record:
            self.write_json(_RECORD, {"format": FORMAT, "identity": identity, "policy": asdict(policy)})
        if not self.config.exists():
            text = yaml.safe_dump(dict(config), allow_unicode=True, sort_keys=False)
            self.output.write_text(self.config.name, text, private=False)

    def close(self) -> None:
        self._lock.release()

    def write_json(self, name: str, content: object) -> None:
        self.output.write_text(name, json.dumps(content, indent=2, ensure_ascii=False) + "\n", private=False)

    def _require_same(self, identity: Mapping[str, Any]) -> None:
        record = _read_record(self.path)
        stored_identity, unknown_keys = record["identity"], record.get("unknown_keys", ())
        changes = [
            f"{key} was {stored_identity.get(key, 'unset')} and is now {identity.get(key, 'unset')}"
            for key in {**stored_identity, **identity}
            if stored_identity.get(key) != identity.get(key) and key not in unknown_keys
        ]
        if changes:
            weights = self.model if self.metrics.exists() else self.checkpoints / "checkpoint-N"
            raise RunMismatchError(
                f"output_dir={self.path} holds another run, so resume=true cannot continue it: {'; '.join(changes)}. "
                f"To keep its own settings, use --config-dir {self.path} --config-name config resume=true. "
                "If the files that it reads have changed, restore them. "
                f"Otherwise choose another directory, where model.init_from={weights} continues from its weights.",
                f"{self.path} holds another run: {'; '.join(changes)}",
            )
