"""Values that users build from arguments, and change by copying."""

from typing import Any, Self


class Immutable:
    """Frozen once the constructor has stored its `arguments`."""

    arguments: dict[str, Any]

    def __setattr__(self, name: str, value: Any) -> None:
        if "arguments" in vars(self):
            kind = type(self).__name__
            raise AttributeError(f"a {kind} is immutable: use {kind.lower()}.replace(...)")
        super().__setattr__(name, value)

    def replace(self, **changes: Any) -> Self:
        """A copy with some of the constructor's arguments changed."""
        return type(self)(**{**self.arguments, **changes})
