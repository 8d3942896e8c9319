"""Lists the documented API of some crates from rustdoc's JSON, one promise on each line.

Items go by their public paths, and parameters by their types, so moving a private module or
renaming a parameter changes nothing. A form of JSON that is not known here raises an error.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

Json = Any
# The path of an item's definition, private modules included, and its kind.
Key = tuple[tuple[str, ...], str]

# Stands for a type or trait of these crates that has no documented path.
HIDDEN = "(hidden)"
# No program calls `Drop` itself, and stable code cannot name the others.
IGNORED_TRAITS = {"Drop", "Freeze", "StructuralPartialEq", "TrivialClone", "UnsafeUnpin"}


def variant(tagged: Json) -> tuple[str, Json]:
    """The name and the content of one of rustdoc's enums."""
    return (tagged, None) if isinstance(tagged, str) else next(iter(tagged.items()))


def angled(parts: Iterable[str]) -> str:
    text = ", ".join(parts)
    return f"<{text}>" if text else ""


class Crate:
    def __init__(self, json: Json) -> None:
        self.items = {int(number): item for number, item in json["index"].items()}
        self.keys: dict[int, Key] = {
            int(number): (tuple(entry["path"]), entry["kind"])
            for number, entry in json["paths"].items()
        }
        self.root: int = json["root"]
        self.name: str = self.items[self.root]["name"]


class RustListing:
    def __init__(self, crates: list[Json], released: set[str]) -> None:
        self.crates = [Crate(json) for json in crates]
        self.definitions = {
            key: (crate, crate.items[number])
            for crate in self.crates
            for number, key in crate.keys.items()
            if number in crate.items and key[0][0] == crate.name
        }
        paths: dict[Key, list[str]] = defaultdict(list)
        for crate in self.crates:
            for key, path in self.walk(crate.keys[crate.root], crate.name):
                paths[key].append(path)

        # An item with several paths goes by one that the release had, so that a path may be added.
        self.names: dict[Key, str] = {}
        self.lines: set[str] = set()
        for key, own in paths.items():
            kind = key[1]
            known = [path for path in own if f"{kind} {path}" in released]
            name = self.names[key] = min(known or own, key=lambda path: (len(path), path))
            self.lines.add(f"{kind} {name}")
            if kind == "module":
                self.lines.update(f"module {path}" for path in own)
            else:
                self.lines.update(f"use {path} = {name}" for path in own if path != name)

        for key, name in self.names.items():
            if key in self.definitions:
                crate, item = self.definitions[key]
                self.lines.update(Printer(self, crate).item(name, item))
        for crate in self.crates:
            for item in crate.items.values():
                if "impl" in item["inner"]:
                    self.lines.update(Printer(self, crate).impl(item["inner"]["impl"]))

    def walk(self, key: Key, path: str) -> Iterator[tuple[Key, str]]:
        """The item, and whatever is public below it, each with its public path."""
        yield key, path
        if key[1] != "module" or key not in self.definitions:
            return
        crate, module = self.definitions[key]
        for number in module["inner"]["module"]["items"]:
            item = crate.items[number]
            use = item["inner"].get("use")
            if not use:
                yield from self.walk(crate.keys[number], f"{path}::{item['name']}")
            elif use["is_glob"]:
                yield from list(self.walk(crate.keys[use["id"]], path))[1:]
            else:
                yield from self.walk(crate.keys[use["id"]], f"{path}::{use['name']}")

    def name(self, key: Key | None) -> str:
        if key is None:
            return HIDDEN
        if any(key[0][0] == crate.name for crate in self.crates):
            return self.names.get(key, HIDDEN)
        # Other crates move their private modules too. Those at the top of std are public.
        crate, *modules, last = key[0]
        if crate in ("alloc", "core", "std"):
            return "::".join(["std", *modules[:1], last])
        return f"{crate}::{last}"


