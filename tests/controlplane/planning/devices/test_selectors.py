import subprocess
import sys

import pytest

from controlplane.planning.devices.selector import Selector, SelectorError, TimeAllowance
from tests.support.bench_devices import DRIVER, DeviceBench, device, naming, published, request, resource_claim
from tests.support.bench_objects import node, pod
from watchers.readers.devices.slices import read_slice

OWN, MEMORY = f'device.attributes["{DRIVER}"]', f'device.capacity["{DRIVER}"].memory'
CARD = device("d", "40Gi", model="A100", numa=1, fast=True, cuda={"version": "12.4.0-rc.2"}, **{"pci.io/root": "r0"})
TEN = "[0, 1, 2, 3, 4, 5, 6, 7, 8, 9]"


def decision(text):
    selector, allowance = Selector(text), TimeAllowance(10**9)
    selector.check(allowance)
    return selector.accepts(read_slice(published("a", CARD)).devices[0], allowance)


@pytest.mark.parametrize(
    "text",
    [
        f'device.driver == "{DRIVER}" && !device.allowMultipleAllocations',
        f'{OWN}.model == "A100" && {OWN}.numa == 1 && {OWN}.fast && {OWN}["model"] in ["H100", "A100"]',
        "device.attributes['pci.io'].root == 'r0' // it's a comment",
        "device.attributes[device.driver].numa > 0",
        'device.attributes["other.io"].size() == 0 && !("other.io" in device.attributes)',
        f'!has(device.capacity["other.io"].x) && has({OWN}.numa) && "numa" in {OWN}',
        f'{OWN}.?absent.orValue("x") == "x"',
        f'cel.bind(own, {OWN}, own.numa == 1 && own.model.lowerAscii().startsWith("a"))',
        f'{OWN}.model.matches("^[AH][0-9]{{3}}$") && {OWN}.model.split("1").exists(part, part == "A")',
        f'{OWN}.model.replace("A", "H") == "H100" && {OWN}.exists(name, name.endsWith("a"))',
        'device.attributes.exists(domain, device.attributes[domain].exists(name, name == "root"))',
        "'device.attributes[' == 'device.' + 'attributes['",
        f'{MEMORY} == quantity("40960Mi") && {MEMORY}.compareTo(quantity("43G")) < 0',
        f'{MEMORY}.isGreaterThan(quantity("1e9")) && {MEMORY}.sub(quantity("41Gi")).sign() == -1',
        'quantity("1.5").add(1).isLessThan(quantity("2501m")) && !quantity("1.5").isInteger()',
        'quantity("-2k").asInteger() == -2000 && quantity("250m").asApproximateFloat() == 0.25',
        'isQuantity("1Ki") && !isQuantity("1KB") && isSemver("1.2.3") && !isSemver("v1.2") && isSemver("v1.2", true)',
        f'{OWN}.cuda.isLessThan(semver("12.4.0")) && {OWN}.cuda.isGreaterThan(semver("12.4.0-rc.1"))',
        f'{OWN}.cuda.isLessThan(semver("12.4.0-rc.10")) && {OWN}.cuda == semver("12.4.0-rc.2+build")',
        f"[{OWN}.cuda.major(), {OWN}.cuda.minor(), {OWN}.cuda.patch()] == [12, 4, 0]",
        f"sets.contains([1, 2], [{OWN}.numa]) && !sets.intersects([1], [2]) && sets.equivalent([1, 1], [1])",
        "[1, 2].isSorted() && [1, 2].sum() == 3 && [1, 2].max() == 2 && lists.range(3).map(x, x * 2)[2] == 4",
        " || ".join(f'{OWN}.model == "A{number}"' for number in range(101)),
    ],
)
def test_expressions_see_the_device_as_kubernetes_shows_it(text):
    assert (decision(text), decision(f"!({text}\n)")) == (True, False)


