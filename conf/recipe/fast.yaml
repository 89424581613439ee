# @package _global_
# The default recipe, tuned for time to a given loss. `${when:condition,a,b}` is a if the condition holds, otherwise b.
# Continued pre-training (`model.init_from`) uses AdamW with a lower learning rate, and the checkpoint's dropout.
recipe:
  name: fast
  rows: packed
  short_rows: ${when:continued,null,0.85}
  initialisation: ${when:continued,local,counted}  # ignored with `model.init_from`, but compared on resume
  embedding_rate_factor: ${when:continued,null,${when:sample,3,null}}  # the sample is too small for PMI embeddings
  dropout: ${when:continued,null,0.0}
trainer:
  optim: ${when:continued,adamw_torch_fused,muon}
  learning_rate: ${when:continued,1e-4,${when:muon,${when:narrow,3e-3,1e-3},2e-4}}
  adam_beta2: 0.98
  weight_decay: 0.01
  warmup_steps: 0.05
  num_train_epochs: ${when:sample,35,1}
