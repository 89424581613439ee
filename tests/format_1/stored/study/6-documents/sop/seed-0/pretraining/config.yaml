tokens_per_step: 256
engine:
  attention: null
  compile: null
  cuda_graphs: null
trainer:
  optim: muon
  learning_rate: 0.003
  adam_beta2: 0.98
  weight_decay: 0.01
  warmup_steps: 0.05
  num_train_epochs: 1
  max_steps: 4
  save_steps: 2
  use_cpu: true
  bf16: false
hub:
  repo_id: null
  private: true
output_dir: study/6-documents/sop/seed-0/pretraining
seed: 0
resume: true
objective:
  name: sop
  pairs: sop
  rate: 0.15
  masked: 0.8
  replaced: 0.1
  unchanged: 0.1
  replace_with: vocabulary
  keywords_per_document: 10
  whole_words: false
  validation_rate: null
model:
  init_from: null
  num_hidden_layers: 1
  hidden_size: 8
  num_attention_heads: 2
  intermediate_size: 16
  max_position_embeddings: 32
  vocab_size: 200
tokenizer: train
data:
  path: study/corpora/6-documents-27835622
  validation: null
  text_field: text
  language: tr
  abbreviations: null
  filter: true
  mask: true
  deduplicate: true
  max_length: null
  cache_dir: cache
recipe:
  name: fast
  rows: packed
  rows_per_step: null
  short_rows: 0.85
  embedding_rate_factor: null
  initialisation: counted
  dropout: 0.0
