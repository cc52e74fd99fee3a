"""`torch.compiler`'s decorators, without the import of the compiler that each of them makes.

That import takes as long as torch's own, and most programs never compile. So a function is marked
when something else imports the compiler, or at once if that has happened.
"""

from collections.abc import Callable
from functools import wraps
from typing import Any, cast

from meshdp.core.tensor.internals import F, with_compiler


def allow_in_graph(fn: F) -> F:
    with_compiler(lambda compiler: compiler.allow_in_graph(fn))
    return fn


def assume_constant_result(fn: F) -> F:
    with_compiler(lambda compiler: compiler.assume_constant_result(fn))
    return fn


def never_compiled(fn: F) -> F:
    """As `torch.compiler.disable`."""
    forms: list[Callable[..., Any]] = [fn]
    with_compiler(lambda compiler: forms.append(compiler.disable(fn)))

    @wraps(fn)
    def call(*args: Any, **kwargs: Any) -> Any:
        return forms[-1](*args, **kwargs)

    return cast(F, call)
