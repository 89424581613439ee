# Not in the paper: mlm_80_10_10 with 40% of the tokens selected, which converges faster
name: mlm_dense
pairs: null
rate: 0.4
validation_rate: 0.15
masked: 0.8
replaced: 0.1
unchanged: 0.1
replace_with: vocabulary
