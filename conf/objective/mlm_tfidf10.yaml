# Table 1: MLM_80_(10_TF_IDF)_10
name: mlm_tfidf10
pairs: null
rate: 0.15
masked: 0.8
replaced: 0.1
unchanged: 0.1
replace_with: keywords
