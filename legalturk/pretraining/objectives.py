"""Pre-training objectives, and their definitions in `conf/objective/`."""

import math
from dataclasses import dataclass
from pathlib import Path

import yaml

from legalturk.errors import UserError, require_choice
from legalturk.training.settings import require_at_least

_PACKAGE_DIRECTORY = Path(__file__).resolve().parents[1]
# A wheel has `conf/` inside the package, and a checkout has it beside the package.
CONF_DIRECTORY = (_PACKAGE_DIRECTORY if (_PACKAGE_DIRECTORY / "conf").is_dir() else _PACKAGE_DIRECTORY.parent) / "conf"

MASK_ACTIONS = ("masked", "replaced", "unchanged")


@dataclass
class Objective:
    """A pre-training objective, such as a row of the paper's Table 1. The fields are the `objective.*` keys.

    Args:
        name: The name in reports and model cards.
        pairs: The sentence-pair objective, "nsp" or "sop". None trains masked language modeling only.
        rate: The probability that a token is selected for prediction (`mlm_probability` in `transformers`).
        masked: The fraction of selected tokens that become the mask token.
        replaced: The fraction of selected tokens that become another token.
        unchanged: The fraction of selected tokens that stay as they are. The three fractions must sum to 1.
        replace_with: What replacements are sampled from: "vocabulary", or TF-IDF "keywords".
        keywords_per_document: How many keywords each document contributes when `pretrain` computes them.
        whole_words: Whether all subwords of a word are selected together and get the same action.
        validation_rate: The `rate` that `pretrain` uses in validation. None uses `rate`.

    Example:
        >>> objective = Objective(rate=0.3, masked=0.7, replaced=0.3, unchanged=0.0, replace_with="keywords")
        >>> collator = DataCollatorForPretraining(tokenizer, objective, keywords)
    """

    name: str = "custom"
    pairs: str | None = None
    rate: float = 0.15
    masked: float = 0.8
    replaced: float = 0.1
    unchanged: float = 0.1
    replace_with: str = "vocabulary"
    keywords_per_document: int = 10
    whole_words: bool = False
    validation_rate: float | None = None

    def __post_init__(self) -> None:
        require_choice("objective.replace_with", self.replace_with, ["vocabulary", "keywords"])
        require_at_least("objective.keywords_per_document", self.keywords_per_document, 1)
        for key in ("rate", "validation_rate"):
            if (rate := getattr(self, key)) is not None and not 0 < rate <= 1:
                raise UserError(f"objective.{key}={rate} must be above 0 and at most 1.")
        fractions = (self.masked, self.replaced, self.unchanged)
        if min(fractions) < 0 or not math.isclose(sum(fractions), 1, abs_tol=1e-6):
            raise UserError(
                "objective.masked, objective.replaced and objective.unchanged must be non-negative and sum to 1. "
                f"They are {' + '.join(map(str, fractions))} = {sum(fractions):g}."
            )

    @property
    def uses_keywords(self) -> bool:
        return self.replace_with == "keywords"


def load_objective(objective: str | Objective) -> Objective:
    """Load an objective from `conf/objective/`.

    Args:
        objective: The name of a file there, without `.yaml`. An `Objective` is returned as it is.

    Returns:
        The objective.

    Example:
        >>> dataclasses.replace(load_objective("mlm_tfidf20"), rate=0.3).replace_with
        'keywords'
    """
    if isinstance(objective, Objective):
        return objective
    paths = {path.stem: path for path in sorted((CONF_DIRECTORY / "objective").glob("*.yaml"))}
    require_choice("objective", objective, paths)
    return Objective(**yaml.safe_load(paths[objective].read_text(encoding="utf-8")))
