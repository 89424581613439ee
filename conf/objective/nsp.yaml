# Table 1: NSP_MLM_80_10_10, the original BERT
name: nsp
pairs: nsp
rate: 0.15
masked: 0.8
replaced: 0.1
unchanged: 0.1
replace_with: vocabulary