class Printer:
    """Writes the items of one crate as lines."""

    def __init__(self, listing: RustListing, crate: Crate) -> None:
        self.listing, self.crate = listing, crate
        self.self_type = "Self"

    def item(self, name: str, item: Json) -> Iterator[str]:
        kind, inner = variant(item["inner"])
        match kind:
            case "struct" | "enum":
                self.self_type = name
                yield f"{kind} {name}{self.generics(inner)}{self.where(inner)}"
                yield from self.fields(name, item) if kind == "struct" else self.enum(name, item)
            case "trait":
                yield from self.trait(name, inner)
            case "function":
                yield from self.function(name, inner)
            case "constant" | "assoc_const":
                yield f"const {name}: {self.type(inner['type'])}"
            case "static":
                yield f"static {name}: {self.type(inner['type'])}"
            case "type_alias" | "assoc_type":
                bounds = f": {self.bounds(inner['bounds'])}" if inner.get("bounds") else ""
                value = f" = {self.type(inner['type'])}" if inner["type"] else ""
                yield f"type {name}{self.generics(inner)}{bounds}{value}"
            case "module" | "macro":
                pass
            case _:
                raise NotImplementedError(f"{name} is a {kind}")

    def enum(self, name: str, item: Json) -> Iterator[str]:
        inner = item["inner"]["enum"]
        variants = [self.crate.items[number] for number in inner["variants"]]
        for each in variants:
            yield f"variant {name}::{each['name']}"
            yield from self.fields(f"{name}::{each['name']}", each)
        if "non_exhaustive" not in item["attrs"] and not inner["has_stripped_variants"]:
            yield f"exhaustive {name}: {' | '.join(each['name'] for each in variants)}"

    def fields(self, name: str, item: Json) -> Iterator[str]:
        """Of a struct or a variant. A field that is private or hidden has no number."""
        shape, inner = variant(variant(item["inner"])[1]["kind"])
        numbers = inner["fields"] if isinstance(inner, dict) else inner or []
        fields = [self.crate.items[number] for number in numbers if number is not None]
        for field in fields:
            yield f"field {name}.{field['name']}: {self.type(field['inner']['struct_field'])}"
        has_others = None in numbers or isinstance(inner, dict) and inner["has_stripped_fields"]
        if "non_exhaustive" not in item["attrs"] and not has_others:
            names = ", ".join(sorted(field["name"] for field in fields))
            body = f"({names})" if shape == "tuple" else f" {{ {names} }}"
            yield f"exhaustive {name}{'' if inner is None else body}"

    def trait(self, name: str, inner: Json) -> Iterator[str]:
        unsafe = "unsafe " if inner["is_unsafe"] else ""
        bounds = self.bounds(inner["bounds"])
        yield f"{unsafe}trait {name}{self.generics(inner)}: [{bounds}]{self.where(inner)}"
        if inner["is_dyn_compatible"]:
            yield f"dyn {name}"
        for number in inner["items"]:
            member = self.crate.items[number]
            yield from self.item(f"{name}::{member['name']}", member)
            kind, content = variant(member["inner"])
            default = {"function": "has_body", "assoc_const": "value", "assoc_type": "type"}[kind]
            if not content[default]:
                yield f"required {member['name']} of trait {name}"

    def impl(self, inner: Json) -> Iterator[str]:
        if inner["blanket_impl"] or inner["is_negative"]:
            return
        self.self_type = self.type(inner["for"])
        trait = self.path(inner["trait"]) if inner["trait"] else ""
        if HIDDEN in self.self_type + trait or trait.rpartition("::")[2] in IGNORED_TRAITS:
            return
        head, where = f"impl{self.generics(inner)}", self.where(inner)
        if trait:
            yield f"{head} {trait} for {self.self_type}{where}"
        owner = f"<{self.self_type} as {trait}>" if trait else self.self_type
        condition = f" in {head}{where}" if head + where != "impl" else ""
        for number in inner["items"]:
            member = self.crate.items[number]
            # The trait fixes the signatures of its methods.
            if not trait or "assoc_type" in member["inner"]:
                for line in self.item(f"{owner}::{member['name']}", member):
                    yield line + condition

    def function(self, name: str, inner: Json) -> Iterator[str]:
        words = "".join(f"{word} " for word in ("async", "unsafe") if inner["header"][f"is_{word}"])
        signature = self.signature(inner["sig"])
        yield f"{words}fn {name}{self.generics(inner)}{signature}{self.where(inner)}"
        if inner["header"]["is_const"]:
            yield f"const fn {name}"

    def signature(self, signature: Json) -> str:
        inputs = [
            ("self: " if name == "self" else "") + self.type(type)
            for name, type in signature["inputs"]
        ]
        return self.call(inputs, signature["output"])

    def call(self, inputs: Iterable[str], output: Json) -> str:
        return f"({', '.join(inputs)})" + (f" -> {self.type(output)}" if output else "")

    def generics(self, owner: Json) -> str:
        parameters = []
        for parameter in owner["generics"]["params"]:
            kind, inner = variant(parameter["kind"])
            # An `impl Trait` argument is printed where it stands.
            if not inner.get("is_synthetic"):
                text = parameter["name"]
                if kind == "const":
                    text += f": {self.type(inner['type'])}"
                elif inner.get("default"):
                    text += f" = {self.type(inner['default'])}"
                parameters.append(text)
        return angled(parameters)

    def where(self, owner: Json) -> str:
        """All bounds, whether they are written beside a parameter or in a `where` clause."""
        clauses = []
        for parameter in owner["generics"]["params"]:
            inner = variant(parameter["kind"])[1]
            if not inner.get("is_synthetic"):
                bounds = [*map(self.bound, inner.get("bounds", [])), *inner.get("outlives", [])]
                clauses += [f"{parameter['name']}: {bound}" for bound in bounds]
        for kind, inner in map(variant, owner["generics"]["where_predicates"]):
            if kind == "lifetime_predicate":
                clauses += [f"{inner['lifetime']}: {other}" for other in inner["outlives"]]
            else:
                clauses += [f"{self.type(inner['type'])}: {self.bound(b)}" for b in inner["bounds"]]
        return f" where {', '.join(sorted(clauses))}" if clauses else ""

    def bounds(self, bounds: list[Json]) -> str:
        return " + ".join(sorted(map(self.bound, bounds)))

    def bound(self, bound: Json) -> str:
        kind, inner = variant(bound)
        if kind == "outlives":
            return str(inner)
        if kind == "use":
            return "use" + angled(variant(captured)[1] for captured in inner)
        return ("?" if inner["modifier"] == "maybe" else "") + self.path(inner["trait"])

    def path(self, path: Json) -> str:
        name = self.listing.name(self.crate.keys.get(path["id"]))
        if not path["args"]:
            return name
        kind, inner = variant(path["args"])
        if kind == "parenthesized":
            return name + self.call(map(self.type, inner["inputs"]), inner["output"])
        parts = [self.argument(argument) for argument in inner["args"]]
        for constraint in inner["constraints"]:
            kind, bound = variant(constraint["binding"])
            text = f" = {self.argument(bound)}" if kind == "equality" else f": {self.bounds(bound)}"
            parts.append(constraint["name"] + text)
        return name + angled(parts)

    def argument(self, argument: Json) -> str:
        kind, inner = variant(argument)
        if kind == "type":
            return self.type(inner)
        return str(inner if kind == "lifetime" else inner["expr"])

    def type(self, type: Json) -> str:
        kind, inner = variant(type)
        match kind:
            case "resolved_path":
                return self.path(inner)
            case "generic" | "primitive":
                return self.self_type if inner == "Self" else str(inner)
            case "borrowed_ref":
                lifetime = f"{inner['lifetime']} " if inner["lifetime"] else ""
                return f"&{lifetime}{'mut ' * inner['is_mutable']}{self.type(inner['type'])}"
            case "raw_pointer":
                return f"*{'mut' if inner['is_mutable'] else 'const'} {self.type(inner['type'])}"
            case "tuple":
                return f"({', '.join(map(self.type, inner))}{',' * (len(inner) == 1)})"
            case "slice":
                return f"[{self.type(inner)}]"
            case "array":
                return f"[{self.type(inner['type'])}; {inner['len']}]"
            case "impl_trait":
                return f"impl {self.bounds(inner)}"
            case "dyn_trait":
                traits = sorted(self.path(each["trait"]) for each in inner["traits"])
                return "dyn " + " + ".join(filter(None, [*traits, inner["lifetime"]]))
            case "function_pointer":
                return "fn" + self.signature(inner["sig"])
            case "qualified_path":
                return f"{self.type(inner['self_type'])}::{inner['name']}"
        raise NotImplementedError(f"a type is a {kind}")
