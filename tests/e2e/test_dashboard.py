"""The dashboard of a real Rouse, in a real browser."""

import asyncio
import re
import time
from contextlib import asynccontextmanager

import aiohttp
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer
from playwright.async_api import expect

from cache.model.node import UNREACHABLE
from controlplane.insight.nodes import HOSTNAME
from controlplane.kube.writers.timestamps import stamp
from controlplane.sandbox import manifests
from tests.e2e.cluster import PATIENCE, Tenant
from tests.support.bench import Bench
from tests.support.browser import launched
from tests.support.queued import Team
from tests.support.served import served
from tests.watchers.queues import objects as o
from watchers.readers.kueue_keys import QUEUE_LABEL

MARKUP = "<img src=x onerror=alert(1)>"
BACKLOG = 60
PAGES = {"": "Overview", "queues": "Queues", "jobs": "Jobs", "gpus": "GPU map", "nodes": "Nodes", "shards": "Shards"}
PAGES |= {"calendar": "Calendar", "usage": "Usage", "history": "History"}

expect.set_options(timeout=PATIENCE * 1000)


@pytest.fixture(scope="module")
async def browser(binaries):
    async with launched() as browser:
        yield browser


@pytest.fixture
async def page(browser):
    """Fails the test if a script throws, or the page tries what its policy forbids."""
    context = await browser.new_context(viewport={"width": 1280, "height": 720})
    context.set_default_timeout(PATIENCE * 1000)
    page, errors = await context.new_page(), []
    page.on("pageerror", lambda error: errors.append(error.message))
    page.on("console", lambda message: "Content Security Policy" in message.text and errors.append(message.text))
    yield page
    await context.close()
    assert not errors


@pytest.fixture(scope="module")
async def scene(cluster, rouse):
    """`holder` has six of a node's eight GPUs, a backlog wants a node that is not there, and a queue borrows."""
    async with Tenant(cluster, "rouse") as tenant:
        rack = {manifests.RACK: f"{tenant.name}-rack"}
        holder = tenant.pod("holder", gpus=6, spec={"activeDeadlineSeconds": 7200})
        await tenant.create(tenant.node("a", rack, gpus=8), tenant.node("b", rack, gpus=1), holder)
        await tenant.bound(holder)
        backlog = [tenant.pod(f"lost-{index:02}", spec={"nodeSelector": {"pool": "none"}}) for index in range(BACKLOG)]
        odd = tenant.pod("odd", annotations={"rouse.scheduler/run-time": MARKUP})
        await tenant.create(*backlog, odd)
        team = await Team(tenant).open(cpus=2, cohortName=f"{tenant.name}-all")
        lender = o.cluster_queue(
            f"{tenant.name}-idle", cohortName=f"{tenant.name}-all", resourceGroups=o.groups(team.name)
        )
        await tenant.create(lender, workload := team.workload("borrower", count=5))
        await team.shows(workload, Admitted=(True, "Admitted"))
        await tenant.answer(rouse, odd, "Parked")
        yield tenant


def link(page, name):
    return page.get_by_role("link", name=name, exact=True)


def card(page, title):
    return page.locator("section").filter(has=page.get_by_role("heading", name=title, exact=True))


async def test_it_leads_to_why_a_job_waits_and_follows_it_until_it_runs(page, rouse, scene):
    await scene.create(scene.pod("train", gpus=4))
    await page.goto(rouse.url)
    await card(page, "Why jobs wait").get_by_role("link", name=re.compile("^Resources")).click()
    await page.get_by_role("row").filter(has_text=f"Pod in {scene.name}").get_by_role("link", name="train").click()
    await expect(page.locator(".verdict")).to_contain_text("Insufficient nvidia.com/gpu")
    await expect(card(page, "Shortfall").get_by_role("row").last).to_contain_text(re.compile("^GPU.*422$"))
    await expect(card(page, "Who uses what it needs")).to_contain_text(re.compile("holder.*6 GPU"))
    await expect(card(page, "What would start it").get_by_text("Verified", exact=True).first).to_be_visible()
    await expect(card(page, "Wakes when").get_by_role("listitem").first).to_be_visible()
    await expect(card(page, "Details")).to_contain_text(
        re.compile(r"Estimated start.*at best, in (1 h \d+ min|2 h) at")
    )
    await expect(card(page, "Timeline")).to_contain_text("Insufficient nvidia.com/gpu")

    await scene.create(scene.node("c", gpus=4))
    await expect(card(page, "Runs on")).to_contain_text(f"{scene.name}-c")
    await expect(card(page, "Timeline")).to_contain_text("Bound")
    await manifests.delete(scene.api, scene.pod("train"))
    await expect(page.get_by_text("No such job", exact=True)).to_be_visible()


