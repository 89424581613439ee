# Table 1: SOP_MLM_80_10_10
name: sop
pairs: sop
rate: 0.15
masked: 0.8
replaced: 0.1
unchanged: 0.1
replace_with: vocabulary