def doubled(start, step, times=12):
    names = [f"v{i}" for i in range(times)]
    values = [start, *(step.replace("@", name) for name in names)]
    return (
        "".join(f"cel.bind({n}, {v}, " for n, v in zip(names, values, strict=False))
        + f"size({names[-1]}) > 0"
        + ")" * times
    )


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("device.driver ==", "cannot be compiled: Syntax error"),
        ("nothing(1)", "cannot be compiled: undeclared reference to 'nothing'"),
        (f"{OWN}.absent == 1", f"fails on a device of {DRIVER}: .*absent"),
        (f"{OWN}.numa", "does not yield true or false"),
        (f'{MEMORY}.isLessThan(quantity("1GB"))', "'1GB' is not a quantity"),
        (f'{MEMORY}.isLessThan(semver("1.0.0"))', "not a quantity"),
        ("true" + " " * 10240, "is longer than"),
        ("".join(f"{TEN}.all({name}, " for name in "abcdefg") + "true" + ")" * 7, "could cost more"),
        ("lists.range(2000000000).size() > 0", "could cost more"),
        (f"lists.range({OWN}.numa).size() > 0", "could cost more"),
        ("lists.range(9000).distinct().size() > 0", "could cost more"),
        (doubled("device.driver", "@ + @ + @ + @ + @ + @ + @ + @"), "could cost more"),
        (doubled(TEN, "@ + @ + @ + @ + @ + @ + @ + @"), "could cost more"),
        (doubled("device.driver", '@.replace("", @)', 5), "could cost more"),
        (doubled(TEN, "[@, @, @, @, @, @, @, @].flatten()"), "could cost more"),
        (r'lists.range(999).all(x, device.driver.matches("\\pL{400}"))', "could cost more"),
    ],
)
def test_a_bad_selector_says_what_is_wrong(text, cause):
    with pytest.raises(SelectorError, match=cause):
        decision(text)


@pytest.fixture
def evaluated(monkeypatch):
    texts, evaluate = [], Selector._evaluate
    monkeypatch.setattr(Selector, "_evaluate", lambda self, each: texts.append(self._text) or evaluate(self, each))
    return texts


def fleet(nodes):
    cards = [[device(f"d{i}", serial=f"{n}-{i}", numa=i % 2) for i in range(8)] for n in range(nodes)]
    return [(node(f"n{n}", 64), published(f"n{n}", *cards[n])) for n in range(nodes)]


@pytest.mark.parametrize(("text", "times"), [(f"{OWN}.numa == 1", 2), (f"size({OWN}) == 2", 32)])
def test_a_selector_is_evaluated_once_for_devices_that_it_cannot_tell_apart(evaluated, text, times):
    claims = [resource_claim(f"c{i}", request(1 + i % 2, text)) for i in range(6)]
    bench = DeviceBench(fleet(4), claims, [pod(f"p{i}", **naming(f"c{i}")) for i in range(6)])
    assert len(bench.run()) == 6
    assert evaluated.count(text) == times


def test_a_slow_selector_takes_turns_while_others_go_on(evaluated):
    slow = f'lists.range(5000).all(x, {OWN}.serial != "")'
    claims = resource_claim("slow", request(1, slow)), resource_claim("quick")
    bench = DeviceBench(fleet(4), claims, pod("p", **naming("slow")), pod("other", **naming("quick")))
    assert list(bench.run()) == ["other"]
    assert "still being evaluated" in bench.why().message
    assert 0 < evaluated.count(slow) < 32
    assert any(bench.wait(0.2).run() for _ in range(32))
    assert evaluated.count(slow) == 32


def test_a_large_cluster_is_first_searched_in_turns_and_no_change_is_missed():
    bench = DeviceBench(fleet(1000), resource_claim("c", request(9)), pod(**naming("c")))
    assert bench.run() == {}
    assert "still being evaluated" in bench.why().message
    bench.apply(published("n0", 9, generation=2))
    assert {"p": "n0"} in [bench.wait(0.2).run() for _ in range(5)]


def test_the_runtime_is_not_loaded_without_a_selector():
    code = "import sys, controlplane.replica; sys.exit('cel_expr_python' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