async def test_the_owners_timeline_stays_while_a_peer_answers(page, rouse, scene):
    async def as_a_peer(route):
        why = await (await route.fetch()).json()
        leaving = {"namespace": "ns", "kind": "Pod", "name": "old", "holds": {}, "priority": 0, "terminating": True}
        await route.fulfill(json=why | {"replica": "peer", "timeline": [], "holders": [leaving]})

    await page.goto(f"{rouse.url}/#/jobs/{scene.name}/Pod/lost-00")
    await expect(card(page, "Timeline")).to_contain_text("Rejected")
    await page.route("**/why", as_a_peer)
    await expect(card(page, "Who uses what it needs")).to_contain_text("Being deleted")
    await expect(card(page, "Timeline")).to_contain_text("Rejected")
    await page.reload()
    await expect(card(page, "Timeline")).to_contain_text("schedules this job")
    await page.unroute_all(behavior="ignoreErrors")


async def test_the_tree_shows_who_borrows(page, rouse, scene):
    await page.goto(f"{rouse.url}/#/queues?search={scene.name}")
    borrower = page.get_by_role("row").filter(has_text="Borrowing").filter(has=link(page, scene.name))
    await expect(borrower).to_contain_text("5 / 2 +3")
    await expect(page.locator(".branch:not(.child)").filter(has_text=f"{scene.name}-all")).to_contain_text("Cohort")
    await link(page, scene.name).click()
    await expect(card(page, f"ClusterQueue {scene.name}")).to_contain_text(f"{scene.name}/lq")
    await expect(card(page, f"ClusterQueue {scene.name}")).to_contain_text(f"Borrows from{scene.name}-idle lent 3 CPU")
    await borrower.get_by_role("link", name="1", exact=True).click()
    await expect(page.locator("tbody .name")).to_have_text(["borrower"])


async def test_the_map_is_worked_by_keys(page, rouse, scene):
    await page.goto(f"{rouse.url}/#/gpus")
    rack = card(page, f"{scene.name}-rack")
    await rack.scroll_into_view_if_needed()
    await expect(rack).to_contain_text("6 / 9")
    await rack.get_by_role("link", name=f"{scene.name}-a: 6 of 8 GPUs allocated").press("Enter")
    await expect(card(page, f"{scene.name}-a")).to_contain_text("holder")
    await expect(link(page, "Close")).to_be_focused()
    await page.keyboard.press("Escape")
    await expect(link(page, "Close")).to_have_count(0)
    await page.keyboard.press("ArrowDown")
    await page.keyboard.press("Enter")
    await expect(card(page, f"{scene.name}-b")).to_contain_text("0 / 1")


async def test_the_shards_have_their_owner(page, rouse, scene):
    await page.goto(f"{rouse.url}/#/shards")
    replica = await page.locator("section").filter(has_text="Serves this page").get_by_role("heading").inner_text()
    await expect(page.get_by_role("row").filter(has_text=scene.name).first).to_contain_text(replica)
    await expect(card(page, "Ledger")).to_contain_text("Up")


async def test_pages_and_filters_are_in_the_url(page, rouse, scene):
    names = page.locator("tbody .name")
    await page.goto(f"{rouse.url}/#/jobs?namespace={scene.name}&reason=NodeSelector")
    await expect(names).to_have_count(50)
    first = await names.all_inner_texts()
    await link(page, "Next").click()
    await expect(page.get_by_text(f"51\N{EN DASH}{BACKLOG} of {BACKLOG}")).to_be_visible()
    await page.reload()
    await expect(names).to_have_count(BACKLOG - 50)
    assert len({*first, *await names.all_inner_texts()}) == BACKLOG
    await page.keyboard.type("/lost-07")
    await expect(names).to_have_text(["lost-07"])
    assert "search=lost-07" in page.url
    await page.keyboard.type("x")
    await expect(page.get_by_text("No job matches")).to_be_visible()
    await page.get_by_label("Namespace").fill("half-")
    await expect(page.get_by_text("is not a namespace's name")).to_be_visible()
    await expect(page.get_by_label("Namespace")).to_be_focused()


