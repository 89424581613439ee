# From the paper's future work: mlm_tfidf20 with whole-word masking
name: wwm_tfidf20
pairs: null
rate: 0.15
masked: 0.8
replaced: 0.2
unchanged: 0.0
replace_with: keywords
whole_words: true
