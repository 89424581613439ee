# Table 1: MLM_80_0_20, the paper's best for NER
name: mlm_80_0_20
pairs: null
rate: 0.15
masked: 0.8
replaced: 0.0
unchanged: 0.2
replace_with: vocabulary
