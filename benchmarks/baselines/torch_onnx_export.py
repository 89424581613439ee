"""The `torch.onnx.export` baseline for `legalturk export`, for token classification. The export is not evaluated."""

import sys

import torch
from transformers import AutoModelForTokenClassification

if __name__ == "__main__":
    model_directory, output_path = sys.argv[1:]
    model = AutoModelForTokenClassification.from_pretrained(model_directory, attn_implementation="eager").eval()
    inputs = {"input_ids": torch.full((2, 8), 5), "attention_mask": torch.ones(2, 8, dtype=torch.long)}
    dynamic_shapes = {name: {0: "batch", 1: "sequence"} for name in inputs}
    torch.onnx.export(model, (), output_path, kwargs=inputs, dynamic_shapes=dynamic_shapes, dynamo=True)
