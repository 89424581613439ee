"""Crime-template probing and counterfactual data augmentation for masked language models (Sevim et al., section 6)."""
