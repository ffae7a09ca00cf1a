"""Label selectors and node selectors, in one canonical form so that equal ones compare equal."""

from collections.abc import Iterable, Mapping

from cache.model.selectors import NODE_NAME, NOTHING, Labels, NodeSelector, Operator, Requirement, Selector
from watchers.readers.fields import Fields

_NODE_OPERATORS = {operator.value: operator for operator in Operator}
_LABEL_OPERATORS = {name: operator for name, operator in _NODE_OPERATORS.items() if name not in ("Gt", "Lt")}
_NODE_FIELDS = {"metadata.name": NODE_NAME}


def all_of(requirements: Iterable[Requirement]) -> Selector:
    distinct = set(requirements)
    return NOTHING if NOTHING[0] in distinct else tuple(sorted(distinct))


def any_of(selectors: Iterable[Selector]) -> NodeSelector:
    return tuple(sorted(set(selectors) - {NOTHING}))


def both(left: NodeSelector, right: NodeSelector) -> NodeSelector:
    return any_of(all_of(one + other) for one in left for other in right)


def having(labels: Labels) -> Selector:
    return all_of(Requirement(key, Operator.IN, (value,)) for key, value in labels.items())


def _requirement(expression: Fields, key: str | None, operators: Mapping[str, Operator]) -> Requirement:
    operator = expression.choice("operator", operators)
    return Requirement(key, operator, expression.texts("values")) if key and operator else NOTHING[0]


def _expressions(holder: Fields, operators: Mapping[str, Operator]) -> Selector:
    return tuple(_requirement(e, e.required_text("key"), operators) for e in holder.children("matchExpressions"))


def read_label_selector(holder: Fields, key: str) -> Selector:
    """Read a label selector. An absent selector matches nothing, and an empty one everything."""
    if not holder.has(key):
        return NOTHING
    selector = holder.child(key)
    return all_of(having(selector.child("matchLabels").labels()) + _expressions(selector, _LABEL_OPERATORS))


def read_node_term(term: Fields) -> Selector:
    """Read a node selector term. An empty term matches nothing."""
    fields = tuple(
        _requirement(e, e.choice("key", _NODE_FIELDS), _NODE_OPERATORS) for e in term.children("matchFields")
    )
    return all_of(_expressions(term, _NODE_OPERATORS) + fields) or NOTHING


def read_node_selector(selector: Fields) -> NodeSelector:
    return any_of(map(read_node_term, selector.children("nodeSelectorTerms")))
