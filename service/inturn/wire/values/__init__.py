"""Python values as ordinary JSON, with the types that JSON loses noted beside it.

`describe` splits a value into its data and its shape, and `restore` joins them again. Shapes are stored, so their
spelling is part of the stored format:

| Shape | For |
| --- | --- |
| null | Data that is the value itself |
| "decimal", "uuid", ... | One of `scalars.READERS` |
| {name: shape} | A dict with text keys. Members that need no shape are left out |
| ["list", shapes], ["tuple", shapes], ... | A collection. `shapes` is [the distinct ones, each member's index] |
| ["dict", key shapes, value shapes], ... | Any other mapping |
| ["json", shape] | A key whose data is not text, and so is written as JSON |
| ["record", class, {key: shape}, unset], ["root", ...] | A pydantic model or a dataclass; a root model |
| ["clock", "datetime" or "time", zone, fold], ["bytearray", shape] | What a scalar alone does not say |
| ["enum", class, shape], ["namedtuple", ...], ["subclass", ...], ["secret", ...] | A class around one value |
| ["pydantic", class] | A class that only its own pydantic schema can write |
| ["hidden", shape] | A private or excluded field, which is shown no more than a secret is |
"""
