"""Upload a model to a Hub repository. Only model files are uploaded, and the repository is private by default."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from pathlib import Path
from typing import Any, Self

from huggingface_hub import CommitOperationAdd, HfApi, get_token
from huggingface_hub.utils import parse_ratelimit_headers

from legalturk.errors import UserError, get_first_line

log = logging.getLogger(__name__)

# An allowlist, since the other files of a run can contain training text or local paths.
MODEL_FILE_PATTERNS = (
    "README.md",
    "config.json",  # includes the labels and thresholds
    "model.safetensors",
    "model-?????-of-?????.safetensors",
    "model.safetensors.index.json",
    "special_tokens_map.json",
    "tokenizer.json",
    "tokenizer_config.json",
)
MAX_ATTEMPTS = 6
MAX_DELAY_SECONDS = 600
_TRANSIENT_STATUS_CODES = {408, 429, 500, 502, 503, 504}


def list_model_files(directory: Path) -> list[Path]:
    """Return the files in `directory` that may be uploaded."""
    return [file for pattern in MODEL_FILE_PATTERNS for file in sorted(directory.glob(pattern))]


def require_token() -> None:
    """Raise `UserError` if no Hugging Face token is configured."""
    if not get_token():
        raise UserError("Uploading needs a Hugging Face token with write access. Run `hf auth login`, or set HF_TOKEN.")


@dataclass(frozen=True)
class HubRepository:
    """A model repository on the Hugging Face Hub.

    Attributes:
        repo_id: `OWNER/NAME`.
        must_be_private: Raise `UserError` instead of uploading if the repository is public.
    """

    repo_id: str
    must_be_private: bool

    @classmethod
    def from_repo_id(cls, repo_id: str, private: bool = True) -> Self:
        """Create the repository if it does not exist, and check its visibility and the token's write access."""
        require_token()
        api = HfApi()
        full_repo_id = _call_with_retries(
            lambda: api.create_repo(repo_id, private=private, exist_ok=True).repo_id,
            f"{repo_id} cannot be created or opened",
        )
        # For an existing repository, `create_repo` succeeds with a read-only token.
        _call_with_retries(
            lambda: api.auth_check(full_repo_id, write=True),
            f"The check of the token's write access to {full_repo_id} failed",
        )
        repository = cls(full_repo_id, private)
        repository._check_visibility()
        return repository

    def upload_model(self, model_directory: Path, commit_message: str) -> str:
        """Upload the model files in one commit, so that a failure changes nothing. Return the repository's URL."""
        api = HfApi()

        def create_commit() -> None:
            self._check_visibility()  # it may have changed since the last check
            operations = [CommitOperationAdd(file.name, file) for file in list_model_files(model_directory)]
            api.create_commit(self.repo_id, operations, commit_message=commit_message)

        _call_with_retries(create_commit, f"The upload to {self.repo_id} failed")
        return f"{api.endpoint}/{self.repo_id}"

    def _check_visibility(self) -> None:
        model_info = _call_with_retries(lambda: HfApi().model_info(self.repo_id), f"{self.repo_id} cannot be opened")
        if self.must_be_private and not model_info.private:
            raise UserError(
                f"{self.repo_id} is public, and a model can reveal its training text. Choose another repository, "
                "or allow it with hub.private=false (--public for `legalturk push`)."
            )


def push_model(directory: Path, repo_id: str, private: bool = True) -> str:
    """Upload a trained model, as `legalturk push` does.

    Args:
        directory: The directory of a finished run, or a model directory.
        repo_id: `OWNER/NAME`. The repository is created if it does not exist.
        private: Create a private repository, and raise `UserError` if an existing one is public.

    Returns:
        The URL of the repository.

    Example:
        >>> push_model(Path("runs/ner"), "my-firm/contract-ner")  # doctest: +SKIP
        'https://huggingface.co/my-firm/contract-ner'
    """
    model_directory = directory / "model" if (directory / "model").is_dir() else directory
    if not ((model_directory / "config.json").is_file() and any(model_directory.glob("model*.safetensors"))):
        raise UserError(f"{directory} contains no trained model. Pass a finished run's directory, or its model/.")
    return HubRepository.from_repo_id(repo_id, private).upload_model(model_directory, "Add the trained model")


def _call_with_retries[Result](request: Callable[[], Result], failure_message: str) -> Result:
    """Retry transient failures with exponential backoff, since `huggingface_hub` sends these requests only once.

    Any other failure raises a `UserError` that starts with `failure_message`.
    """
    attempt = 0
    while True:
        attempt += 1
        try:
            return request()
        except UserError:
            raise
        except Exception as error:  # the client, its transport and its storage have no common base class
            cause = next(filter(_is_request_error, _iterate_causes(error)), error)
            response = getattr(cause, "response", None)
            reason = str(getattr(cause, "server_message", None) or get_first_line(cause)).rstrip(".")
            is_transient = response.status_code in _TRANSIENT_STATUS_CODES if response else _is_request_error(cause)
            if not is_transient or attempt == MAX_ATTEMPTS:
                raise UserError(f"{failure_message}: {reason}.") from error
            delay = max(2.0 ** (attempt - 1), _get_requested_delay(response.headers) if response else 0)
            if delay > MAX_DELAY_SECONDS:
                raise UserError(f"{failure_message}: {reason}. The Hub allows a retry in {delay:,.0f} s.") from error
            log.warning(f"{failure_message}: {reason}. Retry {attempt} of {MAX_ATTEMPTS - 1} in {delay:.0f} s.")
            time.sleep(delay)


def _iterate_causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__


def _is_request_error(error: BaseException) -> bool:
    """Transport errors are matched by class name: huggingface_hub 1 uses httpx, and 2 uses httpx2."""
    class_names = {error_class.__name__ for error_class in type(error).__mro__}
    return not class_names.isdisjoint({"HfHubHTTPError", "NetworkError", "TimeoutException", "RemoteProtocolError"})


def _get_requested_delay(headers: Any) -> float:
    """Return the delay in seconds from `Retry-After` (seconds or an HTTP date) or the Hub's `RateLimit` header."""
    retry_after = headers.get("Retry-After", "").strip()
    if retry_after.isdecimal():
        return float(retry_after)
    with suppress(ValueError):
        return parsedate_to_datetime(retry_after).timestamp() - time.time()
    rate_limit = parse_ratelimit_headers(headers)
    return rate_limit.reset_in_seconds if rate_limit and not rate_limit.remaining else 0
