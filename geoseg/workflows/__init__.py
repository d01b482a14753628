"""The public verbs. They only compose the other packages."""

import inspect
from collections.abc import Callable
from typing import Any


def keywords_of[Verb: Callable[..., Any]](options: type) -> Callable[[Verb], Verb]:
    """Show a dataclass's fields in `help()` as a verb's keywords, so that each is declared only there."""

    def declare(verb: Verb) -> Verb:
        signature = inspect.signature(verb)
        own = [each for each in signature.parameters.values() if each.kind != each.VAR_KEYWORD]
        keywords = inspect.signature(options).parameters.values()
        vars(verb)["__signature__"] = signature.replace(parameters=[*own, *keywords])
        return verb

    return declare
