"""Lists of several hypotheses for each source, as lines `index ||| hypothesis`."""

import os
import re
from typing import NamedTuple

from xnmt_like.files.errors import InputError
from xnmt_like.files.text import is_blank, read_lines

SEPARATOR = " ||| "
_LINE = re.compile(r"[ \t]*([0-9]{1,12})[ \t]*\|\|\|(.*?)(?:[ \t]\|\|\|(?:[ \t].*)?)?")


class Candidate(NamedTuple):
    source: int  # its source's place in the file, from 0
    text: str
    line: str  # as it was written, with any further fields
    line_number: int


def read_nbest(path: str | os.PathLike[str], num_sources: int) -> list[Candidate]:
    candidates = []
    for number, line in enumerate(read_lines(path), start=1):
        if is_blank(line):
            continue
        if not (match := _LINE.fullmatch(line)):
            raise InputError(f"a line must read `index ||| hypothesis`, not {line[:60]!r}.", path, number)
        if (source := int(match[1])) >= num_sources:
            message = f"the index is {source}, but the sources are numbered from 0 to {num_sources - 1}."
            raise InputError(message, path, number)
        candidates.append(Candidate(source, match[2].strip(" \t"), line.strip(" \t"), number))
    if not candidates:
        raise InputError("holds no hypotheses. Each line must read `index ||| hypothesis`.", path)
    return candidates
