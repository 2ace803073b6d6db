"""A function of options, as a Python call that takes them one by one."""

import dataclasses
import inspect
from collections.abc import Callable
from functools import wraps
from typing import Any, ParamSpec, TypeVar, get_args, get_origin, get_type_hints

from rawdet_hf.utils.kinds import Takes
from rawdet_hf.utils.messages import worded
from rawdet_hf.utils.options import Options

Keywords = ParamSpec("Keywords")
Told = TypeVar("Told", bound=Options)
Result = TypeVar("Result")


def command(options: Callable[Keywords, Told]) -> Callable[[Callable[[Told], Result]], Callable[Keywords, Result]]:
    """The call has the signature of `options`, and its docstring's `Args:` gains the fields that it leaves out."""
    kind: Any = options

    def decorate(run: Callable[[Told], Result]) -> Callable[Keywords, Result]:
        @wraps(run)
        def call(*args: Keywords.args, **keywords: Keywords.kwargs) -> Result:
            given: Any = args[0] if len(args) == 1 and not keywords else None
            if not isinstance(given, kind):
                given = kind.from_values(dict(signature.bind_partial(*args).arguments, **keywords))
            given.check()
            return run(given)

        signature = _signature(kind).replace(return_annotation=run.__annotations__["return"])
        described, returns, rest = (inspect.getdoc(run) or "").partition("\nReturns:")
        others = [field for field in dataclasses.fields(kind) if f"    {field.name}: " not in described]
        call.__doc__ = (
            described + "".join(f"    {f.name}: {worded(f.metadata['help'])}\n" for f in others) + returns + rest
        )
        call.__signature__ = signature  # type: ignore[attr-defined]
        return call

    return decorate


def _signature(options: type) -> inspect.Signature:
    """With the types that callers may pass."""
    given = {
        name: get_args(hint)[0] if get_origin(hint) is Takes else hint for name, hint in get_type_hints(options).items()
    }
    parameters = inspect.signature(options).parameters.values()
    return inspect.Signature([parameter.replace(annotation=given[parameter.name]) for parameter in parameters])
