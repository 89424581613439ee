# From the paper's future work: mlm_80_10_10 with whole-word masking
name: wwm_80_10_10
pairs: null
rate: 0.15
masked: 0.8
replaced: 0.1
unchanged: 0.1
replace_with: vocabulary
whole_words: true
