# Trains on a 64 MB corpus on a CPU.
num_hidden_layers: 4
hidden_size: 256
num_attention_heads: 4
intermediate_size: 1024
max_position_embeddings: 512