async def test_two_fields_typed_at_once_both_count_and_back_restores_filters_and_position(page, rouse, scene):
    await page.goto(f"{rouse.url}/#/jobs")
    await page.get_by_label("Search jobs").fill("lost")
    await page.get_by_label("Namespace").fill(scene.name)
    await expect(page.get_by_role("link", name=re.compile("^All found"))).to_contain_text(str(BACKLOG))
    assert "search=lost" in page.url and f"namespace={scene.name}" in page.url
    await link(page, "lost-40").scroll_into_view_if_needed()
    position = await page.evaluate("() => scrollY")
    await link(page, "lost-40").click()
    await expect(page.locator(".verdict")).to_be_visible()
    await page.go_back()
    await expect(link(page, "lost-40")).to_be_in_viewport()
    assert await page.evaluate("() => scrollY") == position
    await page.get_by_role("link", name=re.compile("^Node selector")).click()
    await page.get_by_label("Search jobs").fill("lost-01")
    await expect(page.locator("tbody .name")).to_have_text(["lost-01"])
    await page.go_back()
    await expect(page.get_by_label("Search jobs")).to_have_value("lost")


async def test_typing_counts_that_comes_between_a_click_and_its_hashchange(page, rouse, scene):
    await page.goto(f"{rouse.url}/#/jobs?namespace={scene.name}")
    await page.get_by_role("link", name=re.compile("^Node selector")).evaluate(
        """(link) => {
            link.click();
            const field = document.querySelector("input[name=search]");
            field.value = "lost-01";
            field.dispatchEvent(new Event("input", { bubbles: true }));
        }"""
    )
    await expect(page.locator("tbody .name")).to_have_text(["lost-01"])
    assert "reason=NodeSelector" in page.url


async def test_a_job_that_cannot_be_queued_or_has_failed_says_so(page, rouse, operator):
    team = await Team(operator).open()
    misspelt = team.job("misspelt", labels={"kueue.x-k8s.io/priority-class": "hihg"})
    await team.create(
        misspelt, team.job("late", spec={"suspend": False, "activeDeadlineSeconds": 1}, labels={QUEUE_LABEL: ""})
    )
    await page.goto(f"{rouse.url}/#/jobs?namespace={team.name}&status=invalid")
    await link(page, "misspelt").click()
    await expect(page.locator(".verdict.bad")).to_contain_text("hihg")
    await page.goto(f"{rouse.url}/#/jobs/{team.name}/Job/late")
    await expect(page.locator(".verdict.bad")).to_contain_text("It failed")


async def test_a_node_that_fails_is_drawn_as_down_and_mig_instances_add_up(page, rouse, operator):
    rack = {manifests.RACK: f"{operator.name}-rack"}
    failing, sliced = operator.node("failing", rack, gpus=8), operator.node("sliced", rack)
    await operator.create(failing, sliced)
    instances = {"nvidia.com/mig-1g.10gb": "14", "nvidia.com/mig-3g.40gb": "2"}
    await manifests.patch(operator.api, sliced, {"status": {"allocatable": instances}}, "status")
    await manifests.patch(operator.api, failing, {"spec": {"taints": [{"key": UNREACHABLE, "effect": "NoSchedule"}]}})
    await page.goto(f"{rouse.url}/#/gpus")
    await expect(page.locator(".node.down")).to_have_attribute("title", re.compile("failing: .*not ready"))
    await expect(link(page, f"{operator.name}-sliced: 0 of 16 GPUs allocated")).to_be_attached()


async def test_the_calendar_has_what_runs_and_what_is_booked(page, rouse, scene):
    spec = {"start": stamp(time.time() + 3 * 3600), "duration": "1h", "nodeSelector": {HOSTNAME: f"{scene.name}-a"}}
    await scene.create(booking := scene.global_object("rouse.scheduler/v1alpha1", "Booking", "repair", spec=spec))
    await page.goto(f"{rouse.url}/#/calendar?search={scene.name}-a")
    await expect(page.locator(".bar")).to_have_text(["holder", f"{scene.name}-repair"])
    await manifests.delete(scene.api, booking)


