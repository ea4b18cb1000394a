"""Recognizing the names of columns that identify a row instead of describing it."""

import re

# What pandas calls an index that has no name
_GENERATED_INDEX_PATTERN = re.compile(r"Unnamed: \d+(\.\d+)?|__index_level_\d+__|")
# Separators, and the position before a capital that follows a lowercase letter
_WORD_BOUNDARY_PATTERN = re.compile(r"[\s_.-]+|(?<=[a-z])(?=[A-Z])")

# The patterns below match the lowercase words of a name, joined by single spaces.
_ENTITY = (
    "(account|acct|booking|client|cust|customer|doc|document|employee|invoice|item|member|movie"
    "|object|order|part|patient|policy|product|record|row|sample|serial|session|sl|sr|station"
    "|store|student|subject|ticket|transaction|user)"
)
_IDENTIFIER_PATTERN = re.compile(
    "|".join(
        [
            r"(.* )?(id|uuid|guid)|id .*",
            rf"(.* )?{_ENTITY} ?(id|no|nr|num|number|code|key|#)",
            r"(.* )?(zip|zip ?code|postal ?code|post ?code)",
            r"((home|work|mobile|cell|contact) )?(phone|telephone|fax)( ?(no|nr|number))?",
            r"#|isbn|ssn|row ?names?",
        ]
    )
)
_ROW_NUMBER_NAMES = ("idx", "index", "row")


def is_identifier_name(name: str) -> bool:
    """Return whether a column with this name is an identifier, whatever its values are.

    Examples
    --------
    >>> [is_identifier_name(name) for name in ("userId", "Serial No.", "lipid", "NO")]
    [True, True, False, False]
    """
    if _GENERATED_INDEX_PATTERN.fullmatch(name) or name.strip() in ("No.", "Nr."):
        return True
    words = " ".join(_WORD_BOUNDARY_PATTERN.split(name)).strip().lower()
    return _IDENTIFIER_PATTERN.fullmatch(words) is not None


def is_row_number_name(name: str) -> bool:
    """Return whether a column with this name is an identifier unless it holds floats."""
    return name.strip().lower() in _ROW_NUMBER_NAMES
