# BERT-base, the paper's Table 2.
num_hidden_layers: 12
hidden_size: 768
num_attention_heads: 12
intermediate_size: 3072
max_position_embeddings: 512
