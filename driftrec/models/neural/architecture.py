"""An architecture is one choice for each stage. The well-known models are such choices."""

from typing import Literal, NamedTuple

Encoding = Literal["id", "history", "history_mlp"]
Interaction = Literal["multiply", "minus", "min", "max", "concat", "plus"]
Head = Literal["sum", "vec", "mlp", "norm"]

# Added to a history's length, so that one or two events do not count as a whole profile.
HISTORY_DAMPING = 5
# From these lengths on, a history fades by one part in so many at each event.
LONG_MEMORY = 1024
RECENT_MEMORY = 5


class Architecture(NamedTuple):
    """The paper's encodings ID-MAT, History-MAT and History-MLP, an interaction and a head.

    >>> str(Architecture("history", "id", "multiply", "sum"))
    'history/id/multiply/sum'
    """

    user: Encoding
    item: Encoding
    interaction: Interaction
    head: Head

    def __str__(self) -> str:
        return "/".join(self)


_MF = Architecture("id", "id", "multiply", "sum")
_FISM = Architecture("history", "id", "multiply", "sum")
_GMF = Architecture("id", "id", "multiply", "vec")
_MLP = Architecture("id", "id", "concat", "mlp")

# Table 1 of the paper. A model with several members is their fusion.
NAMED_MODELS: dict[str, tuple[Architecture, ...]] = {
    "mf": (_MF,),
    "fism": (_FISM,),
    "gmf": (_GMF,),
    "mlp": (_MLP,),
    "cmf": (Architecture("id", "id", "minus", "norm"),),
    "dmf": (Architecture("history_mlp", "history_mlp", "multiply", "sum"),),
    "jncf_cat": (Architecture("history_mlp", "history_mlp", "concat", "mlp"),),
    "jncf_dot": (Architecture("history_mlp", "history_mlp", "multiply", "mlp"),),
    "neumf": (_GMF, _MLP),
    "svdpp": (_MF, _FISM),
    "delf": (
        _MLP,
        _MLP._replace(item="history"),
        _MLP._replace(user="history"),
        _MLP._replace(user="history", item="history"),
    ),
}
NAMED_ARCHITECTURES = tuple(
    dict.fromkeys(member for members in NAMED_MODELS.values() for member in members)
)
