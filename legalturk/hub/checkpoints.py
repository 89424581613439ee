"""A `Trainer` callback that uploads checkpoints to the Hub in a background thread."""

import logging
import shutil
from pathlib import Path
from threading import Event, Thread
from typing import Any

from transformers import TrainerCallback, TrainerControl, TrainerState, TrainingArguments

from legalturk import atomic
from legalturk.errors import UserError
from legalturk.hub.repository import HubRepository, list_model_files

log = logging.getLogger(__name__)


class CheckpointUploadCallback(TrainerCallback):
    """Uploads the model files of each checkpoint. A checkpoint is skipped if the previous upload is still running."""

    def __init__(self, repository: HubRepository) -> None:
        self._repository = repository
        self._upload_thread: Thread | None = None

    def on_save(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        is_final_step = state.global_step >= state.max_steps  # the caller uploads the final model
        is_uploading = self._upload_thread is not None and self._upload_thread.is_alive()
        if not state.is_world_process_zero or is_final_step or is_uploading:
            return
        output_directory, copy_finished = Path(str(args.output_dir)), Event()
        self._upload_thread = Thread(
            target=self._upload_checkpoint, args=(output_directory, state.global_step, copy_finished), daemon=True
        )
        self._upload_thread.start()
        copy_finished.wait()  # the upload uses a copy, since the Trainer may delete the checkpoint

    def on_train_end(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        if self._upload_thread:  # otherwise its commit could overwrite the final model
            self._upload_thread.join()

    def _upload_checkpoint(self, output_directory: Path, step: int, copy_finished: Event) -> None:
        try:
            # Created in this thread, because its lock is thread-local.
            with atomic.create_temporary_directory(output_directory, "upload") as staging_directory:
                for file in list_model_files(output_directory / f"checkpoint-{step}"):
                    shutil.copy(file, staging_directory)
                copy_finished.set()
                self._repository.upload_model(staging_directory, f"Add the checkpoint of step {step}")
        except (UserError, OSError) as error:
            log.warning(f"Warning: {error} Training continues.")
        finally:
            copy_finished.set()