async def test_a_refresh_keeps_scroll_focus_and_selection(page, rouse, scene):
    await page.goto(f"{rouse.url}/#/jobs?namespace={scene.name}&search=lost")
    await link(page, "lost-30").focus()
    await link(page, "lost-31").evaluate("link => getSelection().selectAllChildren(link.nextSibling)")
    state = "() => [scrollY, document.activeElement.href, String(getSelection())]"
    before = await page.evaluate(state)
    assert before[0] > 0 and before[2] == f"Pod in {scene.name}"
    await scene.create(late := scene.pod("lost-late", spec={"nodeSelector": {"pool": "none"}}))
    await expect(page.get_by_text(f"{BACKLOG + 1} jobs")).to_be_attached()
    await manifests.delete(scene.api, late)
    assert await page.evaluate(state) == before


async def test_rows_move_around_the_one_with_the_focus(page, rouse):
    await page.goto(rouse.url)
    script = """async orders => {
        const { h, patch } = await import("./static/dom.js");
        const list = document.body.appendChild(document.createElement("div"));
        return orders.map((order, round) => {
            patch(list, [...order].map(key => h("button", { key }, key)));
            if (!round) list.children[2].focus();
            return `${list.textContent} ${document.activeElement.textContent}`;
        });
    }"""
    orders = ["abcde", "cabde", "edbac", "xcay", "yacx", "abcde", "c"]
    assert await page.evaluate(script, orders) == [f"{order} c" for order in orders]


async def test_markup_stays_text(page, rouse, scene):
    for place in (f"jobs/{scene.name}/Pod/odd", f"jobs?search=odd&namespace={scene.name}", f"gpus?node={MARKUP}"):
        await page.goto(f"{rouse.url}/#/{place}")
        await expect(page.get_by_role("main")).to_contain_text(MARKUP)
        await expect(page.locator("main img")).to_have_count(0)


async def test_every_page_fits_a_narrow_window(page, rouse, scene):
    await page.set_viewport_size({"width": 375, "height": 700})
    for place, title in (PAGES | {f"jobs/{scene.name}/Pod/lost-00": "lost-00", "%/%": "No such page"}).items():
        await page.goto(f"{rouse.url}/#/{place}")
        await expect(page.locator("main .page").first).to_contain_text(title)
        await expect(page).to_have_title(f"{title} · Rouse")
        assert await page.evaluate("() => document.documentElement.scrollWidth <= innerWidth"), title


async def test_an_empty_cluster_is_said_to_be_so(page):
    said = "Nothing waits", "No queues", "No jobs", "No GPUs", "No nodes", "No shard has work"
    said += "No nodes", "Nothing has been used", "No finished jobs"
    async with served(Bench()) as server, server.session.get("/") as home:
        for (place, title), text in zip(PAGES.items(), said, strict=True):
            await page.goto(f"{home.url}#/{place}")
            await expect(page.get_by_role("heading", level=1)).to_have_text(title)
            await expect(page.get_by_text(text, exact=True)).to_be_visible()


async def test_the_theme_is_remembered(page, rouse):
    await page.goto(rouse.url)
    light = await page.evaluate("() => getComputedStyle(document.body).backgroundColor")
    await page.get_by_role("button", name="Use the dark theme").click()
    await page.reload()
    await expect(page.locator("body")).not_to_have_css("background-color", light)
    await page.get_by_role("button", name="Use the light theme").click()
    await expect(page.locator("body")).to_have_css("background-color", light)


