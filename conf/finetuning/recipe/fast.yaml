# @package _global_
# The batch size, epochs and learning rate depend on the data and the model: see legalturk/finetuning/recipe.py.
recipe:
  name: fast
  head_rate_factor: 10
  freeze_embeddings: null  # true if hidden_size > 256
  label_balance: 0.5
  keep_best: true
trainer:
  optim: adamw_torch_fused
  weight_decay: 0.01
  warmup_steps: 0.1
