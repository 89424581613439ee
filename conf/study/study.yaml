# The keys, with their types and meaning, are in legalturk/study/settings.py and docs/study.md.
defaults:
  - study_schema
  - _self_
  - preset: null

objectives: [nsp, sop, mlm_80_10_10, mlm_80_0_20, mlm_tfidf10, mlm_tfidf20]
