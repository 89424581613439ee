# The keys, with their types and meaning, are in legalturk/finetuning/settings.py and docs/finetuning.md.
defaults:
  - finetune_schema
  - _self_
  - recipe: fast
