from datetime import timedelta
from types import SimpleNamespace

import pytest

from controlplane.controllers.webhook import trust as module
from controlplane.controllers.webhook.trust import GRACE, SETTLE, Trust
from controlplane.kube.authority.signer import Pems, Signer

OLD, NEW = (Signer.create(name, timedelta(days=9)) for name in ("old", "new"))
BOTH = OLD.pems.certificate + NEW.pems.certificate


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0)
    monkeypatch.setattr(module, "now", lambda: clock.now)
    monkeypatch.setattr(module, "wall", lambda: NEW.made + clock.now)
    return clock


@pytest.mark.parametrize("serving", [OLD, None])
def test_a_new_authority_is_published_then_served_then_left_alone(clock, serving):
    trust = Trust()
    trust.saw([OLD.pems.certificate])
    clock.now = 10 * GRACE  # It could not be published for a long time.
    assert trust.to_serve(serving, NEW, OLD) is OLD
    assert trust.to_publish(serving, NEW) == BOTH
    trust.saw([BOTH])
    assert trust.to_serve(OLD, NEW, OLD) is OLD
    clock.now += SETTLE
    assert trust.to_serve(OLD, NEW, OLD) is NEW
    assert trust.to_publish(NEW, NEW) == BOTH
    clock.now += GRACE
    assert trust.to_publish(NEW, NEW) == NEW.pems.certificate
    assert trust.deadlines() == []


def test_a_starting_replica_avoids_the_authority_that_may_be_too_new_or_about_to_go(clock):
    trust = Trust()
    trust.saw([BOTH])
    assert trust.to_serve(None, NEW, OLD) is OLD
    clock.now, trust = GRACE - 1, Trust()
    trust.saw([BOTH])
    assert trust.to_serve(None, NEW, OLD) is NEW


def test_what_is_expired_or_missing_from_an_entry_is_not_trusted(clock):
    trust = Trust()
    trust.saw([BOTH, b"garbage" + NEW.pems.certificate])
    assert (trust.trusts(OLD), trust.trusts(NEW)) == (False, True)
    assert trust.to_serve(OLD, NEW, OLD) is NEW
    clock.now = 10 * 86400
    assert not trust.trusts(NEW)


def test_an_authority_needs_its_own_key():
    with pytest.raises(ValueError, match="its own"):
        Signer(Pems(OLD.pems.certificate, NEW.pems.key))
