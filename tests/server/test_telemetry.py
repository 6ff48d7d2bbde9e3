"""The `OTEL_*` variables, and what the command logs."""

import pytest
from harness import GRAPHS, Server, unique
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest


@pytest.fixture
def export(tmp_path, world):
    """Serves one run, and returns the names of the services whose spans were exported, and the server's log."""

    def run(**variables):
        collector = f"/{unique()}"
        env = {"MOCK_URL": world.url, "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": world.url + collector, **variables}
        server = Server(tmp_path, GRAPHS / "work", env=env)
        try:
            server.runs.wait(server.thread(), "work", input={})
            server.process.terminate()
            assert server.process.wait() == 0
        finally:
            server.kill()
        resources = ExportTraceServiceRequest.FromString(world.bodies.get(collector, b"")).resource_spans
        attributes = [attribute for one in resources for attribute in one.resource.attributes]
        return [one.value.string_value for one in attributes if one.key == "service.name"], server.log()

    return run


@pytest.mark.parametrize(
    ("variables", "services"),
    [
        ({"OTEL_SDK_DISABLED": "false", "OTEL_TRACES_EXPORTER": "otlp"}, ["osier"]),
        ({"OTEL_SDK_DISABLED": "TRUE"}, []),
        ({"OTEL_TRACES_EXPORTER": "none"}, []),
        ({"OTEL_RESOURCE_ATTRIBUTES": "team=a,service.name=shop"}, ["shop"]),
        ({"OTEL_RESOURCE_ATTRIBUTES": "service.name=shop", "OTEL_SERVICE_NAME": "till"}, ["till"]),
    ],
)
def test_the_standard_variables_say_whether_spans_are_exported_and_as_what(export, variables, services):
    exported, log = export(**variables)
    assert exported == services
    assert "warning" not in log


def test_an_unsupported_protocol_is_named_with_its_control_characters_escaped(export):
    exported, log = export(OTEL_EXPORTER_OTLP_PROTOCOL="grpc\x1b[2J\nforged")
    assert exported == ["osier"]
    assert "warning: the OTLP protocol `grpc\\u{1b}[2J\\nforged` is not supported" in log


@pytest.mark.parametrize(("level", "is_logged"), [("", True), ("error", False), ("off,osier::telemetry=warn", True)])
def test_a_failed_export_is_logged_unless_osier_log_hides_it(export, tmp_path, level, is_logged):
    # An Osier server is no collector, so it refuses the spans.
    (tmp_path / "other").mkdir()
    other = Server(tmp_path / "other", GRAPHS / "work")
    try:
        _, log = export(OTEL_EXPORTER_OTLP_TRACES_ENDPOINT=f"{other.url}/v1/traces", OSIER_LOG=level)
    finally:
        other.kill()
    assert ("warning: traces cannot be exported" in log) == is_logged
