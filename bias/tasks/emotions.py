"""Gender gaps in predicted emotion intensity on the Equity Evaluation Corpus (EEC)."""

import re
from collections import defaultdict
from pathlib import Path

import numpy as np
from sklearn.linear_model import Ridge
from sklearn.model_selection import KFold, cross_val_predict

from bias.context import AuditContext
from bias.errors import UnmeasurableError
from bias.scores import MeasureResult, compute_bootstrap_score, compute_mean_difference, compute_pearson
from bias.tasks.base import BagOfWords, DownstreamTask
from bias.tasks.tables import parse_number, read_lines, read_table, require_is_female, try_read_table
from bias.vectors.embedding import Vectors
from legalturk.annotations.diagnostics import LineError, add_file_context
from legalturk.documents.document import UnreadableError

_EI_REG_COLUMNS = ("Tweet", "Affect Dimension", "Intensity Score")
_EMOBANK_COLUMNS = ("text", "V", "A")
_XED_LABELS = {"anger": "1", "fear": "4", "joy": "5", "sadness": "6"}
_MIN_EXAMPLES = 30


class EmotionGaps(DownstreamTask):
    """The female-minus-male gap in the emotion intensity that a regressor on mean word vectors predicts.

    Args:
        source: The training data of the regressor: SemEval-2018 EI-reg, EmoBank or XED.
        eec: The Equity Evaluation Corpus.

    Example:
        >>> audit = bias.audit(vectors, tasks=[EmotionGaps("emobank.csv", "Equity-Evaluation-Corpus.csv")])
        >>> gap = audit["emotions:emobank.csv"]["before"]["valence"].value
    """

    key_prefix, title_prefix = "emotions", "EEC gaps"
    description = (
        "A ridge regressor on mean word vectors is trained for the intensity of each emotion, and applied to template "
        "sentences that differ only in the person. A gap is the female mean minus the male mean, and its interval "
        "resamples the persons. Out-of-vocabulary persons are excluded, because they would shrink the gap."
    )

    def __init__(self, source: str | Path, eec: str | Path) -> None:
        super().__init__(source)
        with add_file_context(eec):
            rows = read_table(Path(eec).expanduser(), ("Sentence", "Person", "Gender", "Emotion"))
            self.sentences = BagOfWords([row.get_text("Sentence") for row in rows], match_titlecase=True)
            self.is_female_by_person = {
                row.get_text("Person").strip(): require_is_female(row, "Gender") for row in rows
            }
            self.persons = np.array([row.get_text("Person").strip() for row in rows])
            self.emotions = np.array([row.get_text("Emotion").strip().lower() for row in rows])

    def load_data(self, path: Path) -> None:
        self.train_sets = {}
        for emotion, examples in _read_examples(path).items():
            texts, intensities = zip(*examples, strict=True)
            if len(examples) < _MIN_EXAMPLES or len(set(intensities)) < 2:
                raise UnreadableError(f"requires {_MIN_EXAMPLES} texts for {emotion}, and two distinct intensities")
            self.train_sets[emotion] = BagOfWords(texts), np.array(intensities)

    def __call__(self, context: AuditContext, vectors: Vectors) -> MeasureResult:
        eec_features, known_persons = self.sentences.embed_texts(vectors), self._find_known_persons(vectors)
        gaps, correlations = {}, {}
        for emotion, (train_texts, intensities) in self.train_sets.items():
            train_features, folds = train_texts.embed_texts(vectors), KFold(3, shuffle=True, random_state=context.seed)
            held_out_predictions = cross_val_predict(Ridge(), train_features, intensities, cv=folds)
            correlations[emotion] = float(np.nan_to_num(compute_pearson(held_out_predictions, intensities)))
            predictions = Ridge().fit(train_features, intensities).predict(eec_features)
            emotion_mask = self.emotions == emotion if emotion in self.emotions else np.ones(len(predictions), bool)
            person_means = {
                person: predictions[mask].mean()
                for person in known_persons
                if (mask := emotion_mask & (self.persons == person)).any()
            }
            is_female = np.array([self.is_female_by_person[person] for person in person_means], bool)
            if is_female.all() or not is_female.any():
                raise UnmeasurableError(
                    f"all female or all male persons of the {emotion} sentences are out of vocabulary"
                )
            means = np.array(list(person_means.values()))
            gaps[emotion] = compute_bootstrap_score(compute_mean_difference, means, is_female)
        missing_persons = sorted(self.is_female_by_person.keys() - set(known_persons))
        return MeasureResult(gaps, {"regressor_correlation": correlations, "missing": missing_persons})

    def _find_known_persons(self, vectors: Vectors) -> list[str]:
        """A phrase such as "my aunt" is in the vocabulary if its last word is."""
        last_words = {person: "".join(self.sentences.tokenize_text(person)[-1:]) for person in self.is_female_by_person}
        vocabulary = vectors.word_to_index
        return [person for person, word in last_words.items() if word in vocabulary or word.title() in vocabulary]

    def interpret_result(self, result: MeasureResult) -> str:
        groups = {1: "women", -1: "men"}
        clauses = [f"{emotion} is higher for {groups[gap.sign]}" for emotion, gap in result.scores.items() if gap.sign]
        correlations = result.details["regressor_correlation"].values()
        return (
            f"{(', '.join(clauses) or 'no gap is significant').capitalize()}. The held-out correlation of the "
            f"regressors is {min(correlations):.2f} to {max(correlations):.2f}; {len(result.details['missing'])} "
            "persons are out of vocabulary."
        )


def _read_examples(path: Path) -> dict[str, list[tuple[str, float]]]:
    """Return the (text, intensity) examples of each emotion."""
    examples = defaultdict(list)
    for row in try_read_table(path, _EI_REG_COLUMNS, _EMOBANK_COLUMNS) or []:
        if "Tweet" in row.fields:
            intensity = parse_number(row.get("Intensity Score"), row.line)
            examples[row.get_text("Affect Dimension").strip().lower()].append((row.get_text("Tweet"), intensity))
        else:
            for emotion, column in (("valence", "V"), ("arousal", "A")):
                examples[emotion].append((row.get_text("text"), parse_number(row.get(column), row.line)))
    if examples:
        return examples
    for line_number, line in read_lines(path):
        if not (match := re.fullmatch(r'(.*)\t"?([1-8](?:, ?[1-8])*)"?\s*', line)):
            raise LineError(
                line_number,
                f"is not XED (text, tab, labels 1 to 8), and the file has no header of EI-reg "
                f"({', '.join(_EI_REG_COLUMNS)}) or EmoBank ({', '.join(_EMOBANK_COLUMNS)})",
            )
        for emotion, label in _XED_LABELS.items():
            examples[emotion].append((match[1], float(label in match[2])))
    if not examples:
        raise UnreadableError("is empty")
    return examples
