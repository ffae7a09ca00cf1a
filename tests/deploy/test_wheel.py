"""The wheel holds every file that Rouse reads at run time, and works away from the checkout."""

import sys
import zipfile

import pytest

from tests.e2e.chart import DEPLOY, run

ROOT = DEPLOY.parent
PACKAGES = ("cache", "watchers", "controlplane")


@pytest.mark.slow
async def test_the_wheel_is_complete_and_runs_elsewhere(tmp_path):
    status, output = await run(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path, cwd=ROOT)
    assert status == 0, output
    [wheel] = tmp_path.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        packed = {name for name in archive.namelist() if ".dist-info/" not in name}
        archive.extractall(tmp_path / "site")
    files = [file for package in PACKAGES for file in (ROOT / package).rglob("*") if file.is_file()]
    assert packed == {str(file.relative_to(ROOT)) for file in files if "__pycache__" not in file.parts}

    # The folder that Python starts in comes first on its path, before the checkout's editable installation.
    script = "import sys, controlplane.cli.main as cli; print(cli.__file__); sys.exit(cli.main(sys.argv[1:]))"
    report = tmp_path / "report.html"
    for command, said in (
        (["crds"], "kind: CustomResourceDefinition"),
        (["simulate", DEPLOY / "examples/simulate/two-jobs.yaml", "--report", report], "3 pods over 2h"),
    ):
        status, output = await run(sys.executable, "-c", script, *command, cwd=tmp_path / "site")
        assert status == 0, output
        assert output.startswith(str(tmp_path))
        assert said in output
    assert "default/second" in report.read_text()
