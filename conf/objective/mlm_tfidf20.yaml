# Table 1: MLM_80_(20_TF_IDF)_0, the paper's best for clause classification
name: mlm_tfidf20
pairs: null
rate: 0.15
masked: 0.8
replaced: 0.2
unchanged: 0.0
replace_with: keywords
