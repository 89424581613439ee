"""The spaCy baseline for `legalturk annotations`: CoNLL to JSON Lines with character spans, without validation."""

import json
import sys
from pathlib import Path

from spacy.training.converters import conll_ner_to_docs

if __name__ == "__main__":
    for document in conll_ner_to_docs(Path(sys.argv[1]).read_text(encoding="utf-8"), n_sents=1, no_print=True):
        entities = [{"start": span.start_char, "end": span.end_char, "label": span.label_} for span in document.ents]
        print(json.dumps({"text": document.text, "entities": entities}, ensure_ascii=False))
