"""The `huggingface_hub` baseline for `legalturk push`: uploads a model directory to a private repository."""

import sys

from huggingface_hub import HfApi

if __name__ == "__main__":
    model_directory, repo_id = sys.argv[1:]
    HfApi().create_repo(repo_id, private=True, exist_ok=True)
    HfApi().upload_folder(repo_id=repo_id, folder_path=model_directory)
