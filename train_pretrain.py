"""Pre-train BERT: `python train_pretrain.py objective=mlm_tfidf20 data.path=corpus/`."""

import sys

from legalturk.cli.commands import run_pretrain_command
from legalturk.cli.process import skip_interpreter_teardown

if __name__ == "__main__":
    with skip_interpreter_teardown():
        run_pretrain_command(sys.argv[1:])
