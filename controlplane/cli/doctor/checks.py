"""Checks of an installed Rouse."""

from collections.abc import Iterator

from controlplane.cli.client.search import is_live
from controlplane.cli.doctor.moving import leftovers_of_kueue, stored_as_v1beta1
from controlplane.cli.doctor.survey import Survey
from controlplane.kube.crds.install import shadowed_by
from controlplane.kube.crds.table import DEFINITIONS
from controlplane.kube.labels import INSTANCE_LABEL
from watchers.api.protocol import Object


def checks_of(survey: Survey) -> Iterator[Object]:
    if rouse := survey.installed.get("rouse"):
        ready = rouse.deployment.child("status").integer("readyReplicas")
        text = f"{ready} of the {rouse.replicas} replicas of {rouse.namespace}/{rouse.name} are ready"
        yield _check(
            0 < ready >= rouse.replicas, text, f"see kubectl logs deployment/{rouse.name} -n {rouse.namespace}"
        )
    if survey.leases:
        live = sum(map(is_live, survey.leases))
        yield _check(live > 0, f"{live} of Rouse's {len(survey.leases)} Leases are live", "no replica is working")
    present = {each["metadata"]["name"] for each in survey.definitions}
    foreign = [
        each
        for each in survey.definitions
        if each["metadata"].get("labels", {}).get("app.kubernetes.io/managed-by") != "rouse"
    ]
    missing = [each.name for each in DEFINITIONS if each.name not in present and not shadowed_by(each, foreign)]
    yield _check(not missing, f"CRDs that are missing: {', '.join(missing) or 'none'}", "run rouse crds --apply")
    kueue = survey.installed.get("kueue")
    for hooks in (each for each in survey.webhooks if INSTANCE_LABEL in each["metadata"].get("labels", ())):
        entries = len(hooks.get("webhooks") or ())
        text = f"the webhook {hooks['metadata']['name']} has {entries} entries"
        yield _check(entries > 0, text, "no replica has registered it, so labelled work starts before it is admitted")
    if not (kueue and kueue.replicas):
        left, old = leftovers_of_kueue(survey), stored_as_v1beta1(survey)
        text = f"what still calls Kueue, which does not run: {', '.join(left) or 'nothing'}"
        yield _check(not left, text, f"run kubectl delete {' '.join(left)}")
        if old:
            yield _check(
                False, f"objects may be stored as v1beta1: {', '.join(old)}", "start Kueue, and run rouse doctor"
            )


def _check(ok: bool, text: str, remedy: str) -> Object:
    return {"ok": ok, "text": text if ok else f"{text}; {remedy}"}
