"""The registry of fine-tuning tasks.

To add a task, subclass `legalturk.tasks.base.Task` in a new module and add one line to `TASKS`.
"""

from pkgutil import resolve_name
from typing import TYPE_CHECKING

from legalturk.errors import require_choice

if TYPE_CHECKING:
    from legalturk.tasks.base import Task

__all__ = ["TASKS", "get_task"]

# Task name -> "module:class". A module is imported when its task is first used.
TASKS = {
    "ner": "legalturk.tasks.token_classification:TokenClassificationTask",
    "multilabel": "legalturk.tasks.sequence_classification:MultiLabelClassificationTask",
    "singlelabel": "legalturk.tasks.sequence_classification:SingleLabelClassificationTask",
}


def get_task(name: str) -> "Task":
    """Instantiate a registered task, without importing torch.

    Args:
        name: A key of `TASKS`, as in the setting `task=NAME`.

    Returns:
        The task.

    Raises:
        UserError: If `name` is not registered.

    Example:
        >>> get_task("ner").get_classes(["PER"])
        ['O', 'B-PER', 'I-PER']
    """
    require_choice("task", name, TASKS)
    return resolve_name(TASKS[name])(name)
