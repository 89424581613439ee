"""A seeded, stratified train/validation/test split that keeps documents and near-duplicates within one split."""

import math
import random
import re
from collections import Counter, defaultdict
from collections.abc import Sequence

from legalturk.annotations.examples import Example, count_labels
from legalturk.text.languages import TURKISH

_MIN_DOCUMENT_COUNT = 3  # with fewer documents, the document IDs are ignored
_MAX_MERGED_GROUP_FRACTION = 0.05  # of all examples; otherwise a common heading would merge all documents
_MAX_HELD_OUT_COPIES = 3  # the mean number of copies per text, above which a group is boilerplate
_MAX_NEW_HELD_OUT_FRACTION = 0.5  # of the examples that no earlier run has used
_NON_LETTERS = re.compile(r"[\W\d_]+")


def get_duplicate_key(example: Example) -> str:
    """Return a key that ignores case, digits and punctuation. Its hash is stored in run directories."""
    return _NON_LETTERS.sub("", TURKISH.lower(example.text)) or example.text


def has_documents(examples: Sequence[Example]) -> bool:
    """Whether there are enough distinct documents to split by document."""
    return len({example.document for example in examples}) >= _MIN_DOCUMENT_COUNT


def split_examples(
    examples: Sequence[Example], fractions: Sequence[float], seed: int, previous_splits: Sequence[int | None] = ()
) -> list[list[Example]]:
    """Split examples by document, with each rare label in every split where possible.

    A text that occurs in documents of different splits is kept only in the first of those splits.

    Args:
        examples: The examples to split.
        fractions: The target size of each split. The first is the training split.
        seed: Seeds the order in which documents are assigned.
        previous_splits: For each example, the index of the split that an earlier run used it in, or None. An example
            stays in that split where possible, and never moves to a later one.

    Returns:
        The examples of each split, in their original order.

    Example:
        >>> examples = [Example("x" * length, labels=("A",)) for length in range(1, 101)]
        >>> [len(split) for split in split_examples(examples, [0.8, 0.1, 0.1], seed=0)]
        [80, 10, 10]
    """
    keys = list(map(get_duplicate_key, examples))
    previous_splits = previous_splits or [None] * len(examples)
    groups = _group_examples(examples, keys)
    random.Random(seed).shuffle(groups)
    sizes = list(map(len, groups))
    label_counts = [count_labels(examples[index] for index in group) for group in groups]
    # A majority vote, since a new document may repeat the boilerplate of an old one.
    preferred_splits = [Counter(previous_splits[index] for index in group).most_common(1)[0][0] for group in groups]
    # Boilerplate or one very large document would dominate a held-out score. The size limit admits enough of the
    # smallest groups to fill each held-out split.
    max_held_out_size = max(2 * fractions[-1] * len(examples), sorted(sizes)[min(len(groups), len(fractions) - 1) - 1])
    train_only_mask = [
        split == 0 or len(group) > min(max_held_out_size, _MAX_HELD_OUT_COPIES * len({keys[index] for index in group}))
        for group, split in zip(groups, preferred_splits, strict=True)
    ]
    limited_fractions = _limit_held_out_fractions(fractions, sizes, preferred_splits)
    assigned_splits = _stratify_groups(sizes, label_counts, train_only_mask, limited_fractions, preferred_splits)

    indices_by_split: list[list[int]] = [[] for _ in fractions]
    for group, split in zip(groups, assigned_splits, strict=True):
        indices_by_split[split] += group
    first_split_by_key: dict[str, int] = {}
    kept_indices: list[list[int]] = [[] for _ in fractions]
    for split, indices in enumerate(indices_by_split):
        for index in indices:
            if first_split_by_key.setdefault(keys[index], split) == split:
                previous_split = previous_splits[index]
                kept_indices[0 if previous_split is not None and previous_split < split else split].append(index)
    return [[examples[index] for index in sorted(indices)] for indices in kept_indices]


def _group_examples(examples: Sequence[Example], keys: Sequence[str]) -> list[list[int]]:
    """Group example indices by document or else by duplicate key, then merge the groups that share a key."""
    is_by_document = has_documents(examples)
    groups: dict[tuple[bool, str], list[int]] = defaultdict(list)
    for index, (example, key) in enumerate(zip(examples, keys, strict=True)):
        groups[(True, example.document) if is_by_document and example.document else (False, key)].append(index)

    group_by_index = {index: group for group in groups.values() for index in group}
    first_index_by_key: dict[str, int] = {}
    for index, key in enumerate(keys):
        first_index = first_index_by_key.setdefault(key, index)
        smaller, larger = sorted((group_by_index[index], group_by_index[first_index]), key=len)
        if smaller is not larger and len(smaller) + len(larger) <= _MAX_MERGED_GROUP_FRACTION * len(examples):
            larger += smaller
            group_by_index.update(dict.fromkeys(smaller, larger))
            smaller.clear()
    return list(filter(None, groups.values()))


def _limit_held_out_fractions(
    fractions: Sequence[float], sizes: Sequence[int], preferred_splits: Sequence[int | None]
) -> Sequence[float]:
    """Reduce the held-out fractions if reaching them would leave too few of the new examples for training."""
    totals = Counter[int | None]()
    for size, split in zip(sizes, preferred_splits, strict=True):
        totals[split] += size
    if totals[None] == totals.total():
        return fractions
    max_new_count = _MAX_NEW_HELD_OUT_FRACTION * totals[None] / (len(fractions) - 1)
    held_out_fractions = [
        min(fraction, max(totals[split] + max_new_count, 1) / totals.total())
        for split, fraction in enumerate(fractions[1:], 1)
    ]
    return [1 - sum(held_out_fractions), *held_out_fractions]


def _stratify_groups(
    sizes: Sequence[int],
    label_counts: Sequence[Counter[str]],
    train_only_mask: Sequence[bool],
    fractions: Sequence[float],
    preferred_splits: Sequence[int | None],
) -> list[int]:
    """Return the split of each group, by iterative stratification (Sechidis et al., 2011): rarest labels first."""
    group_frequencies = Counter(label for counts in label_counts for label in counts)
    label_totals: Counter[str] = Counter()
    for counts in label_counts:
        label_totals.update(counts)
    rarest_labels = [
        min(counts, key=lambda label: (group_frequencies[label], label), default="") for counts in label_counts
    ]
    group_order = sorted(
        range(len(sizes)),
        key=lambda group: (
            not train_only_mask[group],
            preferred_splits[group] is None,
            group_frequencies[rarest_labels[group]] or math.inf,
        ),
    )
    capacities = [fraction * sum(sizes) for fraction in fractions]
    split_sizes, split_counts = [0] * len(fractions), [Counter[str]() for _ in fractions]
    assigned_splits = [0] * len(sizes)
    for group in group_order:
        counts, label = label_counts[group], rarest_labels[group]
        is_needed_for_training = train_only_mask[group] or not all(split_counts[0][name] for name in counts)
        # The split with the lowest cost is selected. The criteria are in order of priority.
        costs = [
            (
                split > 0 and is_needed_for_training,
                split_sizes[split] > 0 and split_sizes[split] + sizes[group] / 2 > capacities[split],  # it is full
                split != preferred_splits[group],
                bool(split_counts[split][label]),
                (split_counts[split][label] + counts[label] / 2) / (fraction * label_totals[label]) if label else 0,
                split_sizes[split] / capacities[split],
            )
            for split, fraction in enumerate(fractions)
        ]
        assigned_splits[group] = selected_split = costs.index(min(costs))
        split_counts[selected_split].update(counts)
        split_sizes[selected_split] += sizes[group]
    return assigned_splits
