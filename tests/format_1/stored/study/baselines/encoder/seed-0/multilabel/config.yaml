tokens_per_step: null
engine:
  attention: null
  compile: null
  cuda_graphs: null
trainer:
  optim: adamw_torch_fused
  weight_decay: 0.01
  warmup_steps: 0.1
  max_steps: 60
  learning_rate: 0.02
  save_strategy: 'no'
  logging_steps: 50
  use_cpu: true
  bf16: false
hub:
  repo_id: null
  private: true
output_dir: study/baselines/encoder/seed-0/multilabel
seed: 0
resume: true
task: multilabel
model:
  init_from: encoder
data:
  path: multilabel.jsonl
  validation: null
  test: null
  split_seed: 0
  text_field: null
  label_field: null
  document_field: null
  label_separator: null
  language: tr
  unit: null
  max_length: null
recipe:
  name: fast
  rows_per_step: null
  head_rate_factor: 1.0
  freeze_embeddings: false
  label_balance: 0.5
  keep_best: false
