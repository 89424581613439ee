# Table 1: MLM_80_10_10
name: mlm_80_10_10
pairs: null
rate: 0.15
masked: 0.8
replaced: 0.1
unchanged: 0.1
replace_with: vocabulary
