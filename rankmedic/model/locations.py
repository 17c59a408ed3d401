"""The three forms of a location. A real URL is a `str`, and `text.sealing` makes the other two.

All three are strings when the program runs. For the type checker the other two are not, so it refuses to open them, to
take them apart, or to use them in place of a real URL.
"""

from typing import TYPE_CHECKING, Never, cast, final

if TYPE_CHECKING:

    @final
    class Sealed:
        """A location as the journal stores it. It shows no secret, and still tells one location from another."""

        def __lt__(self, other: "Sealed") -> bool: ...

    @final
    class Redacted:
        """A location for a person to read. Two locations may read the same, so it cannot even be compared."""

        def __lt__(self, other: "Redacted") -> bool: ...
        def __eq__(self, other: Never) -> bool: ...  # type: ignore[override]
        def __ne__(self, other: Never) -> bool: ...  # type: ignore[override]

else:
    Sealed = Redacted = str

NOWHERE = cast(Sealed, "")
