"""The pypdf baseline for `legalturk text`."""

import sys

from pypdf import PdfReader

if __name__ == "__main__":
    print("\n".join(page.extract_text() for page in PdfReader(sys.argv[1]).pages))
