# @package _global_
# Section 5 of the paper, which trained each model once. The default three seeds add confidence intervals.
sizes: [50MB, 100MB, 500MB, 1GB, 2GB]
baselines: [dbmdz/bert-base-turkish-cased]
pretrain: [model=base, tokenizer=berturk, recipe=paper]
finetune: [recipe=paper]
