"""Read, check and split annotated examples, from the files of annotation tools or from data in memory.

`formats.read_annotations` is the entry point, and `examples.AnnotationSchema` defines what it reads. This package does
not import torch.
"""
