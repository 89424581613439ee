# The keys, with their types and meaning, are in legalturk/pretraining/settings.py and docs/configuration.md.
defaults:
  - pretrain_schema
  - _self_
  - objective: mlm_80_10_10
  - model: auto
  - recipe: fast
