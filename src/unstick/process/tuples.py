"""`typing.NamedTuple` without importing typing, which with `re` is a third of a launcher's start-up."""

from collections import namedtuple

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import NamedTuple as NamedTuple
else:

    class _Maker(type):
        def __new__(cls, name, bases, namespace):
            if not bases:
                return super().__new__(cls, name, bases, namespace)
            fields = type(name, (), namespace).__annotations__
            base = namedtuple(name, fields, defaults=[namespace[field] for field in fields if field in namespace])
            methods = {key: value for key, value in namespace.items() if key not in fields}
            return type(name, (base,), {**methods, "__slots__": (), "__annotations__": fields})

    class NamedTuple(metaclass=_Maker):
        pass
