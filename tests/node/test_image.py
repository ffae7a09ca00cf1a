"""The image leaves out parts of its libraries. These run in a replica, and show that Rouse needs none of them."""

from tests.node.cluster import CHECKOUT

EVERY_IMPORT = """
import ast, importlib, pathlib
for package in ("cache", "watchers", "controlplane"):
    for file in pathlib.Path(*importlib.import_module(package).__path__).rglob("*.py"):
        for statement in ast.walk(ast.parse(file.read_text())):
            if isinstance(statement, ast.Import | ast.ImportFrom) and "rattler" not in ast.unparse(statement):
                exec(ast.unparse(statement), {})
import opentelemetry.exporter.otlp.proto.grpc.trace_exporter, opentelemetry.exporter.otlp.proto.http.trace_exporter
importlib.import_module("controlplane.planning.devices.library").environment().compile("'a'.upperAscii()")
"""


def in_replica(cluster, *command, **options):
    return cluster.kubectl("exec", "--namespace=rouse", "--stdin", "deployment/rouse", "--", *command, **options)


def test_every_import_works_even_those_inside_functions(cluster):
    in_replica(cluster, "python", "-", input=EVERY_IMPORT)


def test_the_simulator_runs(cluster):
    example = (CHECKOUT / "deploy/examples/simulate/two-jobs.yaml").read_text()
    assert in_replica(cluster, "sh", "-c", "cat > /tmp/jobs.yaml && rouse simulate /tmp/jobs.yaml", input=example)
