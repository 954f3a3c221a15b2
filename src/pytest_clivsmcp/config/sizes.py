"""A task's `size`, which is the same in a marker and in front matter."""

from typing import Annotated

from pydantic import BeforeValidator

LARGEST_SIZE = 10**9
_ADVICE = "give a whole number from 1, or a list of different ones such as [5, 50, 500]"


def _checked(given: object) -> int | list[int]:
    """Return one size, or several with the smallest first. Refuse anything else."""
    if not isinstance(given, list | tuple | range):
        return _one_size(given)
    sizes = [_one_size(each) for each in given]
    if not sizes or len(set(sizes)) < len(sizes):
        raise ValueError(_ADVICE)
    return sorted(sizes)


def _one_size(given: object) -> int:
    if type(given) is not int or not 1 <= given <= LARGEST_SIZE:
        raise ValueError(_ADVICE)
    return given


# One number describes a task. A list makes a task of each size.
Size = Annotated[int | list[int], BeforeValidator(_checked)]
