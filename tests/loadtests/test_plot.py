from xml.etree import ElementTree

import pytest

from controlplane.runtime.errors import UserError
from loadtests import plot
from loadtests.__main__ import parse
from loadtests.report import Report


async def drawn(folder, *texts):
    files = [folder / f"{number}.json" for number in range(len(texts))]
    for file, text in zip(files, texts, strict=True):
        file.write_text(text)
    await plot.run(parse(["plot", *map(str, files), "--out", str(folder / "plot.svg")]))
    return set(ElementTree.parse(folder / "plot.svg").getroot().itertext())


async def test_each_report_gives_a_panel(tmp_path):
    reports = [
        Report("burst", {"nodes": 5, "pods": 10}, {"rouse": {"pods_per_s": 437.2}}),
        Report("blocked", {}, {"kube-scheduler": {"gangs_per_s_at_0": 9, "gangs_per_s_at_5000": 8}}),
        Report("large", {"waiting_jobs": 7}, {"queue_edit": {"longest_stall_ms": 123}}),
        Report("soak", {}, series={"redis": [(0, 1), (60, 2)]}),
    ]
    words = await drawn(tmp_path, *(report.json() for report in reports))
    assert words >= {"437", "kube-scheduler", "5,000", "queue edit", "123", "redis"}


@pytest.mark.parametrize("text", ["", "[]", Report("admit", {}).json(), Report("burst", {}).json()])
async def test_a_file_that_cannot_be_drawn_is_named(tmp_path, text):
    with pytest.raises(UserError, match=r"0\.json"):
        await drawn(tmp_path, text)