class Proxy:
    """Like the API server's: it adds a path prefix and drops Authorization. It can be made to hang, or to hang up."""

    def __init__(self, target):
        self.target, self.asked, self.open, self.broken = target, 0, asyncio.Event(), False
        self.open.set()

    @asynccontextmanager
    async def serving(self):
        app = web.Application()
        app.router.add_get("/some/prefix/{rest:.*}", self._relay)
        async with aiohttp.ClientSession() as self._session, TestServer(app) as server:
            yield str(server.make_url("/some/prefix/"))

    async def _relay(self, request):
        self.asked += "/api/" in request.path
        await self.open.wait()
        if self.broken:
            request.transport.abort()
        passed = {name: value for name, value in request.headers.items() if name.lower() == "x-rouse-token"}
        async with self._session.get(
            self.target + request.raw_path.removeprefix("/some/prefix"), headers=passed
        ) as got:
            kept = {
                name: got.headers[name] for name in ("Content-Type", "Content-Security-Policy") if name in got.headers
            }
            return web.Response(status=got.status, body=await got.read(), headers=kept)


async def test_it_says_when_it_is_not_fresh_and_rests_when_nobody_looks(page, rouse):
    proxy, pulse = Proxy(rouse.url), page.get_by_role("status")
    hide = """hidden => {
        Object.defineProperty(document, "hidden", { value: hidden, configurable: true });
        document.dispatchEvent(new Event("visibilitychange"));
    }"""
    async with proxy.serving() as url:
        await page.clock.install()
        await page.goto(url)
        await expect(pulse).to_have_text("Live")
        await page.evaluate(hide, True)
        await asyncio.sleep(0.5)  # For a refresh that was under way.
        asked = proxy.asked
        await page.clock.fast_forward("01:00")
        await asyncio.sleep(0.3)
        assert proxy.asked == asked
        proxy.open.clear()
        await page.evaluate(hide, False)
        await page.clock.fast_forward("06")
        await expect(pulse).to_have_text("Stale")
        proxy.broken = True
        proxy.open.set()
        await expect(pulse).to_have_text("Disconnected")
        await expect(page.locator("#trouble")).to_contain_text("This page is from")
        await page.get_by_role("button", name="Pause").click()
        await expect(pulse).to_have_text("Disconnected")
        await page.get_by_role("button", name="Resume").click()
        await expect(page.get_by_role("heading", name="Overview")).to_be_visible()
        proxy.broken = False
        await page.clock.fast_forward("15")
        await expect(pulse).to_have_text("Live")
        await page.get_by_role("button", name="Pause").click()
        await expect(pulse).to_have_text("Paused")


async def test_behind_a_proxy_it_asks_for_a_token_and_shows_only_that_tenant(page, scene, operator):
    rbac, name = "rbac.authorization.k8s.io/v1", operator.name
    mine = operator.pod("mine")
    others = scene.pod("theirs", spec={"schedulerName": operator.scheduler, "nodeSelector": {"pool": "none"}})
    await operator.create(
        operator.object("v1", "ServiceAccount", "viewer"),
        operator.object(
            rbac, "Role", "view", rules=[{"apiGroups": [""], "resources": ["pods"], "verbs": ["get", "list"]}]
        ),
        operator.object(
            rbac,
            "RoleBinding",
            "view",
            roleRef={"kind": "Role", "name": "view"},
            subjects=[{"kind": "ServiceAccount", "name": "viewer", "namespace": name}],
        ),
        mine,
        others,
    )
    issued = await operator.api.call("POST", f"/api/v1/namespaces/{name}/serviceaccounts/viewer/token", {})
    token, field = issued["status"]["token"], page.get_by_label("Token")
    await (replica := operator.start("--require-token")).wait_ready()
    async with Proxy(replica.url).serving() as url:
        await page.goto(f"{url}#/jobs")
        for wrong, told in (("caf\N{SNOWMAN}", "not a token"), ("wrong", "The token was refused")):
            await field.fill(wrong)
            await field.press("Enter")
            await expect(page.locator("#refusal")).to_contain_text(told)
        await field.fill(f" Bearer {token} ")
        await field.press("Enter")
        await expect(page.locator("tbody .name")).to_have_text(["mine"])
        await page.reload()
        await expect(page.get_by_text(re.compile(r"Not listed: \d+ jobs? in namespaces"))).to_be_visible()
        stores = "() => [Object.values(sessionStorage), localStorage.length, document.cookie]"
        assert await page.evaluate(stores) == [[token], 0, ""]
        await page.get_by_role("button", name="Sign out").click()
        await expect(field).to_be_focused()
        await expect(page.get_by_role("main")).to_be_empty()
        assert await page.evaluate(stores) == [[], 0, ""]
