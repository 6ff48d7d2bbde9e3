"""`/openapi.json` is valid, has every route, and is true of real requests and replies."""

import jsonschema
import pytest
from openapi_spec_validator import OpenAPIV31SpecValidator
from test_user_routes import CASES, Belongings, filled, send

JSON = "application/json"
alone = pytest.mark.parametrize("site", ["alone"], indirect=True)


def closed(schema):
    """The same schema, in which an object has only the fields that are listed."""
    if isinstance(schema, list):
        return [closed(each) for each in schema]
    if not isinstance(schema, dict):
        return schema
    copy = {key: closed(each) for key, each in schema.items()}
    return (
        {"additionalProperties": False, **copy} if schema.get("type") == "object" and "properties" in schema else copy
    )


class Document:
    def __init__(self, caller):
        self.json = caller.http.get("/openapi.json").json()
        self.components = closed(self.json["components"])
        paths = self.json["paths"].items()
        self.operations = {f"{method.upper()} {path}": it for path, methods in paths for method, it in methods.items()}

    def check(self, value, schema):
        jsonschema.Draft202012Validator({**schema, "components": self.components}).validate(value)

    def check_reply(self, route, reply):
        responses = self.operations[route]["responses"]
        described = responses.get(str(reply.status_code), responses["default"]).get("content", {})
        assert str(reply.status_code) in responses or not reply.is_success, (route, reply.status_code)
        by_type = {media_type.partition(";")[0]: content for media_type, content in described.items()}
        media_type = reply.headers.get("content-type", "").partition(";")[0]
        assert media_type in by_type if by_type else not reply.content, (route, reply.status_code, reply.text)
        if media_type == JSON:
            self.check(reply.json(), by_type[JSON]["schema"])


@alone
def test_it_is_valid_and_has_every_route(site):
    document = Document(site.user())
    OpenAPIV31SpecValidator(document.json).validate()
    routes = site.operator.http.get("/osier/routes").json()
    served = {f"{route['method']} {route['path']}": route["access"] for route in routes}
    assert {route: operation["x-access"] for route, operation in document.operations.items()} == served
    parameters = document.operations["GET /threads/{thread}/runs"]["parameters"]
    assert [each["name"] for each in parameters] == ["thread", "limit", "offset", "status", "select"]
    run = document.operations["GET /threads/{thread}/runs/{run}"]["responses"]["200"]["content"][JSON]["schema"]
    with pytest.raises(jsonschema.ValidationError, match="'run_id' is a required property"):
        document.check({}, run)


@alone
def test_real_requests_and_replies_match_it(site):
    document, ada = Document(site.operator), Belongings(site.user())
    for route, case in CASES.items():
        request, operation = case.requests[0], document.operations[route]
        if "json" in request:
            document.check(filled(request["json"], ada.names), operation["requestBody"]["content"][JSON]["schema"])
        assert set(request.get("params", {})) <= {each["name"] for each in operation["parameters"]}, route
        caller = site.operator if case.access == "operator" else ada.owner
        if case.works:
            document.check_reply(route, send(caller, route, request, ada.names))
        if not route.startswith("GET") and not route.endswith(("/search", "/count")):
            ada = Belongings(site.user())
