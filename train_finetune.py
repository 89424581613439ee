"""Fine-tune an encoder: `python train_finetune.py task=ner model.init_from=runs/sop/model data.path=train.conll`."""

import sys

from legalturk.cli.commands import run_finetune_command
from legalturk.cli.process import skip_interpreter_teardown

if __name__ == "__main__":
    with skip_interpreter_teardown():
        run_finetune_command(sys.argv[1:])
