"""Inter-pod affinity and topology spread."""

from collections.abc import Collection, Iterator, Sequence
from typing import TypeVar

from cache.model.selectors import NOTHING, Labels, Operator
from cache.model.shape import NamespaceScope, PodQuery, PodRules, PodTerm, Spread
from watchers.readers.fields import Fields
from watchers.readers.node_rules import PREFERRED, REQUIRED
from watchers.readers.selectors import all_of, having, read_label_selector

_Record = TypeVar("_Record")
_NO_RULES = PodRules()
_IS_REQUIRED = {"DoNotSchedule": True, "ScheduleAnyway": False}
_HONOURS = {"Honor": True, "Ignore": False}
# Every key repeats the query of all the terms, so their cost is quadratic.
_MAX_AFFINITY_KEYS = 32
# Each term may have to be tested against every pod in the cluster.
_MOST_TERMS = 64


def read_pod_rules(spec: Fields, namespace: str, spreads: tuple[Spread, ...]) -> PodRules:
    if not (spreads or spec.has("affinity")):
        return _NO_RULES
    affinity = spec.child("affinity")
    near, far = affinity.child("podAffinity"), affinity.child("podAntiAffinity")
    repelling = {_split(_term(term, namespace)) for term in _within_limit(far, REQUIRED)}
    preferences = [*_preferences(near, namespace, 1), *_preferences(far, namespace, -1)]
    return PodRules(
        _required_affinity(near, namespace),
        _ordered([term for term in repelling if term.query.selector != NOTHING]),
        _ordered([term for term in preferences if term.weight and term.query.selector != NOTHING]),
        spreads,
    )


def read_spreads(spec: Fields, namespace: str, labels: Labels) -> tuple[Spread, ...]:
    constraints = _within_limit(spec, "topologySpreadConstraints")
    return _ordered([_spread(each, namespace, labels) for each in constraints]) if constraints else ()


def _ordered(records: Collection[_Record]) -> tuple[_Record, ...]:
    """Sort by repr, since a scope's selector may be None and so cannot be compared."""
    return tuple(sorted(records, key=repr) if len(records) > 1 else records)


def _within_limit(holder: Fields, key: str) -> Sequence[Fields]:
    """Return the terms. Too many are refused, but of a pod that runs anyway the first required ones still count."""
    if len(terms := holder.children(key)) <= _MOST_TERMS:
        return terms
    holder.note(key, f"has {len(terms)} entries, and Rouse supports {_MOST_TERMS}")
    return terms[:_MOST_TERMS] if key == REQUIRED else ()


def _split(term: PodTerm) -> PodTerm:
    """Move a term's `NotIn` requirement, if it has exactly one, into `unless`: the query of the pods left out."""
    selector = term.query.selector
    excluding = [each for each in selector if each.operator == Operator.NOT_IN]
    if len(excluding) != 1 or selector == NOTHING:
        return term
    rest = tuple(each for each in selector if each not in excluding)
    left_out = (excluding[0]._replace(operator=Operator.IN), *rest)  # It is indexed by its first requirement.
    return term._replace(query=term.query._replace(selector=rest), unless=term.query._replace(selector=left_out))


def _term(term: Fields, namespace: str, weight: int = 0) -> PodTerm:
    names = term.texts("namespaces")
    if term.has("namespaceSelector"):
        selector = read_label_selector(term, "namespaceSelector")
        scope = NamespaceScope(names if selector else (), selector)
    else:
        scope = NamespaceScope(names or (namespace,))
    query = PodQuery(read_label_selector(term, "labelSelector"), (scope,))
    return PodTerm(query, term.required_text("topologyKey"), weight)


def _required_affinity(affinity: Fields, namespace: str) -> tuple[PodTerm, ...]:
    if not (terms := [_term(term, namespace) for term in affinity.children(REQUIRED)]):
        return ()
    keys = sorted({term.topology_key for term in terms})
    if len(keys) > _MAX_AFFINITY_KEYS:
        affinity.note(REQUIRED, f"has more than {_MAX_AFFINITY_KEYS} topology keys")
    query = PodQuery(
        all_of(requirement for term in terms for requirement in term.query.selector),
        _ordered({scope for term in terms for scope in term.query.scopes}),
    )
    return tuple(PodTerm(query, key) for key in keys[:_MAX_AFFINITY_KEYS])


def _preferences(affinity: Fields, namespace: str, sign: int) -> Iterator[PodTerm]:
    for weighted in _within_limit(affinity, PREFERRED):
        yield _split(_term(weighted.child("podAffinityTerm"), namespace, sign * weighted.integer("weight", least=0)))


def _spread(constraint: Fields, namespace: str, labels: Labels) -> Spread:
    own = having({key: labels[key] for key in constraint.texts("matchLabelKeys") if key in labels})
    # Here alone an empty selector counts no pod. The constraint stays, because nodes must still carry its key.
    selector = all_of(read_label_selector(constraint, "labelSelector") + own) or NOTHING
    return Spread(
        PodQuery(selector, (NamespaceScope((namespace,)),), skips_terminating=True),
        constraint.required_text("topologyKey"),
        max_skew=constraint.integer("maxSkew", 1, least=1),
        required=bool(constraint.choice("whenUnsatisfiable", _IS_REQUIRED, "DoNotSchedule")),
        min_domains=constraint.integer("minDomains", 1, least=1),
        honours_selector=bool(constraint.choice("nodeAffinityPolicy", _HONOURS, "Honor")),
        honours_taints=bool(constraint.choice("nodeTaintsPolicy", _HONOURS, "Ignore")),
    )
