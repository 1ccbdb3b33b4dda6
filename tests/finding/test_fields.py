"""--schema: the user's own fields."""

import json
from typing import Literal

import pytest
from marks import finder, paint
from pydantic import BaseModel
from standin import standin

import vps
from vps.models import family_of


class Plate(BaseModel):
    digits: int
    colour: Literal["white", "red"]
    bent: bool | None = None


@pytest.fixture
def photo(tmp_path):
    return paint(tmp_path / "a.png", (400, 300), [(100, 100, 140, 140)])


def test_ask_gives_a_structured_answer_and_a_misfit_is_asked_again(cli, photo, tmp_path):
    (tmp_path / "plate.json").write_text(json.dumps(Plate.model_json_schema()), "utf-8-sig")
    replies = ["Answer: 17", '{"digits": 17, "colour": "pink"}', '{"digits": 17, "colour": "red"}']
    with standin(lambda seen: replies.pop(0)) as server:
        done = cli("ask", photo, "Plate?", "--schema", "plate.json", "--json", "-m", server.model)
    assert json.loads(done.stdout)["fields"] == {"digits": 17, "colour": "red", "bent": None}
    assert "digits, colour, bent" in server.seen[0].text and "'pink'" in server.seen[2].text


def test_fields_that_never_fit_leave_the_candidate_unread(photo):
    with standin(finder(fields={"digits": "many"})) as server:
        found = vps.find(photo, "plate", model=server.model, schema=Plate.model_json_schema())
    assert not found.objects and "could not be checked" in found.unread[0].reason


def test_a_model_that_writes_no_json_is_asked_field_by_field(photo):
    model = vps.FunctionModel(
        lambda request: "It is 17.", lambda request, starts: [-3, -1], family=family_of("smolvlm")
    )
    options = {"model": model, "strategy": "direct", "schema": Plate.model_json_schema()}
    assert vps.ask(photo, "Plate?", **options).fields == {
        "digits": 17,
        "colour": "red",
        "bent": False,
    }


@pytest.mark.parametrize(
    ("field", "said", "value"),
    [
        ({"enum": ["blue", "red"]}, "Blue.", "blue"),
        ({"enum": ["blue", "red"]}, "A red one.", "red"),
        ({"enum": ["blue", "red"]}, "B", "red"),
        ({"enum": ["blue", "red"]}, "Black.", None),
        ({"type": "boolean"}, "yes", True),
        ({"type": "boolean"}, "No, it is not.", False),
        ({"type": "boolean"}, "Not sure.", None),
        ({"type": "number"}, "About .5 m", 0.5),
        ({"type": "integer"}, "Three.", 3),
        ({"type": "integer"}, "1,200 volts", 1200),
    ],
)
def test_a_written_field_is_read_by_its_words_not_its_first_letter(photo, field, said, value):
    model = vps.FunctionModel(lambda request: said, family=family_of("smolvlm"))
    options = {"model": model, "strategy": "direct", "schema": {"properties": {"it": field}}}
    assert vps.ask(photo, "What?", **options).fields == {"it": value}


@pytest.mark.parametrize(
    ("schema", "words"),
    [
        ("missing.json", "Cannot read"),
        ("{nope", "not JSON"),
        ('{"rusty": "boolean"}', "names no fields"),
        ('{"properties": {"a": {"type": "bool"}}}', "properties.a.type"),
        ('{"properties": {"a": {"$ref": "other.json"}}}', "define it under"),
        ('{"properties": {"a": {"$ref": "#/definitions/A"}}, "$defs": {"A": {}}}', "define it"),
        ('{"properties": {"rusty": {}}, "required": ["rust"]}', "requires rust;"),
    ],
)
def test_a_bad_schema_is_refused(schema, words):
    with pytest.raises(vps.InputError, match=words):
        vps.Agent(vps.FunctionModel(str), schema=schema)


def test_a_field_named_like_the_verdict_does_not_drop_the_object(photo):
    with standin(finder(fields={"match": False})) as server:
        found = vps.find(photo, "mark", model=server.model, schema={"properties": {"match": {}}})
    assert [thing.fields for thing in found.objects] == [{"match": False}]


def test_a_nested_object_is_not_taken_for_the_answer(photo):
    fields = {"name": "bus", "driver": {"name": "Ann"}}
    replies = ["Answer: a bus", json.dumps(fields)]
    with standin(lambda seen: replies.pop(0)) as server:
        schema = {"properties": {"name": {}, "driver": {}}}
        assert vps.ask(photo, "What?", model=server.model, schema=schema).fields == fields
