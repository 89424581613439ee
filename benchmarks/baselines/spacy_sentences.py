"""The spaCy baseline for `legalturk text --sentences`: the sentencizer, applied to each paragraph."""

import sys
from pathlib import Path

import spacy

if __name__ == "__main__":
    nlp = spacy.blank("tr")
    nlp.add_pipe("sentencizer")
    paragraphs = Path(sys.argv[1]).read_text(encoding="utf-8").split("\n\n")
    print("\n".join(sentence.text for paragraph in nlp.pipe(paragraphs) for sentence in paragraph.sents))
