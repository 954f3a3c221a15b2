"""Seeded schemas, arguments and replies, for showing that a twin neither changes nor loses any."""

import json
import re

PNG = (
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk"
    "+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
)
# Text that cannot be read as anything else, and text that looks like another type.
PLAIN = ["", "007", "1.10", "1e5", "-v", "--help", "a=b", '"quoted"', "é 😀\n", "NaN", "True", "{x"]
LOOKALIKES = ["20095", "-1", "true", "null", "[1]", '{"a": 1}']
NAMES = ["id", "fromZip", "from_zip", "from-zip", "help", "json", "ids[]", "a=b", "URL", "é"]
VALUES = {
    "integer": [0, -3, 20095, 2**70],
    "number": [-1.5, 1e-07, 3],
    "boolean": [True, False],
    "array": [[], ["007", 7, None]],
    "object": [{}, {"zip": "20095", "none": None}],
    "null": [None],
}


def call(rng):
    """Return a tool's schema, and arguments that fit it."""
    root = {"type": "object", "properties": {}, "$defs": {}}
    arguments = {}
    for name in rng.sample(NAMES, rng.randint(1, 5)):
        kinds = rng.sample(["string", "string", *VALUES], rng.choice([1, 1, 2, 3]))
        kind = rng.choice(kinds)
        texts = PLAIN + LOOKALIKES if set(kinds) == {"string"} else PLAIN
        value = rng.choice(texts if kind == "string" else VALUES[kind])
        part = rng.choice([root, root, {"properties": {}}])
        part["properties"][name] = schema_of(kinds, value, root["$defs"], rng)
        if part is not root:
            root.setdefault("allOf", []).append(part)
        if rng.random() < 0.8:
            arguments[name] = value
    return root, arguments


def schema_of(kinds, value, definitions, rng):
    """Say in one of the ways that generators of schemas have that these types are allowed."""
    parts = [{"type": kind} for kind in kinds]
    schema = rng.choice([{"type": kinds}, {"anyOf": parts}, {"oneOf": parts}])
    if len(kinds) == 1:
        schema = rng.choice([schema, parts[0], {"enum": [value]}, {"const": value}])
    while rng.random() < 0.4:
        key = f"a/{len(definitions)}"
        definitions[key] = schema
        reference = {"$ref": f"#/$defs/{key.replace('/', '~1')}"}
        schema = rng.choice([reference, {"allOf": [reference]}])
    return schema


def replies(rng, count):
    """Yield replies in which each part has a mark of its own."""
    for _ in range(count):
        blocks = [
            {"type": "text", "text": "MARK_text é"},
            {"type": "text", "text": "MARK_second\n\tline"},
            {"type": "resource", "resource": {"uri": "f://a", "text": "MARK_file\nMARK_end"}},
            {"type": "resource_link", "uri": "f://MARK_uri", "name": "MARK_name"},
            {"type": "image", "mimeType": "image/png", "data": PNG},
        ]
        reply = {"content": rng.sample(blocks, rng.randint(0, 4)), "isError": rng.random() < 0.2}
        if rng.random() < 0.5:
            reply["structuredContent"] = {"MARK_data": [1, None]}
        yield json.loads(json.dumps(reply))


def marks_in(text):
    return re.findall(r"MARK_\w+", text)
