"""Rule-based text processing: normalization, paragraph reconstruction and segmentation."""
