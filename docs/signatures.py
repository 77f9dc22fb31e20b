"""A Griffe extension for the API reference: a Flax module or a named tuple is called with its fields."""

import griffe


class FieldsAsArguments(griffe.Extension):
    def on_class_members(self, *, cls: griffe.Class, **_) -> None:
        if {"BuiltIn", "NamedTuple"} & set(map(str, cls.bases)):
            kind = griffe.ParameterKind.positional_or_keyword
            fields = [
                griffe.Parameter(name, annotation=field.annotation, default=field.value, kind=kind)
                for name, field in cls.members.items()
                if field.is_attribute and "property" not in field.labels and not name.startswith("_")
            ]
            parameters = griffe.Parameters(griffe.Parameter("self", kind=kind), *fields)
            cls.set_member("__init__", griffe.Function("__init__", parameters=parameters))
