"""Edits a small pair of crates, and checks that each break is found and each addition allowed."""

import json
import os
import subprocess
import tempfile
import unittest
from pathlib import Path

from check_api import find_breaks
from command_listing import list_tool
from rust_listing import Json, RustListing

SOURCE = """
mod private {
    use std::marker::PhantomData;
    #[derive(Clone)]
    pub struct Opaque { inner: u8 }
    impl Opaque {
        pub const MAX: usize = 1;
        pub const fn new() -> Self { loop {} }
        pub fn get<T: Clone>(&self, index: u32, with: T) -> Option<Closed> { loop {} }
        pub async fn wait(self, name: impl Into<String>) {}
        #[doc(hidden)] pub fn secret() {}
    }
    impl Iterator for Opaque { type Item = u8; fn next(&mut self) -> Option<Self::Item> { None } }
    pub struct Closed { pub a: u8, }
    #[non_exhaustive] pub struct Open { pub b: u8, }
    pub enum Fixed { One, Two { c: u8, }, Three(u8), }
    #[non_exhaustive] pub enum Growing { Four, }
    pub trait Backend: Send { fn must(&self); fn may(&self) {} }
}
pub use private::{Backend, Closed, Fixed, Growing, Opaque, Open};
pub type Alias = u16;
// The crate that re-exports:
pub use inner::{Closed, Opaque as Handle};
"""

BREAKS = {
    "a removed method": ("pub async fn wait", "async fn wait"),
    "a hidden method": ("pub async fn wait", "#[doc(hidden)] pub async fn wait"),
    "an argument's type": ("index: u32", "index: u64"),
    "an argument's bound": ("Into<String>", "AsRef<str>"),
    "a new argument": ("index: u32", "index: u32, more: u8"),
    "a return type": ("Option<Closed>", "Option<Open>"),
    "a receiver": ("(&self, index", "(&mut self, index"),
    "a new bound": ("T: Clone", "T: Clone + Send"),
    "no longer async": ("pub async fn", "pub fn"),
    "no longer const": ("pub const fn", "pub fn"),
    "a constant's type": ("MAX: usize", "MAX: u64"),
    "an alias": ("Alias = u16", "Alias = u32"),
    "a field's type": ("pub b: u8", "pub b: i8"),
    "a field made private": ("pub b: u8", "b: u8"),
    "a new field": ("pub a: u8,", "pub a: u8, pub z: u8"),
    "a new private field": ("pub a: u8,", "pub a: u8, z: u8"),
    "a new variant": ("Three(u8),", "Three(u8), Z"),
    "a new field of a variant": ("c: u8,", "c: u8, z: u8"),
    "a new field of a tuple variant": ("Three(u8)", "Three(u8, u8)"),
    "a field on a unit variant": ("Four,", "Four(u8),"),
    "a removed variant": ("Four,", "Z,"),
    "newly non_exhaustive": ("pub enum Fixed", "#[non_exhaustive] pub enum Fixed"),
    "a removed impl": ("#[derive(Clone)]", ""),
    "an associated type": ("Item = u8", "Item = i8"),
    "no longer Send": ("inner: u8", "inner: PhantomData<std::sync::MutexGuard<'static, u8>>"),
    "no longer Sync": ("inner: u8", "inner: PhantomData<std::sync::mpsc::Receiver<u8>>"),
    "a new required method": ("fn must(&self);", "fn must(&self); fn z(&self);"),
    "a removed required method": ("fn must(&self);", ""),
    "a removed default": ("fn may(&self) {}", "fn may(&self);"),
    "a new supertrait": ("Backend: Send", "Backend: Send + Sync"),
    "no longer dyn": ("fn must(&self);", "fn must(&self); fn z<T>(&self) {}"),
    "a removed re-export": ("inner::{Closed, ", "inner::{"),
    "a re-export of another type": ("Opaque as Handle", "Open as Handle"),
}

ALLOWED = {
    "a renamed private module": ("private", "moved"),
    "a renamed parameter": ("index", "position"),
    "Self spelled out": ("-> Self", "-> Opaque"),
    "a changed private field": ("inner: u8", "other: String"),
    "a removed hidden method": ("#[doc(hidden)] pub fn secret() {}", ""),
    "a new method": ("pub const MAX", "pub fn z() {} pub const MAX"),
    "a new impl": ("derive(Clone)", "derive(Clone, Debug)"),
    "a field of a non_exhaustive struct": ("pub b: u8,", "pub b: u8, pub z: u8"),
    "a variant of a non_exhaustive enum": ("Four,", "Four, Z"),
    "a method with a default": ("fn must(&self);", "fn must(&self); fn z(&self) {}"),
    "a new default": ("fn must(&self);", "fn must(&self) {}"),
    "a new trait": ("pub type", "pub trait Z { fn z(); } pub type"),
    "a shorter path": ("pub type", "pub use Closed as Z; pub type"),
    "a glob": ("inner::{Closed, ", "inner::{*, "),
}


def document(sources: list[str]) -> list[Json]:
    """Each source becomes the module `case_N` of both crates, so that rustdoc runs only twice."""
    inner = outer = ""
    for number, source in enumerate(sources):
        own, exported = source.split("// The crate that re-exports:")
        exported = exported.replace("inner::", f"inner::case_{number}::")
        inner += f"pub mod case_{number} {{ {own} }}"
        outer += f"pub mod case_{number} {{ {exported} }}"
    with tempfile.TemporaryDirectory() as folder:

        def run(command: str, text: str) -> None:
            words = [*command.split(), "--edition=2024", "--crate-type=lib", "-Awarnings", "-"]
            environment = {**os.environ, "RUSTC_BOOTSTRAP": "1"}
            subprocess.run(words, input=text, text=True, cwd=folder, env=environment, check=True)

        rustdoc = "rustdoc -Zunstable-options --output-format=json -o ."
        run("rustc --crate-name=inner --emit=metadata", inner)
        run(f"{rustdoc} --crate-name=inner", inner)
        run(f"{rustdoc} --crate-name=outer --extern=inner=libinner.rmeta", outer)
        return [json.loads(path.read_bytes()) for path in Path(folder).glob("*.json")]


class RustApi(unittest.TestCase):
    def test_each_break_is_found_and_each_addition_is_allowed(self) -> None:
        edits = {**BREAKS, **ALLOWED}
        released = RustListing(document([SOURCE] * len(edits)), set()).lines
        edited = document([SOURCE.replace(old, new) for old, new in edits.values()])
        breaks = find_breaks(released, RustListing(edited, released).lines)
        for number, (name, (old, _)) in enumerate(edits.items()):
            with self.subTest(name):
                self.assertIn(old, SOURCE)
                found = [line for line in breaks if f"::case_{number}::" in line]
                self.assertEqual(bool(found), name in BREAKS, found)


class McpTools(unittest.TestCase):
    def test_a_tool_may_gain_only_optional_arguments(self) -> None:
        def tool(required: list[str], **types: str) -> set[str]:
            properties = {name: {"type": type} for name, type in types.items()}
            schema = {"required": required, "properties": properties}
            return set(list_tool({"name": "t", "inputSchema": schema}))

        released = tool(["a"], a="string")
        self.assertEqual(find_breaks(released, tool([], a="string", b="string")), [])
        self.assertEqual(
            find_breaks(released, tool(["a", "b"], a="number", b="string")),
            ["gone or changed: tool t takes a: string", "newly required b of tool t"],
        )


if __name__ == "__main__":
    unittest.main()
