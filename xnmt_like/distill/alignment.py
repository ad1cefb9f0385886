"""Whether teacher and student speak of the same classes, and of the same tokens."""

from collections.abc import Sequence

from xnmt_like.data.labelled import find_label
from xnmt_like.distill.matches import Match
from xnmt_like.files.errors import OptionError

_SHOWN = 8

Tokens = Sequence[Sequence[str | None]]


def class_order(student: Sequence[str] | None, teacher: Sequence[str] | None) -> list[int] | None:
    """For each of the student's classes, the teacher's index of it. None if they are in that order already."""
    if student is None or teacher is None or list(student) == list(teacher):
        return None
    if len(student) == len(teacher):
        order = _find_all(student, teacher)
        if order is None and (inverse := _find_all(teacher, student)) is not None:
            order = sorted(range(len(inverse)), key=inverse.__getitem__)
        if order is not None:
            return None if order == sorted(order) else order
    raise OptionError(
        "teacher",
        f"The logits cannot be compared: the student's {len(student)} classes or target words ({_show(student)}) are "
        f"not the teacher's {len(teacher)} ({_show(teacher)}). Give both the same labels or target vocabulary. A "
        "translator can also learn from the teacher's outputs alone, with sequence_level and a kd_loss_weight of 0.",
    )


def check_tokens(match: Match, student: Tokens | None, teacher: Tokens | None) -> None:
    """Refuses a match between models that split some text differently. Letter case and unknown words may differ."""
    for ours, theirs in zip(student or (), teacher or (), strict=False):
        if len(ours) != len(theirs) or any(map(_differ, ours, theirs)):
            place = next((place for place, differs in enumerate(map(_differ, ours, theirs)) if differs), None)
            if place is None:
                finding = f"a text is {len(ours)} tokens to the student and {len(theirs)} to the teacher"
            else:
                shown = [_show(tokens[max(0, place - 2) :], " ") for tokens in (ours, theirs)]
                finding = f"the student reads '{shown[0]}' where the teacher reads '{shown[1]}'"
            raise match.tokenization_error(f"they tokenize differently: {finding}")


def _find_all(names: Sequence[str], among: Sequence[str]) -> list[int] | None:
    exact, order = {name: index for index, name in enumerate(among)}, []
    for name in names:
        index = exact[name] if name in exact else find_label(name, among)
        if index is None:
            return None
        order.append(index)
    return order if len(set(order)) == len(order) else None


def _differ(ours: str | None, theirs: str | None) -> bool:
    return ours is not None and theirs is not None and ours.casefold() != theirs.casefold()


def _show(names: Sequence[str | None], between: str = ", ") -> str:
    return between.join([name or "<unk>" for name in names[:_SHOWN]] + ["..."] * (len(names) > _SHOWN))
