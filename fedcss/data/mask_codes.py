"""Finding out which values or colours a set of masks uses, for `fedcss init`."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from fedcss.core.errors import InputError
from fedcss.data.masks import binary_mask, codes_in

MOST_CODES = 32


def suggest_codes(masks: Sequence[Path]) -> dict[str, int | str]:
    """One class if every mask shows just one, and in the same way."""
    codes: set[int | str] = set()
    for path in masks:
        found = codes_in(str(path))
        if len(found) > 1 and any(isinstance(code, str) or code > MOST_CODES for code in found):
            with suppress(InputError):
                binary_mask(str(path))
                found = {255}
        codes |= found
    if codes <= {1, 255} and len(codes) <= 1:
        return {"lesion": next(iter(codes), 255)}
    if len(codes) > MOST_CODES or len(set(map(type, codes))) > 1:
        raise InputError(
            f"{masks[0].parent}: the masks hold {len(codes)} values or colours, too many or mixed"
        )
    return {f"class {code}": code for code in sorted(codes)}
